"""The ways in which numbers and dates are written, each as SQL from a text cell to a DOUBLE, or to NULL."""

from dataclasses import dataclass

GAPS = (
    "'na', 'n/a', 'n.a.', 'nan', 'nat', 'null', 'none', 'nil', 'missing', 'unknown', '-', '--', '–', "
    "'?', '.', '\\n', '<na>', '#n/a', '#div/0!', '#value!', '#num!', '#ref!', '#name?', '0000-00-00'"
)
"""What stands for a missing number or date, in lower case. Among categories these are values."""


@dataclass(frozen=True)
class Spelling:
    kind: str
    """"number", or "date" for seconds since 1970."""
    style: str
    template: str

    def sql(self, cell: str) -> str:
        return self.template.replace("@", cell)


def _number(mark: str, grouping: str, plain: str) -> str:
    """A plain number, or else one with thousands, a currency or a percent sign, or an accountant's minus."""
    bare = r"regexp_replace(replace(@, '−', '-'), '[$€£¥₹%]|^\pZ+|\pZ+$', '', 'g')"
    signed = rf"regexp_replace(trim({bare}), '^\((.+)\)$|^(.+)-$', '-\1\2')"
    group = rf"[{grouping}''’\pZ]"
    pattern = rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d+)?$"
    digits = f"regexp_replace(regexp_extract({signed}, '{pattern}'), '{group}', '', 'g')"
    return f"coalesce({plain}, try_cast(replace({digits}, ',', '.') AS DOUBLE))"


def _date(*days: str) -> str:
    clocks = ["", " %H:%M:%S", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", " %I:%M %p"]
    formats = ", ".join(f"'{day}{clock}'" for clock in clocks for day in days)
    return f"epoch(try_strptime(@, [{formats}]))"


# Only a time with an offset takes the slow way through the time zone library.
_ISO = """CASE WHEN @ NOT LIKE '____-%' AND @ NOT LIKE '____/%' THEN NULL
    WHEN contains(@, '+') OR @ LIKE '%:%-%' THEN epoch(try_cast(@ AS TIMESTAMPTZ))
    ELSE epoch(try_cast(@ AS TIMESTAMP)) END"""
_COUNT = "try_cast(@ AS DOUBLE)"
_COUNTED_TIME = f"""CASE WHEN {_COUNT} BETWEEN 3e8 AND 4e9 THEN {_COUNT}
    WHEN {_COUNT} BETWEEN 3e11 AND 4e12 THEN {_COUNT} / 1e3
    WHEN {_COUNT} BETWEEN 3e14 AND 4e15 THEN {_COUNT} / 1e6
    WHEN {_COUNT} BETWEEN 3e17 AND 4e18 THEN {_COUNT} / 1e9
    WHEN {_COUNT} BETWEEN 19000101 AND 21001231 THEN epoch(try_strptime(@::VARCHAR, '%Y%m%d'))
    WHEN {_COUNT} BETWEEN 25569 AND 60000 THEN ({_COUNT} - 25569) * 86400 END"""

POINT = Spelling("number", "decimal point", _number(".", ",", "try_cast(@ AS DOUBLE)"))
COMMA = Spelling(
    "number",
    "decimal comma",
    _number(",", ".", "CASE WHEN NOT contains(@, '.') THEN try_cast(replace(@, ',', '.') AS DOUBLE) END"),
)
YES_NO = Spelling(
    "number",
    "yes or no",
    "CASE WHEN lower(@) IN ('true', 'yes', 't', 'y', '1') THEN 1.0 "
    "WHEN lower(@) IN ('false', 'no', 'f', 'n', '0') THEN 0.0 END::DOUBLE",
)
COUNTED_TIME = Spelling("date", "counted", _COUNTED_TIME)
"""Unix time in any usual unit, 20240131, or a spreadsheet's day number; only under a name such as "date"."""

SPELLINGS = [
    POINT,
    COMMA,
    YES_NO,
    Spelling("date", "year first", _ISO),
    Spelling("date", "day first", _date("%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y")),
    Spelling("date", "month first", _date("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y")),
    Spelling(
        "date", "month name", _date("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
    ),
]
