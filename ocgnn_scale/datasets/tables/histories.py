"""The rows of a relation gathered by node, each node's in order of time: one counting sort for each side."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.history_passes import TICKS
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import AHEAD, compiled, prefetch, read_only
from ocgnn_scale.system.threads import in_threads

PERIODS = 30
"""A period is this many times shorter than the training export."""

ENTRY = np.dtype([("partner", np.int32), ("age", np.int32), ("value", np.float64)])
"""One row, as one of its ends sees it. The value is the amount as it was read, or 1 where there is none."""

_BLOCK = 1 << 16  # rows, whose work arrays stay in the processor's cache


class Clock(NamedTuple):
    column: int
    """Among the fields of the rows."""
    end: float
    span: float


class Histories(NamedTuple):
    """Of the sources or of the targets. Node v has the rows from indptr[v] up to indptr[v + 1]."""

    indptr: NDArray[np.int64]
    entries: NDArray[Any]
    """[rows] of `ENTRY`. A node's oldest comes first, and those with no date last."""

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def blocks(self) -> list[slice]:
        """Runs of nodes that have about `_BLOCK` rows, or more if one node does. There is at least one."""
        cuts = self.indptr.searchsorted(np.arange(_BLOCK, len(self.entries), _BLOCK))
        ends = np.unique([*cuts, *range(_BLOCK, len(self), _BLOCK), len(self)]).tolist()
        return list(map(slice, [0, *ends], ends))

    def bounds(self, nodes: slice) -> NDArray[np.int64]:
        return self.indptr[nodes.start : nodes.stop + 1]


def gather(
    rows: EdgeRows, counts: list[NDArray[Any]], clock: Clock | None, amount: int | None
) -> list[Histories]:
    """For both sides, whose nodes have `counts` rows. `amount` is among the fields of the rows."""
    order = _order_of_time(rows.values[clock.column], clock) if clock else None

    def of_side(side: int) -> Histories:
        indptr, entries = memory.allocate(len(counts[side]) + 1, np.int64), memory.allocate(len(rows), ENTRY)
        np.cumsum(counts[side][:-1].astype(np.int64), out=indptr[2:])  # each moves on to its node's end
        for block in _row_blocks(len(rows)):
            at = block if order is None else order[block]
            nodes, partners = rows.ends[side][at], rows.ends[1 - side][at]
            ages = _ages(rows.values[clock.column][at], clock) if clock else np.full(len(nodes), -1, np.int32)
            values = np.ones(len(nodes)) if amount is None else rows.values[amount][at]
            _place(
                read_only(nodes), read_only(partners), read_only(ages), read_only(values), indptr[1:], entries
            )
        return Histories(indptr, entries)

    return list(in_threads(of_side, (0, 1)))


def by_node(
    histories: Histories, nodes: NDArray[np.int32], values: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A further column of the rows, gathered by their `nodes`. Within a node it is not in order of time."""
    places, gathered = histories.indptr[:-1].copy(), memory.allocate(len(values), np.float64)
    _place_values(read_only(nodes), read_only(values), places, gathered)
    return gathered


def _row_blocks(rows: int) -> Iterator[slice]:
    return (slice(first, first + _BLOCK) for first in range(0, rows, _BLOCK))


def _order_of_time(times: NDArray[np.float64], clock: Clock) -> NDArray[np.int64] | None:
    """None where the rows are in order already. Sorting keys is several times as fast as `argsort`."""
    if all((times[1:][block] >= times[:-1][block]).all() for block in _row_blocks(len(times))):
        return None
    keys = memory.allocate(len(times), np.int64)
    for block in _row_blocks(len(times)):
        ages = _ages(times[block], clock).astype(np.int64)
        keys[block] = -ages << 32 | np.arange(block.start, block.start + len(ages))
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _ages(times: NDArray[np.float64], clock: Clock) -> NDArray[np.int32]:
    ticks = ((clock.end - times) * (PERIODS * TICKS / clock.span)).clip(0, 2**31 - 1)
    return np.where(np.isfinite(times), ticks, -1).astype(np.int32)


@compiled
def _place(nodes: Any, partners: Any, ages: Any, values: Any, places: Any, entries: Any) -> None:
    for row in range(len(nodes)):
        prefetch(places, nodes[min(row + 2 * AHEAD, len(nodes) - 1)])
        prefetch(entries, places[nodes[min(row + AHEAD, len(nodes) - 1)]])
        entry = entries[places[nodes[row]]]
        entry.partner, entry.age, entry.value = partners[row], ages[row], values[row]
        places[nodes[row]] += 1


@compiled
def _place_values(nodes: Any, values: Any, places: Any, gathered: Any) -> None:
    for row in range(len(nodes)):
        prefetch(gathered, places[nodes[min(row + AHEAD, len(nodes) - 1)]])
        gathered[places[nodes[row]]] = values[row]
        places[nodes[row]] += 1
