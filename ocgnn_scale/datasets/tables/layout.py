"""The layout of a text table, found from its first lines: the separator, any titles, and the header.

DuckDB's sniffer cannot do this for graphs. It knows no runs of spaces, takes the first edge of a list of
names for a header and a padded title likewise, and reads a file with one short row as a single column.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse, islice, takewhile

from ocgnn_scale.datasets.tables.names import is_usual, key
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

SPACES = " "
"""The separator of a list whose cells lie between runs of spaces and tabs."""

RULE = r"[-+=:|;,\t ]*---[-+=:|;,\t ]*|\(\d+ rows?(?: affected)?\)"
"""The lines that SQL clients print under the header and after the last row."""

_SEPARATORS = ";\t|,"  # the comma is last, since it also stands in numbers
_HEAD_ROWS = 500
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_COMMENT = re.compile(r"[#%]+(\s|$)|%%|sep=")  # "sep=;" is a hint for spreadsheets


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    header: list[str] | None
    skip: int
    """Lines before the first row of data."""
    titles: int
    """Those of them that are neither blank, nor comments, nor the header."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    cells: list[str]
    start: int
    end: int
    """It fills the lines [start, end), counted from 0."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def squeeze(text: str) -> str:
    """Whole lines with one space between their cells, and none at their ends."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def is_comment(row: Row) -> bool:
    return bool(_COMMENT.match(row.cells[0]) or re.fullmatch(RULE, " ".join(row.cells)))


def split_rows(text: str, separator: str, label: str) -> Iterator[Row]:
    """The rows that hold something, with their cells trimmed."""
    lines = io.StringIO(squeeze(text) if separator == SPACES else text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            row = Row([cell.strip() for cell in cells], start, reader.line_num)
            start = row.end
            if row.filled:
                yield row
    except csv.Error:
        raise InputError(f"{label}: line {start + 1} has a huge cell; close its quote, or cut it") from None


def find_separator(head: str, label: str) -> str:
    """The separator that cuts the most rows into equally many cells."""
    fits = {}
    for separator in _SEPARATORS + SPACES * ("\t" in head):  # spaces may be mixed with the tabs
        rows = _head_rows(head, separator, label) if separator in head or separator == SPACES else []
        split = [row for row in rows if len(row.cells) > 1]
        if 2 * len(split) >= len(rows) > 0:
            fits[separator] = _usual_width(split)[1] * len(split) / len(rows)
    return max(fits, key=fits.__getitem__, default=SPACES)


def find_layout(head: str, separator: str, label: str, named: Collection[str] = ()) -> Layout | None:
    """The layout of the text that starts with `head`, or None if it has no rows.

    `named` are column names that the user gave, or that a model or an earlier part has.
    """
    rows = _head_rows(head, separator, label)
    if not rows:
        return None
    width = _usual_width(rows)[0]
    known = {key(name) for name in named if not name.isdecimal()}

    def names_columns(row: Row) -> bool:
        # A word that recurs in other rows, such as "user" in a column of kinds, is data.
        names = {cell for cell in row.cells if is_usual(cell) or key(cell) in known}
        below = (other.cells for other in rows if other.start > row.start and other.cells != row.cells)
        return row.filled >= min(2, width) and bool(names and names.difference(*below))

    # Titles are narrower than the table, or are padded with empty cells to its width.
    first = next(
        (at for at, row in enumerate(rows) if len(row.cells) == width and row.filled >= min(2, width)), 0
    )
    nearby = [first, *range(first - 1, -1, -1)]  # a header with more or fewer cells is still the header
    following = rows[first + 1 : first + 2]
    if (
        following
        and rows[first].filled < following[0].filled
        and _differs_from(following[0], rows[first + 2 :])
    ):
        nearby.append(first + 1)  # under the names of groups of columns
    at = next((at for at in nearby if names_columns(rows[at])), None)
    if at is None and _is_header(rows[first], rows[first + 1 :], label):
        at = first
    if at is not None:
        header = [rows[at].cells[0].lstrip("#"), *rows[at].cells[1:]]
        while len(header) > width and not header[-1]:
            header.pop()
        return Layout(separator, len(header), header, rows[at].end, at)

    # Edge lists often name their columns in their last comment.
    above = "\n".join(head.split("\n", rows[first].start)[:-1]).rstrip().rpartition("\n")[2]
    comment = next(split_rows(above.lstrip("#% "), separator, label), None)
    names = comment.cells if comment and len(comment.cells) == width and names_columns(comment) else None
    layout = Layout(separator, width, names, rows[first].start, first)
    if _counts_columns(rows[first]) and separator == ",":
        doubt = f"{shown(','.join(rows[first].cells))}, is read as data; remove it if it is pandas' header"
        return replace(layout, notes=(f"{label}: line {rows[first].start + 1}, {doubt}",))
    return layout


def _head_rows(head: str, separator: str, label: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # under the wrong separator a quote may never close
        rows.extend(islice(filterfalse(is_comment, split_rows(head, separator, label)), _HEAD_ROWS))
    # Above rows that start with numbers, "#Nodes: 12" is a comment too, and not a hashtag.
    marked = len(list(takewhile(lambda row: row.cells[0].startswith(("#", "%")), rows)))
    if marked < len(rows) and all(_NUMBER.fullmatch(row.cells[0]) for row in rows[marked:]):
        may_be_header = marked and len(rows[marked - 1].cells) == len(rows[marked].cells)
        return rows[marked - bool(may_be_header) :]
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, len(rows))


def _differs_from(row: Row, below: list[Row]) -> bool:
    """Whether a row has a word above a column of numbers, or of ids that all hold digits."""
    for cell, *column in zip(
        row.cells, *(r.cells for r in below if len(r.cells) == len(row.cells)), strict=True
    ):
        column = [value for value in column if value]
        for test in (_NUMBER.fullmatch, re.compile(r"\d").search):
            if cell and column and not test(cell) and all(map(test, column)):
                return True
    return False


def _counts_columns(row: Row) -> bool:
    """Whether a row is 0, 1, 2, …, which pandas writes above columns that have no names."""
    return len(row.cells) > 1 and all(cell == str(at) for at, cell in enumerate(row.cells))


def _is_pandas_header(row: Row, below: list[Row]) -> bool:
    """`0,1` is also the commonest first edge, so it is a header only where the other rows are unlike it."""
    if not (_counts_columns(row) and below):
        return False
    ids = [cell.removesuffix(".0") for other in below for cell in other.cells[:2]]
    if len(row.cells) > 3 or below[0].cells == row.cells or not all(map(str.isdecimal, ids)):
        return True
    if len(row.cells) == 3 and not any(other.cells[-1].lstrip("-").isdecimal() for other in below):
        return True
    return "0" not in ids and not {"1", "2"} & set(ids[:2])


def _is_header(row: Row, below: list[Row], label: str) -> bool:
    """Whether a first row without any usual name is a header."""
    ids = [cell for cell in row.cells[:2] if cell]
    if not row.cells[0] or _is_pandas_header(row, below):
        return True
    marked = row.cells[0].startswith(("#", "%"))
    if _differs_from(row, below) and (marked or not any(map(_NUMBER.fullmatch, ids))):
        return True
    seen = {cell for other in below for cell in other.cells}
    if len(row.cells) == 1 or any(cell in seen or re.search(r"\d", cell) for cell in row.cells if cell):
        return False
    raise InputError(
        f"{label}: cannot tell whether line {row.start + 1}, {shown(', '.join(row.cells))}, is a header "
        "or data; start the file with usual column names, such as source,target or id"
    )
