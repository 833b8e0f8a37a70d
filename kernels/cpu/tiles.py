"""The forward kernel: aggregate, project and finish a tile of rows while it is in the first-level cache.

Gathering waits on memory and projecting on arithmetic. So a thread prefetches the rows of its next tile from
inside the projection of this one, and the two costs overlap instead of adding up.
"""

from typing import Any, NamedTuple

import numpy as np

from ocgnn_scale.kernels.cpu.arrays import ABSENT, ZERO, Array, Rows, empty
from ocgnn_scale.kernels.cpu.compilation import compiled, leaf
from ocgnn_scale.kernels.cpu.entries import AHEAD, MAX, fill_entries, most_entries
from ocgnn_scale.kernels.cpu.gather import gather
from ocgnn_scale.kernels.cpu.intrinsics import WIDTH, fma, larger, load, peek, splat, store, total
from ocgnn_scale.kernels.cpu.masks import drop_row
from ocgnn_scale.kernels.cpu.products import GROUP, NO_WEIGHTS, project
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for

_TILE = 4 * GROUP

_NO_RELU: Any = np.bool_(False)  # a literal False has a type of its own, and would compile a callee twice
_NOTHING = np.empty((0, 0), np.float32)


class Dropout(NamedTuple):
    """`Masks` for the kernel. A stream of -1 means no dropout."""

    nodes: Array
    rate: float = 0.0
    key: int = 0
    input_stream: int = -1
    output_stream: int = -1
    kept: Array = _NOTHING  # with an input stream, [R, F + G] that takes the joined rows after their dropout


def run_tiles(
    rows: Rows,
    x: Array,
    own: Array,
    reduce: int,
    width: int,
    packed: Array = NO_WEIGHTS,
    relu: bool = False,
    center: Array = ABSENT,
    out: Array | None = None,
    dropout: Dropout | None = None,
) -> Array:
    """Compute the rows `[aggregate of x | own row]`, where `own` may have no columns, and project them.

    `packed` comes from `pack_weights`. Without it the joined rows are returned. The result is [R, width], or
    [R, 1] with a centre.
    """
    size, joined = len(rows.own), x.shape[1] + own.shape[1]
    if out is None:
        out = empty(size, 1 if len(center) else width)
    threads = threads_for(size * (joined + 16) * 16)
    scratch = empty(threads, 2, _TILE, -(-max(joined, width) // WIDTH) * WIDTH + 3 * WIDTH // 2)
    dropout = dropout or Dropout(rows.own)
    _run(rows, x, own, reduce, packed, width, relu, center, dropout, scratch, new_counter(), out, threads)
    return out


@compiled
def _run(
    rows: Rows,
    x: Array,
    own: Array,
    reduce: int,
    packed: Array,
    width: int,
    relu: bool,
    center: Array,
    dropout: Dropout,
    scratch: Array,
    counter: Array,
    out: Array,
    threads: int,
) -> None:
    """Take tiles from the shared counter until none is left, so that a hub delays only its own thread."""
    thread = fork(threads)
    if thread < 0:
        return
    tile, z, with_own = scratch[thread, 0], scratch[thread, 1], own.shape[1] > 0
    # Two lists of entries take turns: that of the tile in hand, which starts empty, and that of the next.
    sources, factors, ends = np.empty(0, np.int64), np.empty(0, np.float32), np.empty(_TILE, np.int64)
    next_sources, next_factors, next_ends = sources, factors, np.empty(_TILE, np.int64)
    low = size = ZERO
    while True:
        next_low = claim(counter) * _TILE
        next_size = max(min(len(out) - next_low, _TILE), 0)
        room = most_entries(rows, next_low, next_size)
        if room > len(next_sources):
            next_sources, next_factors = np.empty(2 * room, np.int64), np.empty(2 * room, np.float32)
        listed = fill_entries(
            rows, next_low, next_size, reduce, with_own, next_sources, next_factors, next_ends
        )
        if size:
            for e in range(AHEAD):  # so that prefetching runs on into the next tile
                sources[np.uint64(peek(ends, size - 1) + e)] = peek(next_sources, e)
            gather(x, own, sources, factors, ends, size, reduce == MAX, tile)
            if dropout.input_stream >= 0:
                _drop(tile, size, ZERO, x.shape[1], dropout, dropout.input_stream, low)
                _drop(tile, size, x.shape[1], own.shape[1], dropout, dropout.input_stream + 1, low)
                _finish(tile, size, dropout.kept.shape[1], _NO_RELU, center, dropout.kept, low)
            if packed.shape[1]:
                project(tile, size, packed, z, x, own, next_sources, listed)
            if dropout.output_stream >= 0:
                _drop(z, size, ZERO, width, dropout, dropout.output_stream, low)
            _finish(z if packed.shape[1] else tile, size, width, relu, center, out, low)
        if not next_size:
            return
        low, size = next_low, next_size
        sources, next_sources = next_sources, sources
        factors, next_factors = next_factors, factors
        ends, next_ends = next_ends, ends


@leaf
def _drop(tile: Array, size: int, column: int, width: int, dropout: Dropout, stream: int, low: int) -> None:
    """Apply a stream's masks to `width` columns of the tile."""
    for i in range(size):
        at = i * tile.shape[1] + column
        drop_row(tile, tile, at, width, dropout.rate, dropout.key, stream, dropout.nodes, low + i)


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
