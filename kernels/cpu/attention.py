"""`attend`: GAT's edge softmax and weighted sum, without a value in memory for each edge."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from ocgnn_scale.kernels.cpu.intrinsics import WIDTH, claim, fma, load, peek, splat, total
from ocgnn_scale.kernels.cpu.launch import (
    ZERO,
    Array,
    Rows,
    array,
    compiled,
    empty,
    inner,
    threaded,
    threads_for,
)
from ocgnn_scale.kernels.cpu.spread import RowGradient, add_row, number_sources
from ocgnn_scale.kernels.cpu.tiles import SUM, list_entries, prefetch_row
from ocgnn_scale.kernels.neighbors import Neighbors

_TILE, _AHEAD = 32, 16
_SLOPE = np.float32(0.2)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    result: Tensor = _Attend.apply(x, neighbors, source, target)  # type: ignore[no-untyped-call]
    return result


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
        ctx.rows, ctx.takes_sparse_gradient = Rows.of(Neighbors(*neighbors[:5])), True  # without its factors
        ctx.save_for_backward(x, source, target)
        out = empty(neighbors.num_rows, x.shape[1])
        threads, claims = threads_for(out.size * 16), np.zeros(1, np.int64)
        _forward(ctx.rows, array(x), array(source), array(target), threads, claims, out)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        x, source, target = ctx.saved_tensors
        active, values = RowGradient.of(grad)
        slots = np.zeros(len(x), np.int32)
        sources, _, ends, touched = number_sources(ctx.rows.select(active), SUM, True, slots)
        grad_x = RowGradient(touched, np.zeros((len(touched), x.shape[1]), np.float32))
        grad_source, grad_target = torch.zeros_like(source), torch.zeros_like(target)
        vectors = array(source), array(target), array(grad_source), array(grad_target)
        _backward(sources, ends, slots, array(x), values, grad_x.values, *vectors)
        return grad_x.for_tensor(x), None, grad_source, grad_target


@threaded
def _forward(
    rows: Rows, x: Array, source: Array, target: Array, threads: int, claims: Array, out: Array
) -> None:
    if threads == 1:
        _work(rows, x, source, target, claims, out)
    else:
        for _ in prange(threads):
            _work(rows, x, source, target, claims, out)


@inner
def _work(rows: Rows, x: Array, source: Array, target: Array, claims: Array, out: Array) -> None:
    heads, width = source.shape
    low = claim(claims) * _TILE
    while low < len(out):
        sources, shares, ends = list_entries(rows, low, min(low + _TILE, len(out)), ZERO + SUM, heads > 0)
        begin = fetched = 0
        for i in range(len(ends)):
            end = ends[i]
            while fetched < min(end + _AHEAD, len(sources)):
                prefetch_row(x, max(sources[fetched], ~sources[fetched]))
                fetched += 1
            out[low + i] = 0
            for head in range(heads if end > begin else 0):
                _logits(sources, begin, end, x, source, target, head, shares)
                _softmax(shares, begin, end)
                at = ((low + i) * heads + head) * width
                for e in range(begin, end):
                    add_row(out, at, width, peek(shares, e), x, _offset(sources, e, x, head * width))
            begin = end
        low = claim(claims) * _TILE


@compiled
def _backward(
    sources: Array, ends: Array, slots: Array, x: Array, grad: Array, grad_x: Array,
    source: Array, target: Array, grad_source: Array, grad_target: Array,
) -> None:  # fmt: skip
    """With shares s and g·x[u] written p, the gradient of a logit is s · (p - Σ s p)."""
    heads, width = source.shape
    slopes, shares, products = np.empty((3, len(sources)), np.float32)
    begin = 0
    for i in range(len(ends)):
        end = ends[i]
        for head in range(heads if end > begin else 0):
            column, at = head * width, (i * heads + head) * width
            _logits(sources, begin, end, x, source, target, head, shares)
            for e in range(begin, end):
                slopes[e] = 1 if shares[e] > 0 else _SLOPE
            _softmax(shares, begin, end)
            expected = summed = np.float32(0)
            for e in range(begin, end):
                products[e] = _dot(x, _offset(sources, e, x, column), grad, at, width)
                expected += shares[e] * products[e]
            for e in range(begin, end):
                grad_logit = shares[e] * (products[e] - expected) * slopes[e]
                place = slots[max(sources[e], ~sources[e])] * x.shape[1] + column
                add_row(grad_x, place, width, shares[e], grad, at)
                add_row(grad_x, place, width, grad_logit, source, column)
                add_row(grad_source, column, width, grad_logit, x, _offset(sources, e, x, column))
                summed += grad_logit
            add_row(grad_x, slots[~sources[end - 1]] * x.shape[1] + column, width, summed, target, column)
            add_row(grad_target, column, width, summed, x, _offset(sources, end - 1, x, column))
        begin = end


@inner
def _logits(
    sources: Array, begin: int, end: int, x: Array, source: Array, target: Array, head: int, out: Array
) -> None:
    """One head's logits for one row, whose last entry is the node itself."""
    width = source.shape[1]
    column = head * width
    own = _dot(x, _offset(sources, end - 1, x, column), target, column, width)
    for e in range(begin, end):
        logit = own + _dot(x, _offset(sources, e, x, column), source, column, width)
        out[np.uint64(e)] = max(logit, _SLOPE * logit)


@inner
def _softmax(values: Array, begin: int, end: int) -> None:
    highest, summed = values[begin], 0.0
    for e in range(begin, end):
        highest = max(highest, peek(values, e))
    for e in range(begin, end):
        values[np.uint64(e)] = np.exp(peek(values, e) - highest)
        summed += peek(values, e)
    for e in range(begin, end):
        values[np.uint64(e)] *= np.float32(1 / summed)


@inner
def _offset(sources: Array, e: int, x: Array, column: int) -> Any:
    row = peek(sources, e)
    return max(row, ~row) * x.shape[1] + column


@inner
def _dot(a: Array, a_offset: int, b: Array, b_offset: int, width: int) -> Any:
    products = splat(0)
    for column in range(0, width, WIDTH):
        lanes = width - column
        products = fma(load(a, a_offset + column, lanes), load(b, b_offset + column, lanes), products)
    return total(products)
