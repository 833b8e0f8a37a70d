"""The two matrix products of a layer, on one block of registers.

A library's GEMM would need the whole aggregate in memory first, and could not prefetch for the next gather.
"""

from typing import Any

import numpy as np

from ocgnn_scale.kernels.cpu.arrays import ZERO, Array, empty
from ocgnn_scale.kernels.cpu.compilation import compiled_leaf, inline, leaf
from ocgnn_scale.kernels.cpu.entries import prefetch_row
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    holds_pairs,
    load,
    load_all,
    multiply_pairs,
    pair,
    peek,
    per_line,
    prefetch,
    splat,
    store,
)
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for

GROUP = 6
"""Rows multiplied together: their sums take 12 of the 16 registers that AVX2 has."""

_TASK = 24  # the most groups of rows of a transposed product that a thread takes at a time
_BLOCK = 48  # terms added to them in one go, few enough to stay in the first-level cache

NO_WEIGHTS = np.empty((0, 0, WIDTH), np.float32)


def pack_weights(upper: Array, lower: Array, as_pairs: bool = False) -> Array:
    """Stack two matrices of D columns and cut them into strips a vector wide: [strips, depth, WIDTH].

    `upper` projects the aggregate, and `lower` the own row. Where `upper` has no rows, the aggregate is
    added as it is. With `as_pairs` the weights are rounded to bfloat16, and row k shares its lanes with row
    k + depth. The product then takes half as many instructions.
    """
    height = len(upper) + len(lower)
    packed = empty(-(-lower.shape[1] // WIDTH), -(-height // 2) if as_pairs else height, WIDTH)
    _pack(upper, lower, as_pairs, packed)
    return packed.view(np.uint32) if as_pairs else packed


@compiled_leaf
def _pack(upper: Array, lower: Array, as_pairs: bool, packed: Array) -> None:
    depth = packed.shape[1]
    for strip in range(len(packed)):
        for k in range(depth):
            values = _stacked(upper, lower, k, strip * WIDTH)
            if as_pairs:
                values = pair(values, _stacked(upper, lower, k + depth, strip * WIDTH))
            store(packed, (strip * depth + k) * WIDTH, WIDTH, values)


@leaf
def _stacked(upper: Array, lower: Array, k: int, column: int) -> Any:
    """A vector from row k of the two matrices stacked, with zeros past their edges."""
    source, row = (upper, k) if k < len(upper) else (lower, k - len(upper))
    width = source.shape[1]
    return load(source, row * width + column, width - column) if row < len(source) else splat(0)


@leaf
def project(
    tile: Array, size: int, packed: Array, z: Array, x: Array, own: Array, upcoming: Array, listed: int
) -> None:
    """z = tile @ weights, prefetching the rows of the `listed` entries of `upcoming` at an even pace."""
    strips, depth, stride = packed.shape[0], packed.shape[1], tile.shape[1]
    passed = x.shape[1] + own.shape[1] - depth  # leading columns that have no weights, and are only added
    if holds_pairs(packed):
        for i in range(size):
            for column in range(0, depth, WIDTH):
                at = i * stride + column
                second = load(tile, at + depth, max(passed - column, 0))
                store(tile, at, depth - column, pair(load_all(tile, at), second))
        passed = 0
    steps = strips * (len(tile) // GROUP) * depth
    pause, fetched = max(steps // (listed + 1), min(x.shape[1] // per_line(x), 16), 2), 0
    # A miss in the address translation cache would stall the arithmetic. Back to back, such misses overlap.
    for e in range(min(listed, steps // pause)):
        source = peek(upcoming, e)
        if source >= 0:
            prefetch(x, source * x.shape[1])
        else:
            prefetch(own, ~source * own.shape[1])
    for strip in range(strips):
        for i in range(0, size, GROUP):
            at, k = i * stride + strip * WIDTH, 0
            sums = _load_group(tile, at, stride, passed - strip * WIDTH)
            while k < depth:
                if fetched < listed:
                    source, fetched = peek(upcoming, fetched), fetched + 1
                    if source >= 0:
                        prefetch_row(x, source)
                    else:
                        prefetch_row(own, ~source)
                for j in range(k, min(k + pause, depth)):
                    weights = load_all(packed, (strip * depth + j) * WIDTH)
                    sums = _add_term(sums, tile, i * stride + passed + j, stride, packed, weights)
                k += pause
            _store_group(z, at, stride, sums)


def transposed_product(a: Array, b: Array) -> Array:
    """a.T @ b, for a [n, K] from `empty`, whose slack the last group reads, and b [n, D].

    The order of the additions does not depend on the number of threads.
    """
    out = empty(-(-a.shape[1] // GROUP) * GROUP, -(-b.shape[1] // WIDTH) * WIDTH)
    out.fill(0)
    threads, groups = threads_for(a.size * b.shape[1] // 32), len(out) // GROUP
    tasks = -(-groups // (_TASK * threads)) * threads  # as many for one thread as for another
    _run(a, b, -(-groups // max(tasks, 1)) * GROUP, new_counter(), out, threads)
    return out[: a.shape[1], : b.shape[1]]


@compiled_leaf
def _run(a: Array, b: Array, task: int, counter: Array, out: Array, threads: int) -> None:
    if fork(threads) < 0:
        return
    low, width, stride = claim(counter) * task, b.shape[1], out.shape[1]
    while low < len(out):
        for first in range(0, len(a), _BLOCK):
            for column in range(0, width, WIDTH):
                for i in range(low, min(low + task, len(out)), GROUP):
                    sums = _load_group(out, i * stride + column, stride, ZERO + WIDTH)
                    for k in range(first, min(first + _BLOCK, len(a))):
                        prefetch(a, (k + _BLOCK) * a.shape[1] + i)
                        row = load(b, k * width + column, width - column)
                        sums = _add_term(sums, a, k * a.shape[1] + i, ZERO + 1, b, row)
                    _store_group(out, i * stride + column, stride, sums)
        low = claim(counter) * task


@inline
def _add_term(sums: Any, a: Array, at: int, stride: int, b: Array, row: Any) -> Any:
    """sums[i] += a[at + i · stride] · row, for each row i of the group. `row` comes from b."""
    return (
        multiply_pairs(b, splat(peek(a, at)), row, sums[0]),
        multiply_pairs(b, splat(peek(a, at + stride)), row, sums[1]),
        multiply_pairs(b, splat(peek(a, at + 2 * stride)), row, sums[2]),
        multiply_pairs(b, splat(peek(a, at + 3 * stride)), row, sums[3]),
        multiply_pairs(b, splat(peek(a, at + 4 * stride)), row, sums[4]),
        multiply_pairs(b, splat(peek(a, at + 5 * stride)), row, sums[5]),
    )


@inline
def _load_group(a: Array, at: int, stride: int, lanes: int) -> Any:
    """A vector from each row of a group, or zeros where there are no `lanes`."""
    if lanes <= 0:
        return splat(0), splat(0), splat(0), splat(0), splat(0), splat(0)
    return (
        load_all(a, at),
        load_all(a, at + stride),
        load_all(a, at + 2 * stride),
        load_all(a, at + 3 * stride),
        load_all(a, at + 4 * stride),
        load_all(a, at + 5 * stride),
    )


@inline
def _store_group(a: Array, at: int, stride: int, sums: Any) -> None:
    for i in range(GROUP):
        store(a, at + i * stride, WIDTH, sums[i])
