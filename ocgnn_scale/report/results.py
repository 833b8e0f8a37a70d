"""Scores and embeddings as files, under the user's own ids, written a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.system.files import atomic
from ocgnn_scale.system.memory import allocate, row_chunks
from ocgnn_scale.system.threads import in_threads

if TYPE_CHECKING:
    import pyarrow as pa

SCORE_SUFFIXES = (".csv", ".parquet")
EMBEDDING_SUFFIXES = (".npy", ".parquet")

# A spreadsheet runs a cell that starts with one of = + - @, unless it is a plain number such as +4930123.
_FORMULA = r"^\s*([=@]|[+-].*\D)"
_SEPARATOR = r'[,;"\t\r\n]'


def check_output(path: str | Path, suffixes: Sequence[str]) -> None:
    """Refuse a name that cannot be written, before the work starts."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file that ends in {' or '.join(suffixes)}")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: cannot write this kind of file; end the name in {' or '.join(suffixes)}")


def ranking(scores: NDArray[Any]) -> NDArray[np.int64]:
    """Positions from the highest score to the lowest; equal scores stay in their order."""
    if scores.dtype != np.float32 or len(scores) > 2**32:
        return np.argsort(-scores, kind="stable")
    # One vectorised sort of (score bits, position) pairs is several times as fast as a stable argsort.
    keys = allocate(len(scores), np.int64)
    for rows in row_chunks(len(keys), keys.itemsize):
        bits = (np.float32(0) - scores[rows]).view(np.int32)  # 0 − x, unlike −x, gives both zeros one form
        bits ^= (bits >> 31) & 0x7FFFFFFF  # now the integers are in the order of the floats
        keys[rows] = bits.astype(np.int64) << 32 | np.arange(rows.start, rows.stop)
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def write_scores(
    path: str | Path,
    graph: Graph,
    columns: Mapping[str, NDArray[Any]],
    nodes: NDArray[Any] | None = None,
    *,
    sort: bool = True,
) -> None:
    """Write `node` and `columns`, the highest `columns["score"]` first, as CSV or Parquet.

    For ranked edges, `edge`, `source`, `target` and `time` take the place of `node`. Without `sort`, the
    rows stay in their order.
    Each column has a value for every node of the graph, or for each of `nodes`. In CSV, an id that a
    spreadsheet would run as a formula gets an apostrophe in front. Parquet keeps every id as it is.
    """
    import pyarrow as pa

    path = Path(path)
    check_output(path, SCORE_SUFFIXES)
    order = ranking(columns["score"]) if sort else np.arange(len(columns["score"]))
    leading = _leading_columns(graph)

    def batch(rows: slice) -> "pa.RecordBatch":
        chosen = order[rows]
        positions = chosen if nodes is None else nodes[chosen]
        names = [column(positions) for column in leading.values()]
        values = [_arrow(column.take(chosen)) for column in columns.values()]
        return pa.RecordBatch.from_arrays([*names, *values], names=[*leading, *columns])

    chunks = row_chunks(max(1, len(order)), 16 * (len(leading) + len(columns)))
    with atomic(path) as unfinished:
        if path.suffix.lower() == ".csv":
            with unfinished.open("wb") as file:
                file.write(f"{','.join([*leading, *columns])}\n".encode())
                file.writelines(in_threads(lambda rows: _as_csv(batch(rows)), chunks))
        else:
            _write_parquet(unfinished, in_threads(batch, chunks))


def write_embeddings(
    path: str | Path, graph: Graph, embeddings: NDArray[Any], nodes: NDArray[Any] | None = None
) -> None:
    """Write one row for every node of the graph, or for each of `nodes`, in that order.

    A `.npy` file holds the bare matrix. Parquet has the columns `node` and `embedding`, a list of numbers.
    """
    path = Path(path)
    check_output(path, EMBEDDING_SUFFIXES)
    (count, width), name = embeddings.shape, "edge" if isinstance(graph, EdgeGraph) else "node"

    def batches() -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        for rows in row_chunks(max(1, count), width * embeddings.itemsize):
            ids = _ids(graph, np.arange(*rows.indices(count)) if nodes is None else nodes[rows])
            vectors = pa.FixedSizeListArray.from_arrays(_arrow(embeddings[rows].ravel()), width)
            yield pa.RecordBatch.from_arrays([ids, vectors], names=[name, "embedding"])

    with atomic(path) as unfinished:
        if path.suffix.lower() == ".npy":
            with unfinished.open("wb") as file:
                np.save(file, embeddings)
        else:
            _write_parquet(unfinished, batches())


def _arrow(values: NDArray[Any]) -> "pa.Array":
    """An Arrow view of numbers, with booleans as 0 and 1. `pa.array` would spend time importing pandas."""
    import pyarrow as pa

    values = np.ascontiguousarray(values, np.int8 if values.dtype == np.bool_ else None)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _ids(graph: Graph, nodes: NDArray[Any]) -> "pa.Array":
    if graph.ids is None:
        return _arrow(graph.names(nodes) if isinstance(graph, EdgeGraph) else nodes.astype(np.int64))
    return graph.ids.take(_arrow(nodes))


def _leading_columns(graph: Graph) -> dict[str, Callable[[NDArray[Any]], "pa.Array"]]:
    """The columns that say what each row is about, as functions of the rows' positions."""
    import pyarrow as pa

    if not isinstance(graph, EdgeGraph):
        return {"node": partial(_ids, graph)}
    events = graph.ranked
    are_whole = all((events.times[rows] % 1 == 0).all() for rows in row_chunks(len(events), 64))

    def ends(side: int, positions: NDArray[Any]) -> "pa.Array":
        nodes = (events.sources, events.targets)[side].take(graph.places(positions))
        return _ids(graph.whole.types[graph.key[2 * side]], nodes)

    def times(positions: NDArray[Any]) -> "pa.Array":
        moments = graph.times(positions)
        if events.in_steps:
            return _arrow(moments.astype(np.int64) if are_whole else moments)
        ticks = np.rint(moments * (1 if are_whole else 1e6)).astype(np.int64)
        return _arrow(ticks).view(pa.timestamp("s" if are_whole else "us"))

    return {
        "edge": partial(_ids, graph),
        "source": partial(ends, 0),
        "target": partial(ends, 1),
        "time": times,
    }


def _as_csv(batch: "pa.RecordBatch") -> "pa.Buffer":
    import pyarrow as pa
    from pyarrow import csv

    quoting, text = "none", pa.BufferOutputStream()
    for place, (name, ids) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        if ids.type in (pa.string(), pa.large_string()) and (disarmed := _kept_text(ids)) is not None:
            batch, quoting = batch.set_column(place, name, disarmed), "needed"
    csv.write_csv(batch, text, csv.WriteOptions(include_header=False, batch_size=4096, quoting_style=quoting))
    return text.getvalue()


def _kept_text(ids: "pa.Array") -> "pa.Array | None":
    """The ids with formulas disarmed, or None where no id is a formula or needs quotes."""
    import pyarrow.compute as pc

    if not pc.any(pc.match_substring_regex(ids, f"(?s){_FORMULA}|{_SEPARATOR}")).as_py():
        return None
    return pc.replace_substring_regex(ids, f"(?s){_FORMULA}.*", r"'\0")


def _write_parquet(path: Path, batches: Iterator["pa.RecordBatch"]) -> None:
    from pyarrow import parquet

    first = next(batches)
    with path.open("wb") as file, parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
