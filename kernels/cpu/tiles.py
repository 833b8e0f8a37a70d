"""The forward kernel: aggregate, project and finish a tile of rows while it is in the first-level cache.

Gathering waits on memory and projecting on arithmetic. So a thread prefetches the rows of its next tile from
inside the projection of this one, and the two costs overlap instead of adding up.
"""

import numpy as np
from numba import prange

from ocgnn_scale.kernels.cpu.entries import AHEAD, MAX, list_entries
from ocgnn_scale.kernels.cpu.gather import gather
from ocgnn_scale.kernels.cpu.intrinsics import WIDTH, claim, fma, larger, load, splat, store, total
from ocgnn_scale.kernels.cpu.launch import (
    ABSENT,
    ZERO,
    Array,
    Rows,
    empty,
    inner,
    leaf,
    threaded,
    threads_for,
)
from ocgnn_scale.kernels.cpu.products import GROUP, pack, project

_TILE = 4 * GROUP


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
        pack(*weights, packed)
    out = empty(size, 1 if len(center) else width)
    threads = threads_for(size * joined * 16)
    scratch = empty(threads, 2, _TILE, -(-max(joined, width) // WIDTH) * WIDTH + 3 * WIDTH)
    _run(rows, x, own, reduce, packed, width, relu, center, scratch, np.zeros(1, np.int64), out)
    return out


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
        gather(x, own, sources, factors, ends, reduce == MAX, tile)
        if packed.shape[1]:
            project(tile, len(ends), packed, z, x, own, upcoming[0])
        _finish(z if packed.shape[1] else tile, len(ends), width, relu, center, out, low)
        low, (sources, factors, ends) = following, upcoming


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
