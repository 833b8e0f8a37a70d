"""Rows as one flat list of entries, so that a kernel can prefetch across the ends of rows."""

from typing import Any

import numpy as np

from ocgnn_scale.kernels.cpu.intrinsics import (
    peek,
    per_line,
    prefetch,
)
from ocgnn_scale.kernels.cpu.launch import (
    Array,
    Rows,
    inline,
    inner,
)

SUM, MEAN, MAX = range(3)
REDUCTIONS = {"sum": SUM, "mean": MEAN, "max": MAX}

RUN = 256
"""Entries summed before their sum joins the row's. Adding in two levels keeps a hub's sum accurate."""

AHEAD = 32
"""Entries between a prefetch and its use."""


@inner
def list_entries(rows: Rows, low: int, high: int, reduce: int, with_own: bool) -> tuple[Array, Array, Array]:
    """Flatten rows low..high - 1: the source row and the factor of each entry, and where each row ends.

    A loop is one more entry. The node's own row comes last, written as ~row to tell it from the others.
    `AHEAD` zeros follow the sources, for prefetches to look at.
    """
    size = AHEAD
    for i in range(low, high):
        size += rows.counts[i] + 2
    sources, factors = np.empty(size, np.int64), np.empty(size, np.float32)
    ends = np.empty(max(high - low, 0), np.int64)
    return sources[: _fill(rows, low, reduce, with_own, sources, factors, ends)], factors, ends


@inline
def _fill(
    rows: Rows, low: int, reduce: int, with_own: bool, sources: Array, factors: Array, ends: Array
) -> int:
    end = 0
    for i in range(low, low + len(ends)):
        start, count, own = peek(rows.start, i), peek(rows.counts, i), peek(rows.own, i)
        scale = peek(rows.row_scale, i) if len(rows.row_scale) else np.float32(1)
        if reduce == MEAN:
            scale /= np.float32(count)
        for e in range(count):
            source, factor = peek(rows.indices, start + e), scale
            if len(rows.weight):
                factor *= peek(rows.weight, start + e)
            if len(rows.column_scale):
                factor *= peek(rows.column_scale, source)
            sources[np.uint64(end + e)], factors[np.uint64(end + e)] = source, factor
        end += count
        if own >= 0 and len(rows.loop):
            sources[end], factors[end] = own, rows.loop[i]
            end += 1
        if own >= 0 and with_own:
            sources[end], factors[end] = ~own, 1
            end += 1
        ends[i - low] = end
    for e in range(end, end + AHEAD):
        sources[np.uint64(e)] = 0
    return end + AHEAD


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
