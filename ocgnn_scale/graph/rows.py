"""Walking chosen rows of a CSR matrix in bounded memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.system import memory


def entries(
    indptr: NDArray[np.int64], rows: NDArray[np.int64]
) -> Iterator[tuple[slice, NDArray[np.int64], NDArray[np.int64]]]:
    """Chunks of whole rows, as: a slice of `rows`, their offsets in the chunk, and where each entry lies."""
    for block in memory.row_chunks(len(rows), 8):
        starts = indptr[rows[block]]
        ends = np.concatenate([[0], np.cumsum(indptr[rows[block] + 1] - starts)])
        low = 0
        while low < len(starts):
            high = max(low + 1, int(ends.searchsorted(ends[low] + memory.CHUNK_BYTES // 8, "right")) - 1)
            offsets = ends[low : high + 1] - ends[low]
            at = np.repeat(starts[low:high] - offsets[:-1], np.diff(offsets)) + np.arange(offsets[-1])
            yield slice(block.start + low, block.start + high), offsets, at
            low = high


def row_sums(
    indptr: NDArray[np.int64], values: NDArray[np.float32], rows: NDArray[np.int64]
) -> NDArray[np.float32]:
    """The sum of each of `rows`, added up in float64."""
    sums = np.zeros(len(rows), np.float32)
    for chunk, offsets, at in entries(indptr, rows):
        filled = np.flatnonzero(np.diff(offsets))  # reduceat has no empty sum
        sums[chunk][filled] = np.add.reduceat(values[at], offsets[filled], dtype=np.float64)
    return sums


def column_totals(
    indices: NDArray[np.int32], values: NDArray[np.float32] | None, columns: int
) -> NDArray[np.float32]:
    """[columns, 2] the number of entries in each column, and their sum."""
    counts, sums = np.zeros((2, columns))
    for part in memory.row_chunks(len(indices), 8):
        np.add.at(counts, indices[part], 1.0)
        if values is not None:
            np.add.at(sums, indices[part], values[part].astype(np.float64))
    totals = np.column_stack([counts, counts if values is None else sums])
    return totals.clip(max=np.finfo(np.float32).max).astype(np.float32)
