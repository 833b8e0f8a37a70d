"""When numbers are times, and which century a two-digit year is in."""

import re

from ocgnn_scale.datasets.tables import names
from ocgnn_scale.datasets.tables.spellings import COUNTED_TIME, DRESSED_TIMES, STEPS, Spelling
from ocgnn_scale.datasets.tables.table import Column, Table

_UNIX = [(6e8 * unit, 2.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # the years 1989 to 2039
_SERIAL, _RECENT_SERIAL = (25_569, 60_000), (40_000, 49_500)  # a spreadsheet's days: from 1970, from 2009
_FEWEST = 10  # different values, before numbers under any name are taken for times by their size alone
_DRESSED = re.compile(r"(\d{1,3}(?:[,.'’\s]\d{3}){2,}?)(?:[.,](?:\d{1,2}|\d{4,}))?|(\d{9,}),\d+")
_SHORT_YEAR = r"^\d\d?[-/.]\w+[-/.](\d\d)( .*)?$"


def counted_spellings(table: Table, column: Column) -> list[Spelling]:
    """The ways in which the numbers of a column may count time, by its name and its first values."""
    steps = [STEPS] if names.key(column.name) in names.STEP_NAMES else []
    counted = [COUNTED_TIME, *dressed_times(table, column), *steps]
    if names.names_a_date(column.name):
        return counted
    cells = table.samples[column]
    if not (cells and (_size(cells[0]) or 0) >= _SERIAL[0]):
        return steps
    values = {size for cell in cells if (size := _size(cell)) is not None}

    def within(*spans: tuple[float, float]) -> bool:
        return any(all(low <= value <= high for value in values) for low, high in spans)

    is_quantity = names.names_a_quantity(column.name)
    if not names.names_a_time(column.name):
        has_no_name = not column.named or re.fullmatch(r"\D{0,6}\d+", column.name)
        is_spread = len(values) >= _FEWEST and max(values) > min(values) * (1 + 1e-6)  # over half an hour
        is_time = within(*_UNIX) and not is_quantity and bool(has_no_name or is_spread)
    elif within(_SERIAL):  # so are many durations in seconds
        is_time = within(_RECENT_SERIAL) and not is_quantity and names.words(column.name)[0] != "time"
    else:
        is_time = not is_quantity
    return counted if is_time else steps


def dressed_times(table: Table, column: Column) -> list[Spelling]:
    """The slower spellings of Unix time, if the first cells call for them."""
    return DRESSED_TIMES if any(map(_DRESSED.fullmatch, table.samples[column][:32])) else []


def _size(cell: str) -> float | None:
    if found := _DRESSED.fullmatch(cell):
        return float(re.sub(r"\D", "", found[1] or found[2]))
    return float(cell) if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d{1,2})?", cell) else None


def last_year(table: Table, column: Column) -> int:
    """The latest year that two digits may stand for, or 0 for a column that has no such years.

    The turn of the century goes in the middle of the longest run of years that the column does not have.
    So 55, 68 and 99 are of one century, and 98, 03 and 24 of two.
    """
    if column.stored != "TEXT":
        return 0
    found = table.select(f"DISTINCT regexp_extract({column.sql}, '{_SHORT_YEAR}', 1)")
    years = sorted(int(year) for (year,) in found if year)
    if not years:
        return 0
    gap, year = max(
        ((later - year) % 100 or 100, year) for year, later in zip(years, years[1:] + years, strict=False)
    )
    return 2000 + (year + gap // 2) % 100


def in_century(seconds: str, cell: str, last: int) -> str:
    """SQL for the `seconds` of a cell, moved by a century where its two-digit year then ends by `last`."""
    time = f"make_timestamp(({seconds} * 1e6)::BIGINT)"
    years = f"100 * floor(({last} - year({time})) / 100)::INTEGER"
    moved = f"epoch({time} + to_years({years}))"
    return f"CASE WHEN regexp_matches({cell}, '{_SHORT_YEAR}') THEN {moved} ELSE {seconds} END"
