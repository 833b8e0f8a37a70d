"""A file that names some nodes, such as those known to be normal."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import text
from ocgnn_scale.datasets.tables.names import ID_NAMES, key
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph

_TITLE_ROWS = 20
_DISARMED = re.compile(r"^'(?=[-+=@])")  # as scores.csv writes an id that looks like a formula


def read_nodes(path: str | Path, graph: Graph) -> NDArray[np.int64]:
    """The positions of the nodes in a file, in its order: one id a line, or a table with an id column."""
    names = read_ids(path, graph)
    try:
        return graph.locate(names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_ids(path: str | Path, graph: Graph) -> list[str]:
    """The ids in such a file, whether or not the graph has them all."""
    if not (names := _ids(Path(path), graph)):
        raise InputError(f"{path}: names no nodes; write one id on each line")
    return names


def _ids(path: Path, graph: Graph) -> list[str]:
    text.require_file(path)
    remembered = (graph.encoding or {}).get("roles", {}).get("id")
    keys = [key(remembered), *ID_NAMES] if remembered else ID_NAMES
    if path.suffix.lower() in text.PARQUET_SUFFIXES:
        return _parquet_ids(path, keys)

    with text.open_text(path) as file:
        content = "".join(iter(lambda: text.read_lines(file, path), ""))
    lines = [name for line in content.split("\n") if (name := line.strip())]
    found = _count_nodes(graph, lines)
    if found == len(lines):  # in a plain list, any character may be part of an id
        return lines
    cells = _table_ids(content, path, graph, keys)
    return cells if _count_nodes(graph, cells) >= found else lines


def _id_column(header: Sequence[str], keys: Sequence[str]) -> int | None:
    found = [key(name) for name in header]
    return next((found.index(wanted) for wanted in keys if wanted in found), None)


def _table_ids(content: str, path: Path, graph: Graph, keys: Sequence[str]) -> list[str]:
    """The cells under the header of the id column, or else those of the first column."""
    separator = text.find_separator(content[: 1 << 20], path)
    separator = "\x1f" if separator == text.SPACES else separator  # whole lines: an id may hold spaces
    rows = [row.cells for row in text.split_rows(content, separator, path) if not text.is_comment(row)]
    if len(rows) == 1 and _id_column(rows[0], keys) is None:  # a list on one line
        return [cell for cell in rows[0] if cell]
    column = 0
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if (found := _id_column(row, keys)) is not None:
            column, rows = found, rows[at + 1 :]
            break
        if _count_nodes(graph, row[:1]):
            break
    return [_DISARMED.sub("", "".join(row[column : column + 1])) for row in rows]


def _count_nodes(graph: Graph, names: Sequence[str]) -> int:
    return int((graph.locate(names, strict=False) >= 0).sum())


def _parquet_ids(path: Path, keys: Sequence[str]) -> list[str]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with path.open("rb") as file:
            source = parquet.ParquetFile(file)
            names = source.schema_arrow.names
            ids = source.read([names[_id_column(names, keys) or 0]]).column(0).cast(pa.large_string())
            return [name.strip() for name in ids.drop_null().to_pylist()]
    except (pa.ArrowException, OSError, IndexError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read ({text.shown(error)}); export it again") from None
