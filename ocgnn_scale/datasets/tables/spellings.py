"""The ways in which numbers and dates are written, each as SQL from a text cell to a DOUBLE, or to NULL."""

from dataclasses import dataclass, replace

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


def _dressed(mark: str, grouping: str) -> Spelling:
    """A bare number, or else one with thousands, a currency or a percent sign, or an accountant's minus."""
    stripped = r"regexp_replace(replace(@, '−', '-'), '[$€£¥₹%]|^\pZ+|\pZ+$', '', 'g')"
    signed = rf"regexp_replace(trim({stripped}), '^\((.+)\)$|^(.+)-$', '-\1\2')"
    group = rf"[{grouping}''’\pZ]"
    pattern = rf"^[-+]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d+)?$"
    digits = f"regexp_replace(regexp_extract({signed}, '{pattern}'), '{group}', '', 'g')"
    template = f"coalesce({BARE[mark].template}, try_cast(replace({digits}, ',', '.') AS DOUBLE))"
    return replace(BARE[mark], template=template)


def _date(*days: str) -> str:
    clocks = ["", " %H:%M:%S", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p", " %I:%M %p"]
    formats = ", ".join(f"'{day}{clock}'" for clock in clocks for day in days)
    return f"epoch(try_strptime(@, [{formats}]))"


# Only a time with an offset takes the slow way through the time zone library.
_ISO = """CASE WHEN @ NOT LIKE '____-%' AND @ NOT LIKE '____/%' THEN NULL
    WHEN contains(@, '+') OR @ LIKE '%:%-%' THEN epoch(try_cast(@ AS TIMESTAMPTZ))
    ELSE epoch(try_cast(@ AS TIMESTAMP)) END"""
_BARE = "try_cast(@ AS DOUBLE)"
_COUNTED_TIME = f"""CASE WHEN {_BARE} BETWEEN 3e8 AND 4e9 THEN {_BARE}
    WHEN {_BARE} BETWEEN 3e11 AND 4e12 THEN {_BARE} / 1e3
    WHEN {_BARE} BETWEEN 3e14 AND 4e15 THEN {_BARE} / 1e6
    WHEN {_BARE} BETWEEN 3e17 AND 4e18 THEN {_BARE} / 1e9
    WHEN {_BARE} BETWEEN 19000101 AND 21001231 THEN epoch(try_strptime(@::VARCHAR, '%Y%m%d'))
    WHEN {_BARE} BETWEEN 25569 AND 60000 THEN ({_BARE} - 25569) * 86400 END"""

_BARE_COMMA = "CASE WHEN NOT contains(@, '.') THEN try_cast(replace(@, ',', '.') AS DOUBLE) END"

BARE = {
    ".": Spelling("number", "decimal point", _BARE),
    ",": Spelling("number", "decimal comma", _BARE_COMMA),
}
"""Numbers with nothing but this decimal mark."""

POINT, COMMA = _dressed(".", ","), _dressed(",", ".")
YES_NO = Spelling(
    "number",
    "yes or no",
    "CASE WHEN lower(@) IN ('true', 'yes', 't', 'y', '1') THEN 1.0 "
    "WHEN lower(@) IN ('false', 'no', 'f', 'n', '0') THEN 0.0 END::DOUBLE",
)
COUNTED_TIME = Spelling("date", "counted", _COUNTED_TIME)
"""Unix time in any usual unit, 20240131, or a spreadsheet's day number; only under a name such as "date"."""

STEPS = Spelling("date", "steps", f"{_BARE} * 86400")
"""Time in a unit of the export's own, taken as days; only under a name such as "step"."""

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
