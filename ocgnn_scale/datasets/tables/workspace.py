"""One table from its parts, whatever their formats."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables import delimited, graph_exports, typed, workbook
from ocgnn_scale.datasets.tables.layout import find_separator
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.parts import WORKBOOK_SUFFIXES, Part, find_parts
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import open_text, shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import memory, scratch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OTHER_FORMATS = {
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "save it as .xlsx or as CSV"),
    **dict.fromkeys((".npz", ".mat", ".pt"), "give it with --dataset"),
    **dict.fromkeys((".7z", ".rar"), "unpack it first"),
    **dict.fromkeys((".npy", ".pkl", ".pickle", ".h5", ".feather", ".orc", ".avro"), "save it as Parquet"),
}


@dataclass
class Workspace:
    """A database that reaches no network, and spills past its share of memory into a scratch folder."""

    db: "DuckDBPyConnection"
    folder: Path
    text_encoding: str | None = None
    exported_nodes: list[dict[str, Any]] = field(default_factory=list)
    """The nodes of each part of the edges that was a whole graph, such as a GraphML file."""

    def load(self, source: object, sql: str, max_columns: int, named: Collection[str] = ()) -> Table:
        """Copy a path, a data frame or a list of those into the table `sql`.

        A path may be a file, a folder, a pattern or an archive. `named` are column names that the user gave.
        """
        sources = list(source) if isinstance(source, list | tuple) else [source]
        paths = [str(one) for one in sources if isinstance(one, str | os.PathLike)]
        label = f"the table of {sql}"
        if isinstance(source, Part):
            label = source.label
        elif paths:
            label = paths[0] + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")

        tables: list[Table] = []
        seen: set[tuple[Path, str | None]] = set()
        for one in sources:
            for part in find_parts(one, self.folder) if isinstance(one, str | os.PathLike) else [one]:
                if isinstance(part, Part):
                    if (place := (part.path.resolve(), part.sheet)) in seen:
                        raise InputError(f"{part.label}: is given twice; name each part of a table once")
                    seen.add(place)
                own_label = part.label if isinstance(part, Part) else f"the table of {sql}"
                known = [*named, *(column.name for table in tables[:1] for column in table.columns)]
                with self._blaming(own_label):
                    table = self._load_part(part, f"{sql}_{len(tables)}", own_label, max_columns, known)
                    tables += [table] if table else []
        if not sum(table.rows for table in tables):
            raise InputError(f"{label}: has no rows of data; give a table with data in it")
        with self._blaming(label):
            return _join_parts(tables, sql, label)

    def _load_part(
        self, part: object, sql: str, label: str, max_columns: int, named: Collection[str]
    ) -> Table | None:
        copy = self.folder / sql
        if not isinstance(part, Part):
            return typed.load_frame(self.db, sql, label, part, max_columns)
        if part.suffix in _OTHER_FORMATS:
            raise InputError(f"{label}: is not a table that can be read; {_OTHER_FORMATS[part.suffix]}")
        table: Table | None
        if part.suffix in typed.PARQUET_SUFFIXES or ".parquet." in part.name:
            table = typed.load_parquet(self.db, sql, copy, label, part.path, max_columns)
        elif part.suffix in WORKBOOK_SUFFIXES:
            pieces = workbook.sheet_text(part, max_columns)
            table = delimited.load(self.db, sql, copy, label, pieces, ",", named, max_columns)
        else:
            table = self._load_text(part, sql, max_columns, named)
        return table and _with_partition(table, part.partition)

    def _load_text(self, part: Part, sql: str, max_columns: int, named: Collection[str]) -> Table | None:
        copy, label = self.folder / sql, part.label
        with open_text(part, self.text_encoding) as rest:
            head = next(rest, "")
            pieces = chain([head], rest)
            if part.suffix in typed.JSON_SUFFIXES or re.match(r'[\s\[]*\{\s*"', head):
                return typed.load_json(self.db, sql, copy, label, pieces, max_columns)
            if read := graph_exports.reader_for(head, label):
                export = read(pieces, label)
                frame = export.edges
                if sql.startswith("edges"):
                    self.exported_nodes += [export.nodes] if export.nodes else []
                elif export.nodes and len(export.nodes) > 1:
                    frame = export.nodes
                else:
                    raise InputError(f"{label}: holds only edges; give it with --edges")
                table = typed.load_frame(self.db, sql, label, frame, max_columns)
                return replace(table, bipartite=export.bipartite)
            separator = find_separator(head, label)
            return delimited.load(self.db, sql, copy, label, pieces, separator, named, max_columns)

    @contextmanager
    def _blaming(self, label: str) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, UnicodeDecodeError) as error:
            if any(os.strerror(number) in str(error) for number in scratch.DISK_FULL):
                raise
            scratch_file = rf"""( in file)? ["']?{re.escape(str(self.folder))}[\w/]*["']?"""
            cause = re.sub(rf"^[\w ]+ Error: |{scratch_file}", "", str(error))
            cause = "".join(filter(str.isprintable, cause.partition("\n")[0]))[:160]
            raise InputError(f"{label}: cannot be read ({cause}); export it again") from None


@contextmanager
def workspace(text_encoding: str | None = None) -> Iterator[Workspace]:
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
                yield Workspace(db, folder, text_encoding)
        except duckdb.OutOfMemoryException:
            raise InputError(
                "the tables need more memory or scratch disk than there is; "
                "point TMPDIR at a larger disk, or remove columns"
            ) from None


def _with_partition(table: Table, partition: dict[str, str | None]) -> Table:
    columns = list(table.columns)
    for name, cell in partition.items():
        if not table.find([key(name)]):
            columns.append(column := Column(name, f"c{len(columns)}", named=table.has_header))
            table.db.execute(f"ALTER TABLE {table.sql} ADD COLUMN {column.sql} VARCHAR")
            table.db.execute(f"UPDATE {table.sql} SET {column.sql} = $1", [cell])
    return replace(table, columns=columns)


def _join_parts(tables: list[Table], sql: str, label: str) -> Table:
    """The rows of all parts, in order. Their columns are matched by name, and their types may differ."""
    first, db = tables[0], tables[0].db
    if len(tables) == 1:
        db.execute(f"ALTER TABLE {first.sql} RENAME TO {sql}")
        return replace(first, sql=sql)
    matched = [_matching_columns(first, table) for table in tables]
    columns, cells = [], []
    for column, versions in zip(first.columns, zip(*matched, strict=True), strict=True):
        stored = {version.stored for version in versions}
        if len(stored) > 1:  # a part whose cells are all empty has a type by chance
            filled = zip(tables, versions, strict=True)
            stored = {one.stored for table, one in filled if table.select(f"count({one.sql})") != [(0,)]}
        common = stored.pop() if len(stored) == 1 else "TEXT"
        columns.append(replace(column, stored=common))
        cells.append([f"{_as_stored(version, common)} AS {column.sql}" for version in versions])
    selects = [
        f"SELECT {', '.join(row)} FROM {table.sql}"
        for table, row in zip(tables, zip(*cells, strict=True), strict=True)
    ]
    # A balanced tree of unions stays within DuckDB's limit on depth, however many parts there are.
    while len(selects) > 1:
        selects = [f"({' UNION ALL '.join(selects[at : at + 16])})" for at in range(0, len(selects), 16)]
    db.execute(f"CREATE TABLE {sql} AS FROM {selects[0]}")

    parts, done = [], 0
    for table in tables:
        parts.append((done, table.label))
        done += table.rows
        db.execute(f"DROP TABLE {table.sql}")
    notes = [note for table in tables for note in table.notes]
    if len(notes) > 3:
        notes[3:] = [f"{label}: {len(notes) - 3:,} more such remarks apply to its other parts"]
    return Table(
        db,
        sql,
        label,
        columns,
        first.separator,
        tuple(notes),
        tuple(parts),
        bipartite=any(table.bipartite for table in tables),
        undirected=all(table.undirected for table in tables),
    )


def _matching_columns(first: Table, table: Table) -> list[Column]:
    """The columns of `table` in the order of `first`. Only the first part needs a header."""
    if not table.has_header and len(table.columns) == len(first.columns):
        return table.columns
    if different := first.by_key.keys() ^ table.by_key.keys():
        column = next(c for c in (*first.columns, *table.columns) if key(c.name) in different)
        has, lacks = (first, table) if key(column.name) in first.by_key else (table, first)
        raise InputError(
            f"{lacks.label}: has no column {shown(column.name)}, which {has.label} has; the parts of one "
            "table need the same columns. Name one file, or give a table of labels with --labels"
        )
    return [table.by_key[name] for name in first.by_key]


def _as_stored(column: Column, stored: str) -> str:
    if column.stored == stored:
        return column.sql
    if stored != "TEXT":
        return "NULL"
    return (
        f"make_timestamp(({column.sql} * 1e6)::BIGINT)::VARCHAR" if column.stored == "TIME" else column.text
    )
