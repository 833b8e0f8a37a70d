"""The compiled passes behind `EdgeStatistics`. A node's tallies lie side by side in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.edge_statistics import COUNT, HIGH, LOW, SQUARES, TOTAL
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import AHEAD, compiled, prefetch, read_only


def of_column(
    field: Field, values: NDArray[np.float64], nodes: NDArray[np.int32], count: int
) -> NDArray[np.float64]:
    """[statistic, node] over the rows, each of which belongs to one of `count` nodes."""
    values, nodes = read_only(values), read_only(nodes)
    tally = memory.allocate((count, len(field.categories) + 1 if field.categories else 5), np.float64)
    if field.categories:
        _count_categories(values, nodes, tally)
        return tally.T
    tally[:, LOW], tally[:, HIGH] = np.inf, -np.inf
    _add_numbers(values, _origin(values) if field.kind == "date" else 0.0, nodes, tally)
    tally[tally[:, COUNT] == 0, LOW : HIGH + 1] = np.nan
    return tally.T


def _origin(dates: NDArray[np.float64]) -> float:
    """Dates are summed from here, or their squares would lose all precision."""
    for chunk in memory.row_chunks(len(dates), 256):
        if len(filled := dates[chunk][np.isfinite(dates[chunk])]):
            return float(np.median(filled[:99].clip(-1e100, 1e100)) // 2**24 * 2**24)
    return 0.0


@compiled
def _count_categories(values: Any, nodes: Any, tally: Any) -> None:
    for row in range(len(nodes)):
        prefetch(tally, nodes[min(row + AHEAD, len(nodes) - 1)])
        if 0 <= values[row] < tally.shape[1]:
            tally[nodes[row], int(values[row])] += 1


@compiled
def _add_numbers(values: Any, origin: float, nodes: Any, tally: Any) -> None:
    for row in range(len(nodes)):
        value, node, later = values[row], nodes[row], nodes[min(row + AHEAD, len(nodes) - 1)]
        prefetch(tally[:, COUNT], later)
        prefetch(tally[:, SQUARES], later)
        if abs(value) < np.inf:
            term = min(max(value, -1e100), 1e100) - origin
            tally[node, COUNT] += 1
            tally[node, TOTAL] += term
            tally[node, SQUARES] += term * term
            tally[node, LOW] = min(tally[node, LOW], value)
            tally[node, HIGH] = max(tally[node, HIGH], value)
