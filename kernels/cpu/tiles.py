"""The forward kernel: aggregate, project and finish a tile of rows while it is in the first-level cache.

Gathering waits on memory and projecting on arithmetic. So a thread prefetches the rows of its next tile from
inside the projection of this one, and the two costs overlap instead of adding up.
"""

from typing import Any

import numpy as np
from numba import prange

from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    claim,
    fma,
    larger,
    load,
    peek,
    per_line,
    prefetch,
    splat,
    store,
    total,
)
from ocgnn_scale.kernels.cpu.launch import (
    ABSENT,
    ZERO,
    Array,
    Rows,
    compiled,
    empty,
    inline,
    inner,
    leaf,
    threaded,
    threads_for,
)

SUM, MEAN, MAX = range(3)
REDUCTIONS = {"sum": SUM, "mean": MEAN, "max": MAX}

_GROUP = 6  # rows projected together: their sums take 12 of the 16 registers that AVX2 has
_TILE = 4 * _GROUP

RUN = 256
"""Entries summed before their sum joins the row's. Adding in two levels keeps a hub's sum accurate."""

AHEAD = 48
"""Entries between a prefetch and its use."""


def run_tiles(
    rows: Rows, x: Array, own: Array, reduce: int, weights: tuple[Array, Array] | None = None,
    relu: bool = False, center: Array = ABSENT,
) -> Array:  # fmt: skip
    """Compute the rows `[aggregate of x | own row]`, where `own` may have no columns, and project them.

    `weights` are those of the two parts, each [its columns, D]. Where the first has no rows, the aggregate
    is added as it is. Without weights the joined rows are returned. With a centre the result is [R, 1].
    """
    size, joined = len(rows.own), x.shape[1] + own.shape[1]
    if weights is None:
        width, packed = joined, empty(0, 0, WIDTH)
    else:
        width = weights[1].shape[1]
        packed = empty(-(-width // WIDTH), len(weights[0]) + len(weights[1]), WIDTH)
        _pack(*weights, packed)
    out = empty(size, 1 if len(center) else width)
    threads = threads_for(size * joined * 16)
    scratch = empty(threads, 2, _TILE, -(-max(joined, width) // WIDTH) * WIDTH + 3 * WIDTH)
    _run(rows, x, own, reduce, packed, width, relu, center, scratch, np.zeros(1, np.int64), out)
    return out


@compiled
def _pack(upper: Array, lower: Array, packed: Array) -> None:
    """Stack two matrices and cut them into strips a vector wide, each contiguous and padded with zeros."""
    width, depth = lower.shape[1], packed.shape[1]
    for strip in range(len(packed)):
        for k in range(depth):
            source, row = (upper, k) if k < len(upper) else (lower, k - len(upper))
            values = load(source, row * width + strip * WIDTH, width - strip * WIDTH)
            store(packed, (strip * depth + k) * WIDTH, WIDTH, values)


@threaded
def _run(
    rows: Rows, x: Array, own: Array, reduce: int, packed: Array, width: int, relu: bool, center: Array,
    scratch: Array, claims: Array, out: Array,
) -> None:  # fmt: skip
    if len(scratch) == 1:
        _work(rows, x, own, reduce, packed, width, relu, center, scratch, ZERO, claims, out)
    else:
        for thread in prange(len(scratch)):
            _work(rows, x, own, reduce, packed, width, relu, center, scratch, ZERO + thread, claims, out)


@inner
def _work(
    rows: Rows, x: Array, own: Array, reduce: int, packed: Array, width: int, relu: bool, center: Array,
    scratch: Array, thread: int, claims: Array, out: Array,
) -> None:  # fmt: skip
    """Take tiles from the shared counter until none is left, so that a hub delays only its own thread."""
    tile, z, size, with_own = scratch[thread, 0], scratch[thread, 1], len(rows.own), own.shape[1] > 0
    low = claim(claims) * _TILE
    sources, factors, ends = list_entries(rows, low, min(low + _TILE, size), reduce, with_own)
    while low < size:
        following = claim(claims) * _TILE
        upcoming = list_entries(rows, following, min(following + _TILE, size), reduce, with_own)
        for e in range(AHEAD):  # so that prefetching runs on into the next tile
            sources[ends[-1] + e] = upcoming[0][e]
        _gather(x, own, sources, factors, ends, reduce == MAX, tile)
        if packed.shape[1]:
            _project(tile, len(ends), packed, z, x, own, upcoming[0])
        _finish(z if packed.shape[1] else tile, len(ends), width, relu, center, out, low)
        low, (sources, factors, ends) = following, upcoming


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


@leaf
def _gather(
    x: Array, own: Array, sources: Array, factors: Array, ends: Array, maximum: bool, tile: Array
) -> None:
    """Fill the tile with `[aggregate | own row]`. Each usual case gets a loop of its own, with no branches."""
    width = x.shape[1]
    for column in range(0, width, 4 * WIDTH):
        lanes = min(width - column, 4 * WIDTH)
        if maximum:
            _reduce(x, sources, factors, ends, tile, column, lanes, ZERO + 4, maximum)
        elif lanes <= WIDTH:
            _reduce(x, sources, factors, ends, tile, column, lanes, ZERO + 1, maximum)
        else:
            _reduce(x, sources, factors, ends, tile, column, lanes, ZERO + 4, maximum)
    begin = 0
    for i in range(len(ends) if own.shape[1] else 0):
        end = peek(ends, i)
        for column in range(0, own.shape[1], WIDTH):
            values = splat(0)
            if end > begin:
                values = load(own, ~peek(sources, end - 1) * own.shape[1] + column, own.shape[1] - column)
            store(tile, i * tile.shape[1] + width + column, WIDTH, values)
        begin = end


@inline
def _reduce(
    x: Array, sources: Array, factors: Array, ends: Array, tile: Array,
    column: int, lanes: int, vectors: int, maximum: bool,
) -> None:  # fmt: skip
    """Aggregate `lanes` columns, of at most four vectors, for every row of the tile."""
    width, last, e = x.shape[1], (lanes + 7) // 8 * 8 - 1, 0
    for i in range(len(ends)):
        end, target = peek(ends, i), i * tile.shape[1] + column
        initial = splat(-np.inf if maximum and e < end and peek(sources, e) >= 0 else 0)
        continued = False
        while True:
            a = b = c = d = initial
            stop = min(e + RUN, end)
            while e < stop:
                ahead = source_row(sources, e + AHEAD) * width + column
                for line in range(vectors * WIDTH // per_line(x)):
                    if line * per_line(x) < last:
                        prefetch(x, ahead + line * per_line(x))
                prefetch(x, ahead + last)
                if peek(sources, e) >= 0:
                    at, factor = peek(sources, e) * width + column, splat(peek(factors, e))
                    a = _join(maximum, factor, load(x, at, lanes), a)
                    if vectors > 1 and lanes > WIDTH:
                        b = _join(maximum, factor, load(x, at + WIDTH, lanes - WIDTH), b)
                        if lanes > 2 * WIDTH:
                            c = _join(maximum, factor, load(x, at + 2 * WIDTH, lanes - 2 * WIDTH), c)
                            if lanes > 3 * WIDTH:
                                d = _join(maximum, factor, load(x, at + 3 * WIDTH, lanes - 3 * WIDTH), d)
                e += 1
            _keep(tile, target, continued, maximum, a)
            if vectors > 1:
                _keep(tile, target + WIDTH, continued, maximum, b)
                _keep(tile, target + 2 * WIDTH, continued, maximum, c)
                _keep(tile, target + 3 * WIDTH, continued, maximum, d)
            if e == end:
                break
            continued = True


@inline
def _keep(tile: Array, at: int, continued: bool, maximum: bool, part: Any) -> None:
    store(tile, at, WIDTH, _join(maximum, splat(1), load(tile, at, WIDTH), part) if continued else part)


@inline
def _join(maximum: bool, factor: Any, values: Any, result: Any) -> Any:
    return larger(values, result) if maximum else fma(factor, values, result)


@inline
def prefetch_row(x: Array, row: int) -> None:
    """The first KiB at most: on a longer row the hardware's own prefetcher takes over."""
    first, span, line = row * x.shape[1], min(x.shape[1], 16 * per_line(x)), per_line(x)
    last = first + span - 1
    while first < last:
        prefetch(x, first)
        first += line
    prefetch(x, last)


@leaf
def _project(tile: Array, size: int, packed: Array, z: Array, x: Array, own: Array, upcoming: Array) -> None:
    """z = tile @ weights, prefetching the rows of the `upcoming` entries at an even pace."""
    strips, depth, stride = packed.shape[0], packed.shape[1], tile.shape[1]
    passed = x.shape[1] + own.shape[1] - depth  # leading columns that have no weights, and are only added
    steps = strips * (_TILE // _GROUP) * depth
    pause, fetched = max(steps // len(upcoming), min(x.shape[1] // per_line(x), 16), 2), 0
    for strip in range(strips):
        for i in range(0, size, _GROUP):
            at = i * stride + strip * WIDTH
            z0 = z1 = z2 = z3 = z4 = z5 = splat(0)
            first = 0
            while first < depth:
                if fetched < len(upcoming):
                    source, fetched = peek(upcoming, fetched), fetched + 1
                    if source >= 0:
                        prefetch_row(x, source)
                    else:
                        prefetch_row(own, ~source)
                for k in range(first, min(first + pause, depth)):
                    w, a = load(packed, (strip * depth + k) * WIDTH, WIDTH), i * stride + passed + k
                    z0 = fma(splat(peek(tile, a)), w, z0)
                    z1 = fma(splat(peek(tile, a + stride)), w, z1)
                    z2 = fma(splat(peek(tile, a + 2 * stride)), w, z2)
                    z3 = fma(splat(peek(tile, a + 3 * stride)), w, z3)
                    z4 = fma(splat(peek(tile, a + 4 * stride)), w, z4)
                    z5 = fma(splat(peek(tile, a + 5 * stride)), w, z5)
                first += pause
            store(z, at, WIDTH, z0)
            store(z, at + stride, WIDTH, z1)
            store(z, at + 2 * stride, WIDTH, z2)
            store(z, at + 3 * stride, WIDTH, z3)
            store(z, at + 4 * stride, WIDTH, z4)
            store(z, at + 5 * stride, WIDTH, z5)
    for i in range(size if passed else 0):
        for at in range(i * stride, i * stride + passed, WIDTH):
            store(z, at, WIDTH, fma(splat(1), load(tile, at, WIDTH), load(z, at, WIDTH)))


@leaf
def _finish(z: Array, size: int, width: int, relu: bool, center: Array, out: Array, low: int) -> None:
    """Write a tile's rows out, or only their squared distances from the centre."""
    for i in range(size):
        squares = splat(0)
        for column in range(0, width, WIDTH):
            lanes = width - column
            value = load(z, i * z.shape[1] + column, lanes)
            if len(center):
                value = fma(splat(-1), load(center, column, lanes), value)
                squares = fma(value, value, squares)
            else:
                store(out, (low + i) * width + column, lanes, larger(value, splat(0)) if relu else value)
        if len(center):
            out[low + i, 0] = total(squares)
