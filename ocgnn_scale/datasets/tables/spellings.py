"""The ways in which numbers and dates are written, each as SQL from a text cell to a DOUBLE, or to NULL."""

import re
from dataclasses import dataclass, replace

_ZONES = """UTC+00 GMT+00 WET+00 WEST+01 BST+01 CET+01 CEST+02 EET+02 EEST+03 MSK+03 IST+05:30 HKT+08 SGT+08
    JST+09 KST+09 AEST+10 AEDT+11 NZST+12 NZDT+13 BRT-03 EST-05 EDT-04 CST-06 CDT-05
    MST-07 MDT-06 PST-08 PDT-07"""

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
_OFFSETS = " ".join(f"WHEN '{zone}' THEN '{offset}'" for zone, offset in re.findall(r"(\w+)(\S+)", _ZONES))
# The library takes "CET" for a place, with its summer time, and does not know "EDT". It knows "Europe/Rome".
# The first case only spares the commonest spelling the other tests.
_ZONED = rf"""CASE WHEN @ LIKE '____-__-_____:__:__' THEN epoch(try_cast(@ AS TIMESTAMP))
    WHEN @ NOT LIKE '____-%' AND @ NOT LIKE '____/%' THEN NULL
    WHEN @[-1] < 'A' OR (@[-1] = 'Z' AND @[-2] < 'A') THEN {_ISO}
    WHEN @[-3:] IN (' AM', ' PM') THEN {_date("%Y-%m-%d", "%Y/%m/%d")}
    WHEN regexp_matches(@, ' \w+/[\w/-]+$') THEN epoch(try_cast(@ AS TIMESTAMPTZ))
    ELSE epoch(try_cast(regexp_replace(regexp_replace(@, '( [-+]\d+)? \w+$', ''), '^(\S+ \d+:\d+)$', '\1:00')
        || CASE regexp_extract(@, ' (\w+)$', 1) {_OFFSETS} END AS TIMESTAMPTZ)) END"""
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
    "(list_position(['true', 'false', 'yes', 'no', 't', 'f', 'y', 'n', '1', '0'], lower(@)) % 2)::DOUBLE",
)
COUNTED_TIME = Spelling("date", "counted", _COUNTED_TIME)
"""Unix time in any usual unit, 20240131, or a spreadsheet's day number; only under a name such as "date"."""

_UNIX = " ".join(
    f"WHEN v BETWEEN {3e8 * unit} AND {4e9 * unit} THEN v / {unit}" for unit in (1, 1e3, 1e6, 1e9)
)
DRESSED_TIMES = [
    Spelling("date", "counted", f"[CASE {_UNIX} END FOR v IN [{number.template}]][1]")
    for number in (POINT, COMMA)
]
"""Unix time that a spreadsheet has given thousands or a decimal comma."""

STEPS = Spelling("date", "steps", f"{_BARE} * 86400")
"""Time in a unit of the export's own, taken as days; only under a name such as "step"."""

YEAR_FIRST = Spelling("date", "year first", _ZONED)
YEAR_FIRST_WITHOUT_ZONES = replace(YEAR_FIRST, template=_ISO)
"""Passes over the name of a time zone, as the models of release 0.1.0 were trained."""

SPELLINGS = [
    POINT,
    COMMA,
    YES_NO,
    YEAR_FIRST,
    Spelling("date", "day first", _date("%d/%m/%y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%d-%m-%Y")),
    Spelling("date", "month first", _date("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y")),
    Spelling(
        "date", "month name", _date("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
    ),
]
