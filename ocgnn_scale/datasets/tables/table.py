"""A table in DuckDB.

Users' paths, column names and values never enter SQL text: files are read under names of ours, columns
are called c0, c1, …, and values are passed as parameters.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.spellings import GAPS
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SAMPLE_ROWS = 256
_GAP_WORDS = frozenset(re.findall(r"'([^']+)'", GAPS))


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    stored: str = "TEXT"
    """"TEXT", "INTEGER", "FLOAT", "DOUBLE", "LIST", or "TIME" for seconds since 1970.

    An empty cell is NULL.
    """
    named: bool = True
    repeats: str = ""
    """The name of an earlier column, where the file gives this one the same name."""

    @property
    def text(self) -> str:
        """SQL for its cells as text. Data frames hold whole numbers as floats once one is missing."""
        if self.stored in ("FLOAT", "DOUBLE"):
            return f"regexp_replace({self.sql}::DOUBLE::VARCHAR, '\\.0$', '')"
        return f"{self.sql}::VARCHAR"

    def rewritten(self, sql: str) -> "Column":
        """The same column, seen through a SQL expression that gives text."""
        return Column(self.name, f"({sql})", "TEXT", self.named, self.repeats)


@dataclass(frozen=True)
class Table:
    db: "DuckDBPyConnection"
    sql: str
    label: str
    """What messages call it."""
    columns: list[Column]
    separator: str = ""
    notes: tuple[str, ...] = ()
    parts: tuple[tuple[int, str], ...] = ()
    """Where there are several: the first row of each part, and its label."""
    bipartite: bool = False
    """Whether the file says that its sources and its targets are numbered separately."""
    undirected: bool = False
    """Whether the file says that its edges have no direction."""
    row_sql: str = "rowid"
    """SQL for a row's number in the file."""

    @cached_property
    def by_key(self) -> dict[str, Column]:
        return {key(column.name): column for column in self.columns}

    @cached_property
    def has_header(self) -> bool:
        return any(column.named for column in self.columns)

    @cached_property
    def samples(self) -> dict[Column, list[str]]:
        """The first rows' cells as text, without gaps. They suggest a role or a spelling, and prove none."""
        rows = self.db.sql(f"FROM {self.sql} LIMIT {_SAMPLE_ROWS}").to_arrow_table()
        samples = {}
        for column in self.columns:
            cells = rows[column.sql].drop_null().to_pylist()
            if column.stored == "TEXT":
                samples[column] = [cell for cell in cells if cell.lower() not in _GAP_WORDS]
            else:
                samples[column] = [str(cell).removesuffix(".0") for cell in cells]
        return samples

    @property
    def rows(self) -> int:
        return int(self.select("count(*)")[0][0])

    def select(self, expressions: str, rest: str = "") -> list[tuple[Any, ...]]:
        return self.db.execute(f"SELECT {expressions} FROM {self.sql} {rest}").fetchall()

    def stacked(self, expressions: Sequence[str]) -> str:
        """A subquery with a row (position, cell) for each row of the table and each of the `expressions`.

        It lets one query answer a question about a thousand columns.
        """
        if len(expressions) == 1:
            return f"(SELECT 0 AS position, {expressions[0]} AS cell FROM {self.sql})"
        cells = f"unnest([{', '.join(expressions)}]) AS cell"
        return f"(SELECT unnest(range({len(expressions)})) AS position, {cells} FROM {self.sql})"

    def subset(self, sql: str, condition: str, parameters: Sequence[object]) -> "Table":
        """Some rows as the table `sql`. Messages still give each row's number in the file."""
        kept = ", ".join(column.sql for column in self.columns)
        query = (
            f"CREATE TABLE {sql} AS SELECT {kept}, {self.row_sql} AS first_row FROM {self.sql} {condition}"
        )
        self.db.execute(query, list(parameters))
        return replace(self, sql=sql, row_sql="first_row")

    def find(self, keys: Iterable[str]) -> Column | None:
        """The column of the first of `keys` that is there."""
        return next((self.by_key[wanted] for wanted in keys if wanted in self.by_key), None)

    def require(self, name: str, remedy: str) -> Column:
        if column := self.find([key(name)]):
            return column
        raise InputError(f"{self.label}: has no column {shown(name)}, only {self.listing()}; {remedy}")

    def require_flagged(self, name: str, remedy: str) -> Column:
        """The column that a flag names. `column3` is the third, whatever the header calls it."""
        numbered = re.fullmatch(r"column([1-9]\d{0,4})", key(name))
        if numbered and key(name) not in self.by_key and int(numbered[1]) <= len(self.columns):
            return self.columns[int(numbered[1]) - 1]
        return self.require(name, remedy)

    def listing(self) -> str:
        return ", ".join(shown(column.name) for column in self.columns[:12]) + "…" * (len(self.columns) > 12)

    def refuse(self, column: Column, condition: str, complaint: str, parameters: Sequence[Any] = ()) -> None:
        """Raise an error about the first cell of `column` that meets the SQL `condition`, if one does."""
        query = (
            f"SELECT {self.row_sql}, {column.text} FROM {self.sql} WHERE {condition} ORDER BY rowid LIMIT 1"
        )
        for row, value in self.db.execute(query, parameters).fetchall():
            parts = self.parts or ((0, self.label),)
            first, label = parts[bisect_right([first for first, _ in parts], row) - 1]
            cell = "an empty cell" if value is None else shown(value)
            raise InputError(
                f"{label}, data row {row - first + 1:,}, column {shown(column.name)}: {cell} {complaint}"
            )


def name_columns(names: Sequence[str], label: str, max_columns: int) -> list[Column]:
    """Columns for a header. As in pandas, the second "Account" becomes "Account.1"."""
    if len(names) > max_columns:
        raise InputError(
            f"{label}: has {len(names):,} columns, and the limit is {max_columns:,}; "
            "remove some, or give wide features as an .npz file"
        )
    reserved = set(map(key, names))
    columns: dict[str, Column] = {}
    copies: dict[str, int] = {}
    for at, given in enumerate(names):
        # pandas writes its row numbers under no name, or under one of these.
        named = bool(key(given)) and not given.startswith(("Unnamed: ", "__index_level_"))
        name = stem = given.strip() if named else f"column {at + 1}"
        while key(name) in columns or (name != stem and key(name) in reserved):
            copies[key(stem)] = copies.get(key(stem), 0) + 1
            name = f"{stem}.{copies[key(stem)]}"
        repeats = columns[key(stem)].name if name != stem else ""
        columns[key(name)] = Column(name, f"c{at}", named=named, repeats=repeats)
    return list(columns.values())
