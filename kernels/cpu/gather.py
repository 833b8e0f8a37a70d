"""Aggregating a tile of rows, with the sums in registers.

Each entry prefetches a later one's row as it reads its own. Prefetches that come in a burst get dropped.
"""

from typing import Any

import numpy as np

from ocgnn_scale.kernels.cpu.entries import AHEAD, RUN, source_row
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    fma,
    larger,
    load,
    peek,
    per_line,
    prefetch,
    splat,
    store,
)
from ocgnn_scale.kernels.cpu.launch import (
    ZERO,
    Array,
    inline,
    leaf,
)


@leaf
def gather(
    x: Array, own: Array, sources: Array, factors: Array, ends: Array, maximum: bool, tile: Array
) -> None:
    """Fill the tile with `[aggregate | own row]`. Each call of `_reduce` becomes a loop of its own."""
    width = x.shape[1]
    for column in range(0, width, 4 * WIDTH):
        lanes = min(width - column, 4 * WIDTH)
        if maximum:
            _reduce(x, sources, factors, ends, tile, column, lanes, ZERO + 4, maximum)
        elif lanes == 4 * WIDTH:  # a constant frees the loop of all its tests for a partial vector
            _reduce(x, sources, factors, ends, tile, column, ZERO + 4 * WIDTH, ZERO + 4, maximum)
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
