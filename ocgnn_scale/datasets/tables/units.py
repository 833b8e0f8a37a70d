"""Numbers that are written with a unit, such as "5.10 USD", "CHF 20" or "12kg"."""

import re

from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown

_CURRENCIES = (
    "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|brl|mxn|sek|nok|dkk|pln|rub|zar|btc|eth|usdt|r\\$|us\\$|rs\\.?"
)
_MEASURES = "[kmgt]i?b|bytes?|[mk]?g|lbs?|[cmk]?m|mi|ms|s|sec|min|h|days?|weeks?|months?|years?|k|bn"
_NUMBER = r"[-+(−]?[$€£]?\d(?:[\d.,' ]*\d)?\)?"
_UNIT = "[a-zµ°][a-z/²³°]{0,11}"
# Both Python and DuckDB read these. Group 1 or 4 is the unit, and group 2 or 3 the number.
_CELL = rf"(?i)^(?:({_CURRENCIES})[ \xa0]?({_NUMBER})|({_NUMBER})[ \xa0]?({_UNIT}))$"
_KNOWN = re.compile(f"{_CURRENCIES}|{_MEASURES}")
_FEWEST = 8  # different values, before mixed units are amounts and not the names of a few plans


def find_unit(table: Table, column: Column) -> str:
    """The unit of a column's first cells, in lower case and in the singular, or "" if they have none."""
    cells = table.samples[column]
    if column.stored != "TEXT" or not any(re.match(_CELL, cell) for cell in cells[:8]):
        return ""
    matches = [found for cell in cells if (found := re.match(_CELL, cell))]
    units = [(found[1] or found[4]).lower() for found in matches]
    if 2 * len(matches) <= len(cells):
        return ""
    if len(set(map(_singular, units))) == 1:
        # "4G" and "5G" are names, and "3rd" is a place. After a space, any word is a unit.
        spaced = all(re.search(r"[ \xa0]", found[0]) for found in matches)
        is_unit = spaced or (_KNOWN.fullmatch(units[0]) and (len(units[0]) > 1 or len(set(cells)) >= _FEWEST))
        return _singular(units[0]) if is_unit else ""
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in cells)
    are_amounts = all(map(_KNOWN.fullmatch, units)) and (has_fractions or len(set(cells)) >= _FEWEST)
    return _singular(units[0]) if are_amounts else ""


def without_unit(table: Table, column: Column, unit: str) -> Column:
    """The column's bare numbers. A cell in another unit is refused, since no rate is known."""
    written = f"lower(regexp_replace({column.text}, '{_CELL.replace(chr(39), chr(39) * 2)}', '\\1\\4'))"
    number = f"regexp_replace({column.text}, '{_CELL.replace(chr(39), chr(39) * 2)}', '\\2\\3')"
    complaint = f"is not in {shown(unit)}; write the column in one unit, or leave it out with --ignore-column"
    table.refuse(column, f"{number} <> {column.text} AND {written} NOT IN ($1, $1 || 's')", complaint, [unit])
    return column.rewritten(number)


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 2 else unit
