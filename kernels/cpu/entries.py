"""Rows as one flat list of entries, so that a kernel can prefetch across the ends of rows."""

from typing import Any

import numpy as np

from ocgnn_scale.kernels.cpu.arrays import Array, Rows
from ocgnn_scale.kernels.cpu.codegen import LANES
from ocgnn_scale.kernels.cpu.compilation import inline, inner, leaf
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    copy_indices,
    peek,
    per_line,
    prefetch,
    splat,
    store,
)

SUM, MEAN, MAX = range(3)
REDUCTIONS = {"sum": SUM, "mean": MEAN, "max": MAX}

RUN = 256
"""Entries summed before their sum joins the row's. Adding in two levels keeps a hub's sum accurate."""

AHEAD = 64
"""The most entries between a prefetch and its use."""


@inner
def list_entries(rows: Rows, low: int, size: int, reduce: int, with_own: bool) -> tuple[Array, Array, Array]:
    """The sources, factors and ends of `fill_entries`, in new arrays."""
    room = most_entries(rows, low, size)
    sources, factors, ends = np.empty(room, np.int64), np.empty(room, np.float32), np.empty(size, np.int64)
    listed = fill_entries(rows, low, size, reduce, with_own, sources, factors, ends)
    return sources[: listed + AHEAD], factors, ends


@leaf
def most_entries(rows: Rows, low: int, size: int) -> int:
    """The room that `fill_entries` needs."""
    room = AHEAD + 2 * size
    for i in range(low, low + size):
        room += peek(rows.counts, i)
    return room


@leaf
def fill_entries(
    rows: Rows, low: int, size: int, reduce: int, with_own: bool, sources: Array, factors: Array, ends: Array
) -> int:
    """List the source row and the factor of each entry of `size` rows from `low`, and where each row ends.

    A loop is one more entry. The node's own row comes last, written as ~row to tell it from the others.
    Returns the number of entries. `AHEAD` zeros follow the sources, for prefetches to look at.
    """
    end = 0
    for i in range(low, low + size):
        start, count, own = peek(rows.start, i), peek(rows.counts, i), peek(rows.own, i)
        scale = peek(rows.row_scale, i) if len(rows.row_scale) else np.float32(1)
        if reduce == MEAN:
            scale /= np.float32(count)
        e = 0
        while e < count:
            copy_indices(sources, end + e, rows.indices, start + e, count - e)
            store(factors, end + e, WIDTH, splat(scale))
            e += LANES
        for e in range(count if len(rows.weight) else 0):
            factors[np.uint64(end + e)] *= peek(rows.weight, start + e)
        for e in range(end, end + count if len(rows.column_scale) else end):
            factors[np.uint64(e)] *= peek(rows.column_scale, peek(sources, e))
        end += count
        if own >= 0 and len(rows.loop):
            sources[np.uint64(end)], factors[np.uint64(end)] = own, peek(rows.loop, i)
            end += 1
        if own >= 0 and with_own:
            sources[np.uint64(end)], factors[np.uint64(end)] = ~own, 1
            end += 1
        ends[np.uint64(i - low)] = end
    for e in range(end, end + AHEAD):
        sources[np.uint64(e)] = 0
    return end


@inline
def source_row(sources: Array, e: int) -> Any:
    """The row that an entry reads, whether a neighbour's or the node's own."""
    source = peek(sources, e)
    return max(source, ~source)


@inline
def prefetch_row(x: Array, row: int) -> None:
    """The first KiB at most: on a longer row the hardware's own prefetcher takes over."""
    first, span, line = row * x.shape[1], min(x.shape[1], 16 * per_line(x)), per_line(x)
    last = first + span - 1
    while first < last:
        prefetch(x, first)
        first += line
    prefetch(x, last)
