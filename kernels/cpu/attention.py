"""`attend`: GAT's edge softmax and weighted sum, without a value in memory for each edge."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.autograd import backward_pass
from ocgnn_scale.kernels.cpu.arrays import ZERO, Array, Rows, array, empty
from ocgnn_scale.kernels.cpu.compilation import compiled, inline, leaf
from ocgnn_scale.kernels.cpu.entries import AHEAD, RUN, SUM, list_entries, source_row
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    fma,
    load,
    peek,
    per_line,
    prefetch,
    splat,
    store,
    total,
)
from ocgnn_scale.kernels.cpu.scatter import RowGradient, add_row, number_sources
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for
from ocgnn_scale.kernels.neighbors import Neighbors

_TILE = 128
_SLOPE = np.float32(0.2)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    result: Tensor = _Attend.apply(x, neighbors, source, target)
    return result


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
        ctx.rows, ctx.takes_sparse_gradient = Rows.of(Neighbors(*neighbors[:5])), True  # without its factors
        ctx.save_for_backward(x, source, target)
        out = empty(neighbors.num_rows, x.shape[1])
        threads = threads_for(out.size * 16)
        _forward(ctx.rows, array(x), array(source), array(target), new_counter(), out, threads)
        return torch.from_numpy(out)

    @staticmethod
    @backward_pass
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        x, source, target = ctx.saved_tensors
        active, values = RowGradient.of(grad)
        slots = np.zeros(len(x), np.int32)
        sources, _, ends, touched = number_sources(ctx.rows.select(active), SUM, True, slots)
        grad_x = RowGradient(touched, empty(len(touched), x.shape[1]))
        grad_x.values.fill(0)
        grad_source, grad_target = torch.zeros_like(source), torch.zeros_like(target)
        vectors = array(source), array(target), array(grad_source), array(grad_target)
        threads = min(threads_for(len(sources) * x.shape[1]), len(source))
        _backward(sources, ends, slots, array(x), values, grad_x.values, *vectors, new_counter(), threads)
        return grad_x.for_tensor(x), None, grad_source, grad_target


@compiled
def _forward(
    rows: Rows, x: Array, source: Array, target: Array, counter: Array, out: Array, threads: int
) -> None:
    if fork(threads) < 0:
        return
    low = claim(counter) * _TILE
    while low < len(out):
        sources, shares, ends = list_entries(rows, low, min(len(out) - low, _TILE), ZERO + SUM, low >= 0)
        for head in range(len(source)):
            _logits(sources, ends, x, source, target, head, shares)
            _softmax(shares, ends)
            _weighted_sums(sources, shares, ends, x, head * source.shape[1], source.shape[1], out, low)
        low = claim(counter) * _TILE


@compiled
def _backward(
    sources: Array,
    ends: Array,
    slots: Array,
    x: Array,
    grad: Array,
    grad_x: Array,
    source: Array,
    target: Array,
    grad_source: Array,
    grad_target: Array,
    counter: Array,
    threads: int,
) -> None:
    """With shares s and g·x[u] written p, the gradient of a logit is s · (p - Σ s p).

    The heads write to different columns, so a thread takes one at a time. It goes through the rows a tile at
    a time, so that the sources which the logits read are still in cache for the gradients.
    """
    if fork(threads) < 0:
        return
    (heads, width), size = source.shape, len(sources)
    shares, logits, products = (
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    # The sums for the two vectors, apart from those of other threads, with whom they would share cache lines
    sums, tile_ends = np.empty(2 * width, np.float32), np.empty(_TILE, np.int64)
    head = claim(counter)
    while head < heads:
        column, first = head * width, 0
        sums[:] = 0
        for low in range(0, len(ends), _TILE):
            rows, entries, begin = min(len(ends) - low, _TILE), sources[first:], 0
            for i in range(rows):
                tile_ends[i] = ends[low + i] - first
            _logits(entries, tile_ends[:rows], x, source, target, head, logits)
            for e in range(tile_ends[rows - 1]):
                shares[e] = peek(logits, e)
            _softmax(shares, tile_ends[:rows])
            for i in range(rows):
                end, at = tile_ends[i], ((low + i) * heads + head) * width
                expected = whole = summed = (
                    0.0  # in float64, since the gradients of a row's logits nearly cancel
                )
                for e in range(begin, end):
                    prefetch(grad_x, peek(slots, source_row(entries, e + AHEAD // 2)) * x.shape[1] + column)
                    products[e] = _dot(x, source_row(entries, e) * x.shape[1] + column, grad, at, width)
                    expected, whole = expected + np.float64(shares[e]) * products[e], whole + shares[e]
                expected /= whole
                for e in range(begin, end):
                    grad_logit = shares[e] * (products[e] - expected) * (1 if logits[e] > 0 else _SLOPE)
                    row = source_row(entries, e)
                    value, place = row * x.shape[1] + column, slots[row] * x.shape[1] + column
                    add_row(grad_x, place, width, shares[e], grad, at)
                    add_row(grad_x, place, width, grad_logit, source, column)
                    add_row(sums, ZERO, width, grad_logit, x, value)
                    summed += grad_logit
                    if e == end - 1:  # the node itself is also the target of every entry
                        add_row(grad_x, place, width, summed, target, column)
                        add_row(sums, width, width, summed, x, value)
                begin = end
            first += begin
        for j in range(width):
            grad_source[head, j], grad_target[head, j] = sums[j], sums[width + j]
        head = claim(counter)


@leaf
def _logits(
    sources: Array, ends: Array, x: Array, source: Array, target: Array, head: int, out: Array
) -> None:
    """One head's logit for every entry. A row's last entry is the node itself."""
    width, begin = source.shape[1], 0
    column = head * width
    for i in range(len(ends)):
        end = peek(ends, i)
        if end > begin:
            own = _dot(x, source_row(sources, end - 1) * x.shape[1] + column, target, column, width)
            for e in range(begin, end):
                upcoming = source_row(sources, e + AHEAD // 2) * x.shape[1] + column
                for line in range(0, width, per_line(x)):
                    prefetch(x, upcoming + line)
                logit = own + _dot(x, source_row(sources, e) * x.shape[1] + column, source, column, width)
                out[np.uint64(e)] = max(logit, _SLOPE * logit)
        begin = end


@leaf
def _softmax(values: Array, ends: Array) -> None:
    """In place, within each row. The exponentials of all rows are one loop, which vectorises."""
    begin = 0
    for i in range(len(ends)):
        highest = np.float32(-np.inf)
        for e in range(begin, peek(ends, i)):
            highest = max(highest, peek(values, e))
        for e in range(begin, peek(ends, i)):
            values[np.uint64(e)] -= highest
        begin = peek(ends, i)
    for e in range(begin):
        values[e] = _exp(values[e])
    begin = 0
    for i in range(len(ends)):
        summed = 0.0
        for e in range(begin, peek(ends, i)):
            summed += peek(values, e)
        for e in range(begin, peek(ends, i)):
            values[np.uint64(e)] *= np.float32(1 / summed)
        begin = peek(ends, i)


@inline
def _exp(value: np.float32) -> Any:
    """exp(v) for v ≤ 0, as 2ⁿ times a Taylor series of the remainder. The library's exp is a call a value."""
    exponent = max(value * np.float32(1 / math.log(2)), np.float32(-126))
    whole = np.floor(exponent + np.float32(0.5))
    remainder, series = (exponent - whole) * np.float32(math.log(2)), np.float32(1)
    for term in range(7, 0, -1):
        series = np.float32(1) + series * remainder * np.float32(1 / term)
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@leaf
def _weighted_sums(
    sources: Array, shares: Array, ends: Array, x: Array, first: int, width: int, out: Array, low: int
) -> None:
    """Fill `width` columns of a tile of `out`, from column `first`."""
    for column in range(first, first + width, WIDTH):
        lanes, begin = first + width - column, 0
        for i in range(len(ends)):
            whole = splat(0)
            for run in range(begin, peek(ends, i), RUN):
                part = splat(0)
                for e in range(run, min(run + RUN, peek(ends, i))):
                    values = load(x, source_row(sources, e) * x.shape[1] + column, lanes)
                    part = fma(splat(peek(shares, e)), values, part)
                whole = fma(splat(1), part, whole)
            store(out, (low + i) * x.shape[1] + column, lanes, whole)
            begin = peek(ends, i)


@inline
def _dot(a: Array, a_offset: int, b: Array, b_offset: int, width: int) -> Any:
    products = splat(0)
    for column in range(0, width, WIDTH):
        lanes = width - column
        products = fma(load(a, a_offset + column, lanes), load(b, b_offset + column, lanes), products)
    return total(products)
