"""The backward kernel: scatter-add each row's gradient to the sources that it read.

Gradients are row-sparse throughout. Under a soft boundary about a tenth of the seeds have one, and so
about a tenth of the rows in each layer below them.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import ZERO, Array, Rows, empty
from ocgnn_scale.kernels.cpu.compilation import compiled, compiled_leaf, inline
from ocgnn_scale.kernels.cpu.entries import AHEAD, MAX, list_entries, source_row
from ocgnn_scale.kernels.cpu.intrinsics import (
    WIDTH,
    equal,
    fma,
    load,
    peek,
    splat,
    store,
)


class RowGradient(NamedTuple):
    """The gradient of a matrix, at the rows where it is not zero."""

    rows: Array  # [n] int64, rising
    values: Array  # [n, width] float32

    @classmethod
    def of(cls, grad: Tensor) -> "RowGradient":
        if grad.is_sparse:
            grad = grad.coalesce()
            return cls(grad.indices()[0].numpy(), grad.values().contiguous().numpy())
        values = grad.detach().contiguous().numpy()
        rows = _rows_not_zero(values)
        return cls(rows, values if len(rows) == len(values) else values.take(rows, 0))

    def for_tensor(self, x: Tensor) -> Tensor:
        """Sparse where x came from an op of this back end, which can take that; dense for all others."""
        rows, values = torch.from_numpy(self.rows), torch.from_numpy(self.values)
        if getattr(x.grad_fn, "takes_sparse_gradient", False) and not x.retains_grad:
            return torch.sparse_coo_tensor(
                rows[None], values, x.shape, check_invariants=False, is_coalesced=True
            )
        return values if len(rows) == len(x) else values.new_zeros(x.shape).index_copy_(0, rows, values)


def scatter_add(rows: Rows, x: Array, reduce: int, joined: Array, grad: Array, with_own: bool) -> RowGradient:
    """The gradient of x, given that of the rows `joined`, which are `[aggregate of x | x's own row]`."""
    slots = np.zeros(len(x), np.int32)
    sources, factors, ends, touched = number_sources(rows, reduce, with_own, slots)
    values = empty(len(touched), x.shape[1])
    values.fill(0)
    if reduce == MAX:
        _scatter_maxima(sources, ends, slots, x, joined, grad, values)
    else:
        _scatter_sums(sources, factors, ends, slots, grad, values)
    return RowGradient(touched, values)


def through_relu(grad: Array, out: Array, rows: Array, scale: float) -> Array:
    """`grad · scale` where `out[rows]` is positive, and 0 elsewhere."""
    result = empty(*grad.shape)
    _pass_positive(grad, out, rows, np.float32(scale), result)
    return result


def number_sources(
    rows: Rows, reduce: int, with_own: bool, slots: Array
) -> tuple[Array, Array, Array, Array]:
    """The entries of all rows, and the sources that they touch. `slots` gets their places."""
    sources, factors, ends = _mark(rows, reduce, with_own, slots)
    touched = np.flatnonzero(slots != 0)
    slots[touched] = np.arange(len(touched), dtype=np.int32)
    return sources, factors, ends, touched


@compiled
def _rows_not_zero(values: Array) -> Array:
    rows, found = np.empty(len(values), np.int64), 0
    for i in range(len(values)):
        kept = False
        for j in range(values.shape[1]):
            kept |= values[i, j] != 0
        rows[found] = i
        found += kept
    return rows[:found]


@compiled_leaf
def _pass_positive(grad: Array, out: Array, rows: Array, scale: np.float32, result: Array) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for j in range(grad.shape[1]):
            value = grad[i, j] * scale  # read whether it passes or not, so that nothing branches
            result[i, j] = np.float32(0) if out[row, j] <= 0 else value


@compiled
def _mark(rows: Rows, reduce: int, with_own: bool, slots: Array) -> tuple[Array, Array, Array]:
    sources, factors, ends = list_entries(rows, ZERO, len(rows.own), reduce, with_own)
    for e in range(len(sources) - AHEAD):
        slots[source_row(sources, e)] = 1
    return sources, factors, ends


@compiled_leaf
def _scatter_sums(sources: Array, factors: Array, ends: Array, slots: Array, grad: Array, out: Array) -> None:
    width, begin = out.shape[1], 0
    for i in range(len(ends)):
        for e in range(begin, ends[i]):
            part = i * grad.shape[1] + (width if peek(sources, e) < 0 else 0)
            add_row(out, peek(slots, source_row(sources, e)) * width, width, peek(factors, e), grad, part)
        begin = ends[i]


@compiled
def _scatter_maxima(
    sources: Array, ends: Array, slots: Array, x: Array, maxima: Array, grad: Array, out: Array
) -> None:
    """Sources that tie for a maximum share its gradient evenly."""
    width, begin = out.shape[1], 0
    share = np.empty(WIDTH, np.float32)
    for i in range(len(ends)):
        end, at = ends[i], i * grad.shape[1]
        if end > begin and sources[end - 1] < 0:
            end -= 1
            add_row(out, slots[~sources[end]] * width, width, np.float32(1), grad, at + width)
        for column in range(0, width, WIDTH):
            lanes, ties = width - column, splat(0)
            best = load(maxima, at + column, lanes)
            for e in range(begin, end):
                ties = fma(splat(1), equal(load(x, sources[e] * width + column, lanes), best), ties)
            store(share, 0, WIDTH, ties)
            for lane in range(min(lanes, WIDTH)):
                share[lane] = grad[i, column + lane] / max(share[lane], np.float32(1))
            for e in range(begin, end):
                won = equal(load(x, sources[e] * width + column, lanes), best)
                target = slots[sources[e]] * width + column
                store(out, target, lanes, fma(won, load(share, 0, lanes), load(out, target, lanes)))
        begin = ends[i]


@inline
def add_row(out: Array, target: int, width: int, factor: Any, values: Array, source: int) -> None:
    """out[target : target + width] += factor · values[source : source + width], at flat offsets."""
    for column in range(0, width, WIDTH):
        lanes = width - column
        added = fma(splat(factor), load(values, source + column, lanes), load(out, target + column, lanes))
        store(out, target + column, lanes, added)
