"""One sheet of an Excel workbook as comma-separated text, so that it is read like any other table."""

import csv
import io
import warnings
from collections.abc import Iterator
from typing import Any

from ocgnn_scale.datasets import archives
from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.tables.parts import Part
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

_REMEDY = "save it again as .xlsx or as CSV"
_ROWS_A_PIECE = 10_000
_MAX_ROWS = 1 << 20  # Excel's own


def sheet_text(part: Part, max_columns: int) -> Iterator[str]:
    """Pieces of whole lines, a line for each row. A formula gives the value that Excel last computed."""
    import openpyxl

    archives.zip_size(part.path, part.label, _REMEDY)
    # openpyxl warns of every style and extension that it does not know.
    with reading(part.label, _REMEDY), part.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheet = _choose_sheet(openpyxl.load_workbook(file, read_only=True, data_only=True), part)
        rows: list[list[Any]] = []
        for cells in _rows(sheet):
            if len(cells) > max_columns or len(rows) == _MAX_ROWS:
                raise InputError(
                    f"{part.label}: row {len(rows) + 1:,} lies past the limit of {max_columns:,} columns "
                    f"and {_MAX_ROWS:,} rows; remove the cells beyond the table"
                )
            rows.append(cells)
    width = max(map(len, rows), default=0)
    for first in range(0, len(rows), _ROWS_A_PIECE):
        text = io.StringIO()
        padded = (row and row + [None] * (width - len(row)) for row in rows[first : first + _ROWS_A_PIECE])
        csv.writer(text, lineterminator="\n").writerows(padded)
        yield text.getvalue().replace("\r", "")


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some writers declare too few rows
    for row in sheet.iter_rows(values_only=True):
        cells = list(row)
        while cells and cells[-1] is None:
            cells.pop()
        yield cells


def _choose_sheet(book: Any, part: Part) -> Any:
    if part.sheet is None:
        filled = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(_rows(sheet))]
        # Beside a table, a sheet with one cell in each row is a note on it.
        tables = [
            sheet for sheet in filled if any(sum(c is not None for c in row) > 1 for row in _rows(sheet))
        ]
        if len(tables or filled) <= 1:
            return (tables or filled or book.worksheets)[0]
    elif part.sheet in book.sheetnames:
        return book[part.sheet]
    raise InputError(
        f"{part.label}: has the sheets {', '.join(map(shown, book.sheetnames[:12]))}; "
        f"name one of them, as in {part.label}/{book.sheetnames[0]}"
    )
