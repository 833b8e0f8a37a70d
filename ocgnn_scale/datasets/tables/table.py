"""A file or a data frame, loaded into DuckDB.

Users' paths, column names and values never enter SQL text: files are read under names of ours, columns
are called c0, c1, …, and values are passed as parameters.
"""

import io
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables import text
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import memory, scratch
from ocgnn_scale.system.limits import MAX_LINE_BYTES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_WHOLE_UP_TO = {"FLOAT": 2**24, "DOUBLE": 2**53}  # past these, a floating-point id has lost digits


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    stored: str = "TEXT"
    """"TEXT", "INTEGER", "FLOAT", "DOUBLE", or "TIME" for seconds since 1970. An empty cell is NULL."""
    named: bool = True

    @property
    def text(self) -> str:
        """SQL for its cells as text. Data frames hold whole numbers as floats once one is missing."""
        if self.stored in _WHOLE_UP_TO:
            return f"regexp_replace({self.sql}::DOUBLE::VARCHAR, '\\.0$', '')"
        return f"{self.sql}::VARCHAR"


@dataclass(frozen=True)
class Table:
    db: "DuckDBPyConnection"
    sql: str
    label: str
    """What messages call it."""
    columns: list[Column]
    separator: str = ""
    notes: tuple[str, ...] = ()

    @cached_property
    def by_key(self) -> dict[str, Column]:
        return {key(column.name): column for column in self.columns}

    @cached_property
    def has_header(self) -> bool:
        return any(column.named for column in self.columns)

    def select(self, expressions: str, rest: str = "") -> list[tuple[Any, ...]]:
        return self.db.execute(f"SELECT {expressions} FROM {self.sql} {rest}").fetchall()

    def find(self, keys: Iterable[str]) -> Column | None:
        """The column of the first of `keys` that is there."""
        return next((self.by_key[wanted] for wanted in keys if wanted in self.by_key), None)

    def require(self, name: str, remedy: str) -> Column:
        if column := self.find([key(name)]):
            return column
        raise InputError(f"{self.label}: has no column {shown(name)}, only {self.listing()}; {remedy}")

    def listing(self) -> str:
        return ", ".join(shown(column.name) for column in self.columns[:12]) + "…" * (len(self.columns) > 12)

    def refuse(self, column: Column, condition: str, complaint: str) -> None:
        """Raise an error about the first cell of `column` that meets the SQL `condition`, if one does."""
        for row, value in self.select(f"rowid, {column.text}", f"WHERE {condition} ORDER BY rowid LIMIT 1"):
            cell = "an empty cell" if value is None else shown(value)
            raise InputError(
                f"{self.label}, data row {row + 1:,}, column {shown(column.name)}: {cell} {complaint}"
            )

    def check_ids(self, column: Column) -> None:
        self.refuse(column, f"{column.sql} IS NULL", "where an id belongs; fill it in or remove the row")
        if bound := _WHOLE_UP_TO.get(column.stored):
            self.refuse(column, f"abs({column.sql}) >= {bound}", "is a rounded float; store ids as text")


@dataclass(frozen=True)
class Workspace:
    """A database that reaches no network, and spills past its share of memory into a scratch folder."""

    db: "DuckDBPyConnection"
    folder: Path

    def load(self, source: object, sql: str, max_columns: int, named: Collection[str]) -> Table:
        """Copy a path or a data frame into the table `sql`. `named` are column names that the user gave."""
        import duckdb

        path = Path(source) if isinstance(source, str | os.PathLike) else None
        label = str(path) if path else f"the table of {sql}"
        if path:
            text.require_file(path)
        try:
            if path is None:
                table = self._load_frame(source, sql, label, max_columns)
            elif path.suffix.lower() in text.PARQUET_SUFFIXES:
                table = self._load_parquet(path, sql, max_columns)
            else:
                table = self._load_text(path, sql, max_columns, named)
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0].replace(str(self.folder), "…")
            raise InputError(f"{label}: cannot be read ({shown(cause)}); export it again") from None
        if not table.select("1", "LIMIT 1"):
            raise InputError(f"{label}: has no rows of data; give a table with data in it")
        return table

    def _load_text(self, path: Path, sql: str, max_columns: int, named: Collection[str]) -> Table:
        # DuckDB reads strictly only where all line ends are alike, so it gets such a copy of the rows.
        copy = self.folder / f"{sql}.csv"
        with text.open_text(path) as file, copy.open("w", encoding="utf-8", newline="") as rows:
            head = text.read_lines(file, path)
            layout = text.find_layout(head, path, named)
            names = layout.header or [""] * layout.width
            columns = _columns(names, str(path), max_columns)
            lines = "".join(islice(io.StringIO(head), layout.skip, None)) or text.read_lines(file, path)
            while lines:
                rows.write(text.squeeze(lines) if layout.separator == text.SPACES else lines)
                lines = text.read_lines(file, path)

        cells = ", ".join(f"nullif(trim({c.sql}), '') AS {c.sql}" for c in columns)
        comment = "c0 IN ('#', '%')" if layout.separator == text.SPACES else "false"
        types = ", ".join(f"{c.sql}: 'VARCHAR'" for c in columns)
        self.db.execute(
            f"""CREATE TABLE {sql} AS SELECT * FROM (
                SELECT {cells} FROM read_csv(
                    $path, delim = $separator, quote = '"', escape = '"', header = false,
                    columns = {{{types}}}, auto_detect = false, hive_partitioning = false,
                    max_line_size = {2 * MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES},
                    rejects_table = '{sql}_rejects', rejects_scan = '{sql}_scan'))
            WHERE coalesce({", ".join(c.sql for c in columns)}) IS NOT NULL
                AND NOT coalesce({comment} OR (c0 = $first AND {columns[-1].sql} = $last), false)""",
            # Files that were joined end to end repeat their header.
            {"path": str(copy), "separator": layout.separator, "first": names[0], "last": names[-1]},
        )
        copy.unlink()
        self._check_rejects(sql, path, layout)
        notes = [f"{path}: skipped {layout.titles} title line(s) above the table"] * (layout.titles > 0)
        return Table(self.db, sql, str(path), columns, layout.separator, tuple(notes))

    def _check_rejects(self, sql: str, path: Path, layout: text.Layout) -> None:
        rejects = self.db.execute(f"SELECT line, csv_line, error_type FROM {sql}_rejects ORDER BY line")
        for line, content, cause in iter(rejects.fetchone, None):
            if "COLUMNS" in cause and text.is_filler(content):
                continue
            complaint = (
                f"does not have {layout.width} cells; complete it, or quote any {layout.separator!r}"
                if "COLUMNS" in cause
                else 'has a quote that is not closed; close it, and double any " inside a quoted cell'
            )
            raise InputError(f"{path}, line {layout.skip + line:,}: {shown(content.strip())} {complaint}")

    def _load_parquet(self, path: Path, sql: str, max_columns: int) -> Table:
        link = self.folder / f"{sql}.parquet"  # DuckDB would take *, ? and [ in the user's path for a pattern
        link.symlink_to(path.resolve())
        self.db.read_parquet(str(link), hive_partitioning=False).create_view(f"{sql}_source")
        names = self.db.view(f"{sql}_source").columns
        return self._load_typed(names, sql, str(path), max_columns)

    def _load_frame(self, frame: object, sql: str, label: str, max_columns: int) -> Table:
        import pyarrow as pa

        try:
            arrow = pa.table(frame)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"{label}: is neither a path nor a data frame of typed columns ({shown(error.args[-1])})"
            ) from None
        if not arrow.num_columns:
            raise InputError(f"{label}: has no columns; give a table with data in it")
        columns = (part.cast(pa.float32()) if part.type == pa.float16() else part for part in arrow.columns)
        self.db.register(f"{sql}_source", pa.table({f"c{at}": part for at, part in enumerate(columns)}))
        return self._load_typed(arrow.column_names, sql, label, max_columns)

    def _load_typed(self, names: list[str], sql: str, label: str, max_columns: int) -> Table:
        columns, cells = [], []
        types = self.db.view(f"{sql}_source").types
        for column, kind in zip(_columns(names, label, max_columns), types, strict=True):
            stored, cell = _storage(kind.id)
            columns.append(Column(column.name, column.sql, stored, column.named))
            cells.append(f"{cell.format(column.sql)} AS {column.sql}")
        aliases = ", ".join(column.sql for column in columns)
        self.db.execute(
            f"CREATE TABLE {sql} AS SELECT * FROM (SELECT {', '.join(cells)} FROM {sql}_source t({aliases})) "
            f"WHERE NOT ({' AND '.join(f'{column.sql} IS NULL' for column in columns)})"
        )
        return Table(self.db, sql, label, columns)


@contextmanager
def workspace() -> Iterator[Workspace]:
    import duckdb

    with scratch.temporary_folder() as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": f"{folder}/spill",
            "memory_limit": f"{memory.capacity() // 4}B",
        }
        try:
            with duckdb.connect(config=config) as db:
                db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield Workspace(db, folder)
        except duckdb.OutOfMemoryException:
            raise InputError(
                "the tables need more memory or scratch disk than there is; "
                "point TMPDIR at a larger disk, or remove columns"
            ) from None


def _storage(kind: str) -> tuple[str, str]:
    """How cells of a DuckDB type are stored, and the SQL that converts one."""
    if kind in ("float", "double"):
        return kind.upper(), "CASE WHEN NOT isnan({0}) THEN {0} END"
    if kind.endswith(("int", "integer")):
        return "INTEGER", "{0}"
    if kind == "date" or kind.startswith("timestamp"):
        return "TIME", "epoch({0})"
    return "TEXT", "nullif(trim({0}::VARCHAR), '')"


def _columns(names: list[str], label: str, max_columns: int) -> list[Column]:
    if len(names) > max_columns:
        raise InputError(
            f"{label}: has {len(names):,} columns, and the limit is {max_columns:,}; "
            "remove some, or give wide features as an .npz file"
        )
    columns: dict[str, Column] = {}
    for at, name in enumerate(names):
        named = bool(key(name)) and not name.startswith(
            ("Unnamed: ", "__index_level_")
        )  # pandas' row numbers
        column = Column(name.strip() if named else f"column {at + 1}", f"c{at}", named=named)
        if columns.setdefault(key(column.name), column) is not column:
            raise InputError(f"{label}: has two columns called {shown(column.name)}; rename one")
    return list(columns.values())
