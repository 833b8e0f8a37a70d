"""Scores and embeddings as files, under the user's own ids, written a chunk at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.system.files import atomic
from ocgnn_scale.system.memory import row_chunks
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
    bits = (np.float32(0) - scores).view(np.int32)  # 0 − x, unlike −x, gives both zeros the same bits
    bits ^= (bits >> 31) & 0x7FFFFFFF  # now the integers are in the order of the floats
    keys = np.arange(len(scores), dtype=np.int64)
    for rows in row_chunks(len(keys), keys.itemsize):
        keys[rows] |= bits[rows].astype(np.int64) << 32
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def write_scores(
    path: str | Path, graph: Graph, columns: Mapping[str, NDArray[Any]], nodes: NDArray[Any] | None = None
) -> None:
    """Write `node` and `columns`, the highest `columns["score"]` first, as CSV or Parquet.

    Each column has a value for every node of the graph, or for each of `nodes`. In CSV, an id that a
    spreadsheet would run as a formula gets an apostrophe in front. Parquet keeps every id as it is.
    """
    import pyarrow as pa

    path = Path(path)
    check_output(path, SCORE_SUFFIXES)
    order = ranking(columns["score"])

    def batch(rows: slice) -> "pa.RecordBatch":
        chosen = order[rows]
        ids = _ids(graph, chosen if nodes is None else nodes[chosen])
        values = [_arrow(column.take(chosen)) for column in columns.values()]
        return pa.RecordBatch.from_arrays([ids, *values], names=["node", *columns])

    chunks = row_chunks(max(1, len(order)), 16 * (1 + len(columns)))
    with atomic(path) as partial:
        if path.suffix.lower() == ".csv":
            with partial.open("wb") as file:
                file.write(f"node,{','.join(columns)}\n".encode())
                file.writelines(in_threads(lambda rows: _as_csv(batch(rows)), chunks))
        else:
            _write_parquet(partial, in_threads(batch, chunks))


def write_embeddings(
    path: str | Path, graph: Graph, embeddings: NDArray[Any], nodes: NDArray[Any] | None = None
) -> None:
    """Write one row for every node of the graph, or for each of `nodes`, in that order.

    A `.npy` file holds the bare matrix. Parquet has the columns `node` and `embedding`, a list of numbers.
    """
    path = Path(path)
    check_output(path, EMBEDDING_SUFFIXES)
    count, width = embeddings.shape

    def batches() -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        for rows in row_chunks(max(1, count), width * embeddings.itemsize):
            ids = _ids(graph, np.arange(*rows.indices(count)) if nodes is None else nodes[rows])
            vectors = pa.FixedSizeListArray.from_arrays(_arrow(embeddings[rows].ravel()), width)
            yield pa.RecordBatch.from_arrays([ids, vectors], names=["node", "embedding"])

    with atomic(path) as partial:
        if path.suffix.lower() == ".npy":
            with partial.open("wb") as file:
                np.save(file, embeddings)
        else:
            _write_parquet(partial, batches())


def _arrow(values: NDArray[Any]) -> "pa.Array":
    """An Arrow view of numbers, with booleans as 0 and 1. `pa.array` would spend time importing pandas."""
    import pyarrow as pa

    values = np.ascontiguousarray(values, np.int8 if values.dtype == np.bool_ else None)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _ids(graph: Graph, nodes: NDArray[Any]) -> "pa.Array":
    positions = _arrow(nodes.astype(np.int64, copy=False))
    return positions if graph.ids is None else graph.ids.take(positions)


def _as_csv(batch: "pa.RecordBatch") -> "pa.Buffer":
    import pyarrow as pa
    from pyarrow import csv

    quoting, text = "none", pa.BufferOutputStream()
    if not pa.types.is_integer(batch["node"].type):
        batch, quoting = _keep_ids_text(batch)
    csv.write_csv(batch, text, csv.WriteOptions(include_header=False, batch_size=4096, quoting_style=quoting))
    return text.getvalue()


def _keep_ids_text(batch: "pa.RecordBatch") -> tuple["pa.RecordBatch", str]:
    """The batch with formulas disarmed, and the quoting that its ids need."""
    import pyarrow.compute as pc

    ids = batch["node"]
    if not pc.any(pc.match_substring_regex(ids, f"(?s){_FORMULA}|{_SEPARATOR}")).as_py():
        return batch, "none"
    ids = pc.replace_substring_regex(ids, f"(?s){_FORMULA}.*", r"'\0")
    return batch.set_column(0, "node", ids), "needed"


def _write_parquet(path: Path, batches: Iterator["pa.RecordBatch"]) -> None:
    from pyarrow import parquet

    first = next(batches)
    with path.open("wb") as file, parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
