"""Whom not to alert again: lists of ids, and the flagged rows of earlier results."""

import glob
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.datasets.tables import typed
from ocgnn_scale.datasets.tables.names import EDGE_ID_NAMES, ID_NAMES, key
from ocgnn_scale.datasets.tables.node_list import read_ids
from ocgnn_scale.datasets.tables.parts import WORKBOOK_SUFFIXES, Part, find_parts, paths_of
from ocgnn_scale.datasets.tables.text import open_text
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.system import limits, scratch

if TYPE_CHECKING:
    import pyarrow as pa

_KEYS = ("node", "edge", "source", "target")  # the columns of results that say who a row is
_OWN_HEADER = re.compile(rb"(node|edge),(\w+,)*score,(\w+,)*flagged\b")
_ANY_HEADER = re.compile(r"(?i)(?=.*\bscore\b)(?=.*\bflagged\b)")
_NOT_LISTS = (".html", ".pdf", ".png")  # reports that may lie in a folder of results


def in_files(
    paths: Iterable[Path], graph: Graph, text_encoding: str | None = None, out: Path | None = None
) -> NDArray[np.int64]:
    """The sorted positions of those in the graph that are listed or flagged under `paths`.

    A path names a list of ids, a file of results, or a folder or a pattern of those. `out` is the file that
    is about to be written. It is not read, so that a day can be scored again, and its folder need not exist.
    """
    found = [_under(path, graph, text_encoding, out) for path in paths]
    positions = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
    return positions[positions >= 0]


def _under(path: Path, graph: Graph, text_encoding: str | None, out: Path | None) -> NDArray[np.int64]:
    """The position of each id under `path`, or -1."""
    found = [np.empty(0, np.int64)]
    if out and path.resolve() == out.resolve():
        raise InputError(
            f"{out}: is both --out and --exclude, so the earlier alerts would be lost; "
            "write each day to a file of its own, and exclude their folder"
        )
    if _is_still_empty(path, out):
        return found[0]
    with scratch.temporary_folder() as folder:
        for part in find_parts(path, folder):
            is_out = out is not None and part.path.resolve() == out.resolve()
            if not (is_out or part.suffix in _NOT_LISTS or part.path.stat().st_size == 0):
                found.append(_in_part(part, graph, text_encoding))
    positions = np.concatenate(found)
    if len(positions) and positions.max() < 0:  # they may all be gone, or they may be spelled in another way
        progress.say(f"{path}: none of its {len(positions):,} ids is in the graph, so it excludes nothing")
    return positions


def _is_still_empty(path: Path, out: Path | None) -> bool:
    """Whether `path` is a folder or a pattern with no files, as on the first day. A misspelt name is not."""
    if path.is_dir():
        return not any(file.is_file() and file.name[0] not in "._" for file in path.rglob("*"))
    if paths_of(path):
        return False
    folder = next(one for one in (path, *path.parents) if not glob.has_magic(str(one)))
    return folder.is_dir() or (out is not None and folder.resolve() in out.resolve().parents)


def _in_part(part: Part, graph: Graph, text_encoding: str | None) -> NDArray[np.int64]:
    rows = _own_flagged_rows(part)
    if rows is None:
        lines = _first_lines(part, text_encoding)
        if lines is not None and len(lines) < 2 and all(map(_is_header, lines)):
            return np.empty(0, np.int64)  # a list that has no entry yet
        if lines is None or _ANY_HEADER.match(lines[0]):
            rows = _flagged_rows(part, text_encoding)
    if rows is not None:
        return in_rows(rows.to_pydict(), graph)
    ids = read_ids(part.path / (part.sheet or ""), graph, text_encoding, any_labels=True)
    return graph.locate(ids, strict=False)


def _first_lines(part: Part, text_encoding: str | None) -> list[str] | None:
    """Up to two lines of a text file. None for any other file."""
    if part.suffix in (*typed.PARQUET_SUFFIXES, *typed.JSON_SUFFIXES, *WORKBOOK_SUFFIXES):
        return None
    with open_text(part, text_encoding) as pieces:
        return "".join(islice(pieces, 2))[: 1 << 16].strip().splitlines()[:2]


def _is_header(line: str) -> bool:
    return any(key(cell) in (*_KEYS, *ID_NAMES, *EDGE_ID_NAMES) for cell in re.split(r"[,;\t]", line))


def _own_flagged_rows(part: Part) -> "pa.Table | None":
    """The quick way, for results that are still as they were written. None for any other file."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    try:
        with part.path.open("rb") as file:
            header = file.readline(1 << 16)
        if part.suffix in typed.PARQUET_SUFFIXES:
            source = parquet.ParquetFile(part.path)
            header = ",".join(source.schema_arrow.names).encode()
        if not _OWN_HEADER.match(header):
            return None
        keys = [name for name in _KEYS if name.encode() in header.split(b",")]
        if part.suffix in typed.PARQUET_SUFFIXES:
            batches = source.iter_batches(columns=[*keys, "flagged"])
        else:
            types = dict.fromkeys(keys, pa.string()) | {"flagged": pa.bool_()}
            batches = csv.open_csv(
                part.path,
                parse_options=csv.ParseOptions(newlines_in_values=True),
                convert_options=csv.ConvertOptions(column_types=types, include_columns=list(types)),
            )
        flagged = [batch.filter(batch["flagged"].cast(pa.bool_())) for batch in batches]
    except pa.ArrowException:
        return None
    return pa.Table.from_batches(flagged) if flagged else pa.table({"flagged": []})


def _flagged_rows(part: Part, text_encoding: str | None) -> "pa.Table | None":
    """Those of results in any format, such as after a spreadsheet has saved them. None for a mere list."""
    with workspace(text_encoding) as space:
        table = space.load(part, "results", limits.MAX_NODE_COLUMNS, ["score", "flagged"])
        flagged = table.find(["flagged"])
        if not (flagged and table.find(["score"])):
            return None
        cell = f"lower(trim({flagged.text}))"
        table.refuse(flagged, f"{cell} NOT IN ('0', '1', 'false', 'true')", "is not 0 or 1; correct it")
        keys = {name: column for name in _KEYS if (column := table.find([name]))}
        keys = keys if keys.keys() & _KEYS[:2] else {"id": table.columns[0]}
        columns = ", ".join(f"{column.text} AS {name}" for name, column in keys.items())
        return space.db.sql(
            f"SELECT {columns} FROM {table.sql} WHERE {cell} IN ('1', 'true')"
        ).to_arrow_table()


def in_rows(rows: Any, graph: Graph) -> NDArray[np.int64]:
    """The position of each row of results, or -1. `rows` gives a column for its name."""
    first = next(name for name in ("node", "edge", *rows) if name in rows)
    positions = graph.locate(_rearmed(rows[first]), strict=False)
    if isinstance(graph, EdgeGraph) and graph.ids is None and "source" in rows and "target" in rows:
        # Such an edge goes by the number of its row, which in another export is another edge's.
        for side, end in enumerate(("source", "target")):
            ends = graph.end_names(positions.clip(0), side).astype(str)
            positions[ends != np.array(_rearmed(rows[end]), str)] = -1
    return positions


def _rearmed(ids: Any) -> list[str]:
    """In CSV, an id that a spreadsheet would run as a formula has an apostrophe in front."""
    return [re.sub(r"^'(?=\s*[-+=@])", "", str(one)) for one in ids]
