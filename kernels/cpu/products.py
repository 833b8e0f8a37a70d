"""The two matrix products of a layer, on one block of registers.

A library's GEMM would need the whole aggregate in memory first, and could not prefetch for the next gather.
"""

from typing import Any

import numpy as np
from numba import prange

from ocgnn_scale.kernels.cpu.entries import prefetch_row
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    claim,
    fma,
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
    compiled,
    empty,
    inline,
    leaf,
    threaded,
    threads_for,
)

GROUP = 6
"""Rows multiplied together: their sums take 12 of the 16 registers that AVX2 has."""

_TASK = 24  # the most groups of rows of a transposed product that a thread takes at a time
_BLOCK = 48  # terms added to them in one go, few enough to stay in the first-level cache


@compiled
def pack(upper: Array, lower: Array, packed: Array) -> None:
    """Stack two matrices and cut them into strips a vector wide, each contiguous and padded with zeros."""
    width, depth = lower.shape[1], packed.shape[1]
    for strip in range(len(packed)):
        for k in range(depth):
            source, row = (upper, k) if k < len(upper) else (lower, k - len(upper))
            values = load(source, row * width + strip * WIDTH, width - strip * WIDTH)
            store(packed, (strip * depth + k) * WIDTH, WIDTH, values)


@leaf
def project(tile: Array, size: int, packed: Array, z: Array, x: Array, own: Array, upcoming: Array) -> None:
    """z = tile @ weights, prefetching the rows of the `upcoming` entries at an even pace."""
    strips, depth, stride = packed.shape[0], packed.shape[1], tile.shape[1]
    passed = x.shape[1] + own.shape[1] - depth  # leading columns that have no weights, and are only added
    steps = strips * (len(tile) // GROUP) * depth
    pause, fetched = max(steps // len(upcoming), min(x.shape[1] // per_line(x), 16), 2), 0
    # A miss in the address translation cache would stall the arithmetic. Back to back, such misses overlap.
    for e in range(min(len(upcoming), steps // pause)):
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
                if fetched < len(upcoming):
                    source, fetched = peek(upcoming, fetched), fetched + 1
                    if source >= 0:
                        prefetch_row(x, source)
                    else:
                        prefetch_row(own, ~source)
                for j in range(k, min(k + pause, depth)):
                    weights = load(packed, (strip * depth + j) * WIDTH, WIDTH)
                    sums = _add_term(sums, tile, i * stride + passed + j, stride, weights)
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
    _run(a, b, threads, -(-groups // max(tasks, 1)) * GROUP, np.zeros(1, np.int64), out)
    return out[: a.shape[1], : b.shape[1]]


@threaded
def _run(a: Array, b: Array, threads: int, task: int, claims: Array, out: Array) -> None:
    if threads == 1:
        _work(a, b, task, claims, out)
    else:
        for _ in prange(threads):
            _work(a, b, task, claims, out)


@leaf
def _work(a: Array, b: Array, task: int, claims: Array, out: Array) -> None:
    low, width, stride = claim(claims) * task, b.shape[1], out.shape[1]
    while low < len(out):
        for first in range(0, len(a), _BLOCK):
            for column in range(0, width, WIDTH):
                for i in range(low, min(low + task, len(out)), GROUP):
                    sums = _load_group(out, i * stride + column, stride, ZERO + WIDTH)
                    for k in range(first, min(first + _BLOCK, len(a))):
                        prefetch(a, (k + _BLOCK) * a.shape[1] + i)
                        row = load(b, k * width + column, width - column)
                        sums = _add_term(sums, a, k * a.shape[1] + i, ZERO + 1, row)
                    _store_group(out, i * stride + column, stride, sums)
        low = claim(claims) * task


@inline
def _add_term(sums: Any, a: Array, at: int, stride: int, row: Any) -> Any:
    """sums[i] += a[at + i · stride] · row, for each row i of the group."""
    return (
        fma(splat(peek(a, at)), row, sums[0]),
        fma(splat(peek(a, at + stride)), row, sums[1]),
        fma(splat(peek(a, at + 2 * stride)), row, sums[2]),
        fma(splat(peek(a, at + 3 * stride)), row, sums[3]),
        fma(splat(peek(a, at + 4 * stride)), row, sums[4]),
        fma(splat(peek(a, at + 5 * stride)), row, sums[5]),
    )


@inline
def _load_group(a: Array, at: int, stride: int, lanes: int) -> Any:
    """A vector from each row of a group, or zeros where there are no `lanes`."""
    if lanes <= 0:
        return splat(0), splat(0), splat(0), splat(0), splat(0), splat(0)
    return (
        load(a, at, WIDTH), load(a, at + stride, WIDTH), load(a, at + 2 * stride, WIDTH),
        load(a, at + 3 * stride, WIDTH), load(a, at + 4 * stride, WIDTH), load(a, at + 5 * stride, WIDTH),
    )  # fmt: skip


@inline
def _store_group(a: Array, at: int, stride: int, sums: Any) -> None:
    for i in range(GROUP):
        store(a, at + i * stride, WIDTH, sums[i])
