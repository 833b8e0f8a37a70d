"""`kernels.average_trees` for values that lie column by column, as those of a block of edges do.

A row takes eight steps down a tree, one after another. Here each split is put to all rows at once. That is
more comparisons, but they are vectorised, and most trees have only about sixty splits.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.system.jit import compiled, inner

Array = NDArray[Any]

_ROWS = 512  # their columns stay in the cache over all trees


def average_trees_by_column(by_column: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    """`by_column` is [F, rows] and contiguous, and the trees have passed `kernels.check_trees`."""
    count, inner_nodes = columns.shape
    values = np.empty((count, 2 * inner_nodes + 1), np.float32)
    values[:, inner_nodes:] = leaves.numpy()
    trees, out = (columns.numpy(), thresholds.numpy(), values), np.zeros(by_column.shape[1], np.float32)
    places = torch.empty(_ROWS, dtype=torch.int32)  # torch aligns it with the cache's lines, unlike NumPy
    _add_trees(by_column.numpy(), *trees, places.numpy(), out)
    return torch.from_numpy(out).div_(count)


@compiled
def _add_trees(x: Array, columns: Array, thresholds: Array, values: Array, places: Array, out: Array) -> None:
    """A node above leaves of one value first takes that value. Any other gets NaN, and is a split."""
    for tree in range(len(columns)):
        for node in range(columns.shape[1] - 1, -1, -1):
            left, right = values[tree, 2 * node + 1], values[tree, 2 * node + 2]
            values[tree, node] = left if left == right else np.nan
    for first in range(0, len(out), len(places)):
        sums = out[first : first + len(places)]
        for tree in range(len(columns)):
            places[:] = 0
            for node in range(columns.shape[1]):
                if np.isnan(values[tree, node]):
                    column = x[columns[tree, node], first : first + len(places)]
                    _split(column, thresholds[tree, node], np.int32(node), places)
            for row in range(len(sums)):
                sums[row] += values[tree, np.uint32(places[row])]


@inner
def _split(column: Array, threshold: float, node: Any, places: Array) -> None:
    """Move the rows that are at `node` on to its children."""
    left, right = np.int32(2 * node + 1), np.int32(2 * node + 2)
    for row in range(len(column)):
        child = right if column[row] > threshold else left
        places[row] = child if places[row] == node else places[row]
