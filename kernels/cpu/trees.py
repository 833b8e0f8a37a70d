"""`average_trees`: a few rows walk down each tree side by side, with no branch that depends on the data."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.compilation import compiled, leaf
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for

_ROWS = 32  # their loads overlap, and they stay in the first-level cache over all trees


def average_trees(x: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    out, depth = np.zeros(len(x), np.float32), leaves.shape[1].bit_length() - 1
    trees = columns.numpy().view(np.uint32), thresholds.numpy(), leaves.numpy()
    _run(x.numpy(), trees, depth, new_counter(), out, threads_for(len(x) * len(leaves) * depth))
    return torch.from_numpy(out).div_(len(leaves))


@compiled
def _run(x: Array, trees: tuple[Array, ...], depth: int, counter: Array, out: Array, threads: int) -> None:
    if fork(threads) < 0:
        return
    columns, thresholds, leaves = trees
    places = np.empty(_ROWS, np.uint64)
    low = claim(counter) * _ROWS
    while low < len(x):
        rows, sums = x[low : low + _ROWS], out[low : low + _ROWS]
        for tree in range(len(leaves)):
            _add_tree(rows, columns[tree], thresholds[tree], leaves[tree], depth, places, sums)
        low = claim(counter) * _ROWS


@leaf
def _add_tree(
    rows: Array, columns: Array, thresholds: Array, leaves: Array, depth: int, places: Array, sums: Array
) -> None:
    """Indices are unsigned, which spares Numba's test for a negative one."""
    one, count = np.uint64(1), np.uint64(len(rows))
    for row in range(count):
        places[row] = 0
    for _ in range(depth):
        for row in range(count):
            place = places[row]
            places[row] = place + place + one + np.uint64(rows[row, columns[place]] > thresholds[place])
    for row in range(count):
        sums[row] += leaves[places[row] - np.uint64(len(columns))]
