"""The layout of a text table, found from its first lines: the separator, any titles, and the header."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import filterfalse, islice
from pathlib import Path
from typing import TextIO

from ocgnn_scale.datasets.tables.names import USUAL_NAMES, key
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_LINE_BYTES

PARQUET_SUFFIXES = (".parquet", ".pq")

SPACES = " "
"""The separator of a list whose cells lie between runs of spaces and tabs."""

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


@dataclass(frozen=True)
class Row:
    cells: list[str]
    start: int
    end: int
    """It fills the lines [start, end), counted from 0."""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, gzipped or not, with every kind of line end read as a newline."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV in UTF-8, or as Parquet") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: is not a whole gzip file; download or compress it again") from None


def require_file(path: Path) -> None:
    if path.is_dir() or not path.exists():
        raise InputError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}; name a table file")


def read_lines(file: TextIO, path: Path) -> str:
    """The next megabyte or so, in whole lines."""
    text = file.read(1 << 20)
    rest = file.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise InputError(f"{path}: has a line of over {MAX_LINE_BYTES:,} bytes; give a table, one row a line")
    return text + rest


def squeeze(text: str) -> str:
    """Whole lines with one space between their cells, and none at their ends."""
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def is_comment(row: Row) -> bool:
    return bool(_COMMENT.match(row.cells[0]))


def is_filler(line: str) -> bool:
    """Whether a line that does not fit the table is only a comment or an empty row."""
    return line.lstrip().startswith(("#", "%")) or not line.strip(' \n\xa0"' + _SEPARATORS)


def split_rows(text: str, separator: str, path: Path) -> Iterator[Row]:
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
        raise InputError(f"{path}: line {start + 1} has a huge cell; close its quote, or cut it") from None


def find_layout(head: str, path: Path, named: Collection[str] = ()) -> Layout:
    """The layout of the text that starts with `head`. `named` are column names that the user gave."""
    if "\0" in head[:4096]:
        raise InputError(f"{path}: is not text; save it as CSV in UTF-8, or as Parquet")
    separator = find_separator(head, path)
    rows = _head_rows(head, separator, path)
    if not rows:
        raise InputError(f"{path}: has no rows that can be read; give a table with data in it")
    width = _usual_width(rows)[0]
    known = USUAL_NAMES | {key(name) for name in named}

    def names_columns(row: Row) -> bool:
        # A word that recurs in other rows, such as "user" in a column of kinds, is data.
        names = {cell for cell in row.cells if key(cell) in known}
        below = (other.cells for other in rows if other.start > row.start and other.cells != row.cells)
        return row.filled >= min(2, width) and bool(names and names.difference(*below))

    # Titles are narrower than the table, or are padded with empty cells to its width.
    first = next(
        (at for at, row in enumerate(rows) if len(row.cells) == width and row.filled >= min(2, width)), 0
    )
    nearby = [first, *range(first - 1, -1, -1)]  # a header with more or fewer cells is still the header
    if first + 1 < len(rows) and rows[first].filled < rows[first + 1].filled:
        nearby += (
            [first + 1] if _differs_from(rows[first + 1], rows[first + 2 :]) else []
        )  # under group names
    at = next((at for at in nearby if names_columns(rows[at])), None)
    if at is None and _is_header(rows[first], rows[first + 1 :], path):
        at = first
    if at is not None:
        header = [rows[at].cells[0].lstrip("#"), *rows[at].cells[1:]]
        while len(header) > width and not header[-1]:
            header.pop()
        return Layout(separator, len(header), header, rows[at].end, at)

    # Edge lists often name their columns in their last comment.
    above = "\n".join(head.split("\n", rows[first].start)[:-1]).rstrip().rpartition("\n")[2]
    comment = next(split_rows(above.lstrip("#% "), separator, path), None)
    names = comment.cells if comment and len(comment.cells) == width and names_columns(comment) else None
    return Layout(separator, width, names, rows[first].start, first)


def _head_rows(head: str, separator: str, path: Path) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):  # under the wrong separator a quote may never close
        rows.extend(islice(filterfalse(is_comment, split_rows(head, separator, path)), _HEAD_ROWS))
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, len(rows))


def find_separator(head: str, path: Path) -> str:
    """The separator that cuts the most rows into equally many cells."""
    fits = {}
    for separator in _SEPARATORS + SPACES * ("\t" in head):  # spaces may be mixed with the tabs
        rows = _head_rows(head, separator, path) if separator in head or separator == SPACES else []
        split = [row for row in rows if len(row.cells) > 1]
        if 2 * len(split) >= len(rows) > 0:
            fits[separator] = _usual_width(split)[1] * len(split) / len(rows)
    return max(fits, key=fits.__getitem__, default=SPACES)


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


def _is_header(row: Row, below: list[Row], path: Path) -> bool:
    """Whether a first row without any usual name is a header."""
    ids = [cell for cell in row.cells[:2] if cell]
    if not row.cells[0] or (_differs_from(row, below) and not any(map(_NUMBER.fullmatch, ids))):
        return True
    seen = {cell for other in below for cell in other.cells}
    if len(row.cells) == 1 or any(cell in seen or re.search(r"\d", cell) for cell in row.cells if cell):
        return False
    raise InputError(
        f"{path}: cannot tell whether line {row.start + 1}, {shown(', '.join(row.cells))}, is a header "
        "or data; start the file with usual column names, such as source,target or id"
    )


def shown(value: object) -> str:
    """A user's value as it stands in a message: quoted, short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:59]}…")
