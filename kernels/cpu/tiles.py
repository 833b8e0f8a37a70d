"""The forward kernel: aggregate, project and finish a tile of rows while it is in the first-level cache.

Gathering waits on memory and projecting on arithmetic. So a thread prefetches the rows of its next tile from
inside the projection of this one, and the two costs overlap instead of adding up.
"""

import numpy as np
from numba import prange

from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    claim,
    fma,
    larger,
    load,
    peek,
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
    inner,
    threaded,
    threads_for,
)

SUM, MEAN, MAX = range(3)
REDUCTIONS = {"sum": SUM, "mean": MEAN, "max": MAX}

_GROUP = 6  # rows projected together: their sums take 12 of the 16 registers that AVX2 has
_TILE = 4 * _GROUP
_RUN = 16  # entries summed in a register before the sum goes to memory, which also keeps a hub's sum accurate
_AHEAD = 24  # entries between a prefetch and its use
_DEPTH = 16  # steps of the projection between rounds of prefetching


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
    scratch = empty(threads, 2, _TILE, -(-max(joined, width) // WIDTH) * WIDTH + WIDTH)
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
        _work(rows, x, own, reduce, packed, width, relu, center, scratch, 0, claims, out)
    else:
        for thread in prange(len(scratch)):
            _work(rows, x, own, reduce, packed, width, relu, center, scratch, ZERO + thread, claims, out)


@inner
def _work(
    rows: Rows, x: Array, own: Array, reduce: int, packed: Array, width: int, relu: bool, center: Array,
    scratch: Array, thread: int, claims: Array, out: Array,
) -> None:  # fmt: skip
    """Take tiles from the shared counter until none is left, so that a hub delays only its own thread."""
    tile, z, size = scratch[thread, 0], scratch[thread, 1], len(rows.own)
    low, fetched = claim(claims) * _TILE, ZERO
    sources, factors, ends = list_entries(rows, low, min(low + _TILE, size), reduce, own.shape[1] > 0)
    while low < size:
        _gather(x, own, sources, factors, ends, reduce, fetched, tile)
        following, done = claim(claims) * _TILE, len(ends)
        high = min(following + _TILE, size)
        sources, factors, ends = list_entries(rows, following, high, reduce, own.shape[1] > 0)
        if packed.shape[1]:
            fetched = _project(tile, done, packed, z, x, own, sources)
        _finish(z if packed.shape[1] else tile, done, width, relu, center, out, low)
        low = following


@inner
def list_entries(rows: Rows, low: int, high: int, reduce: int, with_own: bool) -> tuple[Array, Array, Array]:
    """Flatten rows low..high - 1: the source row and the factor of each entry, and where each row ends.

    A loop is one more entry. The node's own row comes last, written as ~row to tell it from the others.
    """
    size = 0
    for i in range(low, high):
        size += rows.counts[i] + 2
    sources, factors = np.empty(size, np.int64), np.empty(size, np.float32)
    ends = np.empty(max(high - low, 0), np.int64)
    end = 0
    for i in range(low, high):
        start, count = rows.start[i], rows.counts[i]
        scale = rows.row_scale[i] if len(rows.row_scale) else np.float32(1)
        if reduce == MEAN:
            scale /= np.float32(count)
        for e in range(start, start + count):
            source, factor = peek(rows.indices, e), scale
            if len(rows.weight):
                factor *= peek(rows.weight, e)
            if len(rows.column_scale):
                factor *= peek(rows.column_scale, source)
            sources[np.uint64(end)], factors[np.uint64(end)] = source, factor
            end += 1
        if rows.own[i] >= 0 and len(rows.loop):
            sources[end], factors[end] = rows.own[i], rows.loop[i]
            end += 1
        if rows.own[i] >= 0 and with_own:
            sources[end], factors[end] = ~rows.own[i], 1
            end += 1
        ends[i - low] = end
    return sources[:end], factors, ends


@inner
def prefetch_row(x: Array, row: int) -> None:
    """The first KiB at most: on a longer row the hardware's own prefetcher takes over."""
    first, span, line = row * x.shape[1], min(x.shape[1], 1024 // x.itemsize), 64 // x.itemsize
    last = first + span - 1
    while first < last:
        prefetch(x, first)
        first += line
    prefetch(x, last)


@inner
def _fetch(x: Array, own: Array, sources: Array, fetched: int, target: int) -> int:
    """Prefetch the entries from `fetched` up to `target`, and return how far that is."""
    while fetched < min(target, len(sources)):
        source = peek(sources, fetched)
        if source >= 0:
            prefetch_row(x, source)
        else:
            prefetch_row(own, ~source)
        fetched += 1
    return fetched


@inner
def _gather(
    x: Array, own: Array, sources: Array, factors: Array, ends: Array, reduce: int, fetched: int, tile: Array
) -> None:
    """Fill the tile with `[aggregate | own row]`. The first `fetched` entries are already on their way."""
    width, own_width, begin = x.shape[1], own.shape[1], 0
    for i in range(len(ends)):
        target, end = i * tile.shape[1], ends[i]
        has_own = end > begin and sources[end - 1] < 0
        end -= has_own
        initial = splat(-np.inf if reduce == MAX and end > begin else 0)
        first = begin
        while first == begin or first < end:
            last = min(first + _RUN, end)
            fetched = _fetch(x, own, sources, fetched, last + _AHEAD)
            for column in range(0, width, WIDTH):
                lanes, result = width - column, initial
                if reduce == MAX:
                    for e in range(first, last):
                        result = larger(load(x, peek(sources, e) * width + column, lanes), result)
                    if first > begin:
                        result = larger(result, load(tile, target + column, WIDTH))
                else:
                    for e in range(first, last):
                        row = load(x, peek(sources, e) * width + column, lanes)
                        result = fma(splat(peek(factors, e)), row, result)
                    if first > begin:
                        result = fma(splat(1), load(tile, target + column, WIDTH), result)
                store(tile, target + column, WIDTH, result)
            first += _RUN
        for column in range(0, own_width, WIDTH):
            row = load(own, ~sources[end] * own_width + column, own_width - column) if has_own else splat(0)
            store(tile, target + width + column, WIDTH, row)
        begin = ends[i]


@inner
def _project(tile: Array, size: int, packed: Array, z: Array, x: Array, own: Array, upcoming: Array) -> int:
    """z = tile @ weights, prefetching `upcoming` entries at an even pace. Returns how many it fetched."""
    strips, depth, stride = packed.shape[0], packed.shape[1], tile.shape[1]
    passed = (
        x.shape[1] + own.shape[1] - depth
    )  # leading columns that have no weights, and are added as they are
    rounds = strips * (_TILE // _GROUP) * ((depth + _DEPTH - 1) // _DEPTH)
    pace, fetched = min(len(upcoming) // rounds + 1, 1 + 1536 // (x.shape[1] * x.itemsize + 64)), ZERO
    for strip in range(strips):
        for i in range(0, size, _GROUP):
            at = i * stride + strip * WIDTH
            z0 = z1 = z2 = z3 = z4 = z5 = splat(0)
            for first in range(0, depth, _DEPTH):
                fetched = _fetch(x, own, upcoming, fetched, fetched + pace)
                for k in range(first, min(first + _DEPTH, depth)):
                    w, a = load(packed, (strip * depth + k) * WIDTH, WIDTH), i * stride + passed + k
                    z0 = fma(splat(peek(tile, a)), w, z0)
                    z1 = fma(splat(peek(tile, a + stride)), w, z1)
                    z2 = fma(splat(peek(tile, a + 2 * stride)), w, z2)
                    z3 = fma(splat(peek(tile, a + 3 * stride)), w, z3)
                    z4 = fma(splat(peek(tile, a + 4 * stride)), w, z4)
                    z5 = fma(splat(peek(tile, a + 5 * stride)), w, z5)
            store(z, at, WIDTH, z0)
            store(z, at + stride, WIDTH, z1)
            store(z, at + 2 * stride, WIDTH, z2)
            store(z, at + 3 * stride, WIDTH, z3)
            store(z, at + 4 * stride, WIDTH, z4)
            store(z, at + 5 * stride, WIDTH, z5)
    for i in range(size if passed else 0):
        for at in range(i * stride, i * stride + passed, WIDTH):
            store(z, at, WIDTH, fma(splat(1), load(tile, at, WIDTH), load(z, at, WIDTH)))
    return fetched


@inner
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
