"""Tables whose columns have types of their own, loaded into DuckDB: data frames, Parquet and JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables.table import Table, name_columns
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def load_parquet(
    db: "DuckDBPyConnection", sql: str, link: Path, label: str, path: Path, max_columns: int
) -> Table:
    link.symlink_to(path.resolve())  # DuckDB would take *, ? and [ in the user's path for a pattern
    db.read_parquet(str(link), hive_partitioning=False).create_view("source")
    return _copy(db, sql, label, db.view("source").columns, max_columns)


def load_json(
    db: "DuckDBPyConnection", sql: str, copy: Path, label: str, pieces: Iterable[str], max_columns: int
) -> Table | None:
    """An object a line, or one array of objects. Every object counts towards the columns and their types."""
    with copy.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
    if not copy.stat().st_size:
        return None
    db.execute(
        """CREATE OR REPLACE TABLE objects AS FROM read_json(
            $path, records = true, sample_size = -1, maximum_depth = 4, map_inference_threshold = -1,
            field_appearance_threshold = 0, hive_partitioning = false,
            dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%dT%H:%M:%S')""",
        {"path": str(copy)},
    )
    copy.unlink()
    db.table("objects").create_view("source")
    table = _copy(db, sql, label, db.view("source").columns, max_columns)
    db.execute("DROP TABLE objects")
    return table


def load_frame(db: "DuckDBPyConnection", sql: str, label: str, frame: Any, max_columns: int) -> Table:
    """Anything that `pyarrow.table` accepts. The index of a pandas frame becomes a column."""
    import pyarrow as pa

    try:
        arrays, names = _arrays_of(frame)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{label}: is neither a path nor a data frame of typed columns ({shown(error.args[-1])})"
        ) from None
    if not arrays:
        raise InputError(f"{label}: has no columns; give a table with data in it")
    db.from_arrow(pa.table({f"c{at}": _widened(array) for at, array in enumerate(arrays)})).create_view(
        "source"
    )
    return _copy(db, sql, label, names, max_columns)


def frame_of_records(records: Sequence[Mapping[Any, Any]]) -> dict[str, "pa.Array"]:
    """Columns from a dict for each row, as NetworkX keeps attributes. A mix of types becomes text."""
    import pyarrow as pa

    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells: list[Any] = [record.get(name) for record in records]
        cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]  # NumPy and torch
        try:
            columns[str(name)] = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            columns[str(name)] = pa.array([None if cell is None else str(cell) for cell in cells])
    return columns


def _arrays_of(frame: Any) -> tuple[list[Any], list[str]]:
    import pyarrow as pa

    if not hasattr(frame, "reset_index"):
        table = pa.table(frame)
        return table.columns, table.column_names
    series = [(str(name), frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names if series or frame.index.size else ()):
        if name is None or name not in frame.columns:
            series.append(("" if name is None else str(name), frame.index.get_level_values(level)))
    return [pa.array(cells, from_pandas=True) for _, cells in series], [name for name, _ in series]


def _widened(array: Any) -> Any:
    """DuckDB has no half-precision numbers."""
    import pyarrow as pa

    if array.type == pa.float16():
        return array.cast(pa.float32())
    if getattr(array.type, "value_type", None) == pa.float16():
        return array.cast(pa.list_(pa.float32()))
    return array


def _copy(db: "DuckDBPyConnection", sql: str, label: str, names: list[str], max_columns: int) -> Table:
    """Make the table `sql` from the view `source`, without its empty rows."""
    aliases = [f"s{at}" for at in range(len(names))]
    found = zip(names, aliases, db.view("source").types, strict=True)
    leaves = [leaf for name, alias, kind in found for leaf in _leaves(name, alias, kind)]
    columns, cells = [], []
    for column, (_, cell, kind) in zip(
        name_columns([name for name, _, _ in leaves], label, max_columns), leaves, strict=True
    ):
        stored, template = _storage(kind)
        columns.append(replace(column, stored=stored))
        cells.append(f"{template.format(cell)} AS {column.sql}")
    judged = [column for column in columns if column.named] or columns  # an index is never empty
    db.execute(
        f"CREATE TABLE {sql} AS FROM (SELECT {', '.join(cells)} FROM source t({', '.join(aliases)})) "
        f"WHERE NOT ({' AND '.join(f'{column.sql} IS NULL' for column in judged)})"
    )
    db.execute("DROP VIEW source")
    return Table(db, sql, label, columns)


def _leaves(name: str, cell: str, kind: Any) -> Iterator[tuple[str, str, Any]]:
    """The name, SQL and type of a column, or of each field of a nested one, such as "address.city"."""
    if kind.id != "struct":
        yield name, cell, kind
        return
    for at, (field, inner) in enumerate(kind.children):
        yield from _leaves(f"{name}.{field}", f"struct_extract_at({cell}, {at + 1})", inner)


def _storage(kind: Any) -> tuple[str, str]:
    """How cells of a DuckDB type are stored, and the SQL that converts one."""
    if kind.id in ("float", "double"):
        return kind.id.upper(), "CASE WHEN NOT isnan({0}) THEN {0} END"
    if kind.id.endswith(("int", "integer")):
        return "INTEGER", "{0}"
    if kind.id == "date" or kind.id.startswith("timestamp"):
        return "TIME", "epoch({0})"
    if kind.id in ("list", "array"):
        return "LIST", "{0}[:]"
    if str(kind) == "JSON":  # a mix of numbers and text
        return "TEXT", "nullif(trim({0} ->> '$'), '')"
    return "TEXT", "nullif(trim({0}::VARCHAR), '')"
