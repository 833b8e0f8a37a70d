"""Text with a row on each line, loaded into DuckDB.

DuckDB reads strictly only where all line ends are alike and every line is a row. So it gets such a copy,
and stops at the first bad row, however many follow.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ocgnn_scale.datasets.tables.layout import RULE, SPACES, Layout, find_layout, squeeze
from ocgnn_scale.datasets.tables.table import Column, Table, name_columns
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_LINE_BYTES
from ocgnn_scale.system.threads import in_threads

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# A line after a newline that may be no row: a comment, a rule, or cells that are all empty.
_SUSPECT = re.compile(rf'\n(?![\w\n])( *[#%].*|{RULE}|(?:[ \t\xa0;|,]|"")+)(?=\n)')
_STARTS_A_ROW = np.array([chr(byte).isalnum() and byte < 128 for byte in range(256)])
_KONECT = re.compile(r"% *(sym|asym|bip)\b")
_SNAP_UNDIRECTED = re.compile(r"# *Undirected graph", re.IGNORECASE)
_OPEN_QUOTE = 'has a quote that is not closed; close it, and double any " inside a quoted cell'


def load(
    db: "DuckDBPyConnection",
    sql: str,
    copy: Path,
    label: str,
    pieces: Iterator[str],
    separator: str,
    named: Collection[str],
    max_columns: int,
) -> Table | None:
    """Make the table `sql` from `pieces` of whole lines, by way of the file `copy`. None if it is empty."""
    import duckdb

    head = next(pieces, "")
    layout = find_layout(head, separator, label, named)
    if layout is None:
        return None
    names = layout.header or [""] * layout.width
    columns = name_columns(names, label, max_columns)
    rows = _Copy(layout)
    rows.write(copy, chain(["".join(islice(io.StringIO(head), layout.skip, None))], pieces))

    cells = ", ".join(f"nullif(trim({c.sql}), '') AS {c.sql}" for c in columns) if rows.padded else "*"
    types = ", ".join(f"{column.sql}: 'VARCHAR'" for column in columns)
    filled = "c0 IS NOT NULL" if len(columns) == 1 else "true"
    try:
        db.execute(
            f"""CREATE TABLE {sql} AS SELECT * FROM (
                SELECT {cells} FROM read_csv(
                    $path, delim = $separator, quote = '"', escape = '"', header = false,
                    columns = {{{types}}}, auto_detect = false, hive_partitioning = false,
                    max_line_size = {2 * MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}))
            WHERE {filled} AND NOT coalesce(
                coalesce(c0, '') = $first AND coalesce({columns[-1].sql}, '') = $last
                    AND {columns[len(columns) // 2].sql} = $middle, false)""",
            # Files that were joined end to end repeat their header.
            {"path": str(copy), "separator": separator} | _header_cells(layout),
        )
    except duckdb.InvalidInputException:
        _refuse_bad_line(copy, label, layout)
        raise
    copy.unlink()

    notes = [f"{label}: skipped {layout.titles} title line(s) above the table"] * (layout.titles > 0)
    if rows.comments:
        notes.append(f"{label}: skipped {rows.comments:,} comment(s) among the rows, such as {rows.example}")
    if layout.header is None and len(columns) == 2 and _drop_counts(db, sql):
        notes.append(f"{label}: skipped its first row, which gives the numbers of nodes and edges")
    konect = _KONECT.match(head)
    table = Table(
        db,
        sql,
        label,
        columns,
        separator,
        (*notes, *layout.notes),
        bipartite=bool(konect and konect[1] == "bip"),
        undirected=bool((konect and konect[1] == "sym") or _SNAP_UNDIRECTED.match(head)),
    )
    if rows.quoted and len(columns) > 1 and table.rows != rows.lines:
        _refuse_swallowed_rows(table, columns)
    return table


def _drop_counts(db: "DuckDBPyConnection", sql: str) -> bool:
    """Many edge lists begin with "N M", for N nodes and M edges. Few edges would fit that by chance."""
    [(rows,)] = db.execute(f"SELECT count(*) FROM {sql}").fetchall()
    if rows <= 10 or db.execute(f"SELECT c1 FROM {sql} LIMIT 1").fetchall() != [(str(rows - 1),)]:
        return False
    largest = (
        f"(SELECT max(greatest(try_cast(c0 AS BIGINT), try_cast(c1 AS BIGINT))) FROM {sql} WHERE rowid > 0)"
    )
    fits = f"rowid = 0 AND try_cast(c0 AS BIGINT) IN ({largest}, {largest} + 1)"
    if not db.execute(f"SELECT 1 FROM {sql} WHERE {fits}").fetchall():
        return False
    db.execute(f"CREATE OR REPLACE TABLE {sql} AS FROM {sql} OFFSET 1")
    return True


def _header_cells(layout: Layout) -> dict[str, str | None]:
    """None, which equals no cell, where there is no header, or pandas' `0,1`, which is also an edge."""
    names = layout.header or ["0"]
    if names[len(names) // 2].isdecimal():
        return dict.fromkeys(("first", "middle", "last"))
    return {"first": names[0], "middle": names[len(names) // 2], "last": names[-1]}


class _Copy:
    """Writes the rows for DuckDB. A line that is no row becomes an empty one, so lines keep their numbers."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.quoted = False
        self.padded = False
        """Whether any cell may have spaces around it."""
        self.lines = 0
        """Those that are not empty. Where each is a row, no cell has a line break."""
        self.comments = 0
        self.example = ""

    def write(self, path: Path, pieces: Iterable[str]) -> None:
        separator = self.layout.separator
        with path.open("wb") as file:
            for piece in in_threads(partial(_scan, separator=separator), pieces):
                if piece.has_suspects:
                    kept = _SUSPECT.sub(self._row_or_nothing, piece.data.decode())
                    piece = _scan_bytes(kept.encode(), separator)
                self.quoted = self.quoted or b'"' in piece.data
                self.padded = self.padded or piece.is_padded
                self.lines += piece.lines
                file.write(memoryview(piece.data)[1:-1])

    def _row_or_nothing(self, found: re.Match[str]) -> str:
        line = found[1].lstrip()
        if line.startswith(("#", "%")):
            if not self._is_comment(line):
                return found[0]
            self.comments += 1
            self.example = self.example or shown(line)
        return "\n"

    def _is_comment(self, line: str) -> bool:
        """An id may start with # too, so a comment has a space after it, and does not look like a row."""
        separator = self.layout.separator
        if not re.match(r"[#%]+(\s|$)", line):
            return False
        if line.count('"') % 2 and f'"{separator}' in line + separator:
            return False  # the last line of a quoted cell
        if separator == SPACES or f"{separator} " in line or separator not in line:
            return True
        return line.count(separator) + 1 < self.layout.width and not re.match(r"[#%]+\s+\d", line)


class _Piece(NamedTuple):
    data: bytes
    """Whole lines, between two further newlines."""
    lines: int
    has_suspects: bool
    """Whether any line starts as `_SUSPECT` may. Most files have none, and need not be searched."""
    is_padded: bool
    """Whether a space may stand at the end of a cell. If none does, DuckDB need not trim them all."""


def _scan(text: str, separator: str) -> _Piece:
    lines = f"\n{squeeze(text) if separator == SPACES else text}\n"
    return _scan_bytes(lines.encode(errors="replace"), separator)


def _scan_bytes(data: bytes, separator: str) -> _Piece:
    text = np.frombuffer(data, np.uint8)
    blanks = np.flatnonzero(text[:-1] <= ord(" "))
    kinds, following = text[blanks], text[1:][blanks]
    starts = blanks[(kinds == ord("\n")) & (following != ord("\n"))]
    first, second = text[1:][starts], text[2:][starts]
    is_row = _STARTS_A_ROW[first] | ((first == ord('"')) & (second != ord('"')))
    is_padded = not data.isascii()
    if separator != SPACES or b'"' in data:
        ends = np.zeros(256, bool)
        ends[list(f'{separator}"\n'.encode())] = True
        spaces = blanks[kinds == ord(" ")]
        is_padded |= bool(ends[text[spaces - 1]].any() or ends[text[1:][spaces]].any())
    return _Piece(data, len(starts), not is_row.all(), is_padded)


def _refuse_bad_line(copy: Path, label: str, layout: Layout) -> None:
    """Name the first line that is no row of the table. DuckDB counts a cell of several lines as one."""
    separator, done = layout.separator, 0
    with copy.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        complaint = _OPEN_QUOTE
        with suppress(csv.Error):
            for cells in reader:
                if cells and (len(cells) < layout.width or any(cells[layout.width :])):
                    complaint = f"does not have {layout.width} cells; complete it, or quote any {separator!r}"
                    break
                done = reader.line_num
            else:
                return
        file.seek(0)
        line = next(islice(file, done, None))
    raise InputError(f"{label}, line {layout.skip + done + 1:,}: {shown(line.strip())} {complaint}")


def _refuse_swallowed_rows(table: Table, columns: list[Column]) -> None:
    """Two stray quotes in one column make the rows between them one cell, which is still valid CSV.

    Such a cell has a row's separators for each of its line breaks. A comma before a space is prose.
    """
    separators = "len(string_split(replace(cell, ', ', ''), $separator)) - 1"
    breaks = "len(regexp_extract_all(cell, '\\n+'))"
    found = table.db.execute(
        f"""SELECT position, cell FROM {table.stacked([column.sql for column in columns])}
        WHERE CASE WHEN contains(cell, chr(10)) THEN {separators} = {breaks} * {len(columns) - 1} END
        LIMIT 1""",
        {"separator": table.separator},
    )
    for position, cell in found.fetchall():
        table.refuse(columns[position], f"{columns[position].sql} = $1", _OPEN_QUOTE, [cell])
