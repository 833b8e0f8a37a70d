"""`aggregate` and `aggregate_distance` under autograd.

The forward pass keeps nothing but its operands. The backward pass aggregates again, for only those rows
that have a gradient, which costs less than writing every aggregate to memory would. The exception is
a layer with dropout on its inputs, which keeps them.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.autograd import backward_pass, needs_gradient
from ocgnn_scale.kernels.cpu.arrays import Array, Rows, array, empty
from ocgnn_scale.kernels.cpu.codegen import MULTIPLIES_BF16
from ocgnn_scale.kernels.cpu.entries import REDUCTIONS, SUM
from ocgnn_scale.kernels.cpu.products import NO_WEIGHTS, pack_weights, transposed_product
from ocgnn_scale.kernels.cpu.scatter import RowGradient, scatter_add, through_relu
from ocgnn_scale.kernels.cpu.tiles import Dropout, run_tiles
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Masks


def aggregate(operands: Aggregation, relu: bool, hints: Hints | None = None) -> Tensor:
    return _apply(operands, None, relu, hints or Hints())


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    return _apply(operands, center, False, Hints())


def _apply(operands: Aggregation, center: Tensor | None, relu: bool, hints: Hints) -> Tensor:
    if not needs_gradient(operands.x, *operands[3:], center):
        return _forward(operands, _Arrays.of(operands), center, relu, hints)[0]
    result: Tensor = _Aggregate.apply(*operands, center, relu, hints)
    return result


class _Arrays(NamedTuple):
    """The leading arguments of `run_tiles`."""

    rows: Rows
    x: Array
    own: Array  # with no columns where there is no own term
    reduce: int

    @classmethod
    def of(cls, operands: Aggregation) -> "_Arrays":
        x = array(operands.x)
        if operands.own is None:
            own = np.empty((0, 0), x.dtype)
        else:
            own = x if operands.own is operands.x else array(operands.own)
        return cls(Rows.of(operands.neighbors), x, own, REDUCTIONS[operands.reduce])


def _forward(
    operands: Aggregation, arrays: _Arrays, center: Tensor | None, relu: bool, hints: Hints
) -> tuple[Tensor, Dropout | None]:
    weight, own_weight, width, packed = operands.weight, operands.own_weight, operands.width, NO_WEIGHTS
    if weight is not None or own_weight is not None:
        upper, lower = (
            np.empty((0, width), np.float32) if part is None else array(part) for part in (weight, own_weight)
        )
        packed = pack_weights(upper, lower, hints.bf16_product and MULTIPLIES_BF16 and weight is not None)
    if center is not None:
        return torch.from_numpy(run_tiles(*arrays, width, packed, center=array(center)).reshape(-1)), None
    dropout = None if hints.masks is None else _dropout_of(hints.masks, arrays)
    z = run_tiles(
        *arrays, width, packed, relu, out=None if hints.out is None else array(hints.out), dropout=dropout
    )
    return torch.from_numpy(z) if hints.out is None else hints.out, dropout


def _dropout_of(masks: Masks, arrays: _Arrays) -> Dropout:
    nodes, rate, key, *streams = masks
    input_stream, output_stream = (-1 if stream is None else stream for stream in streams)
    kept = empty(len(nodes) if input_stream >= 0 else 0, arrays.x.shape[1] + arrays.own.shape[1])
    return Dropout(nodes.contiguous().numpy(), float(rate), int(key), input_stream, output_stream, kept)


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands, (center, relu, hints) = Aggregation(*arguments[:-3]), arguments[-3:]
        ctx.arrays, ctx.relu = _Arrays.of(operands), relu
        ctx.own_is_x, ctx.takes_sparse_gradient = operands.own is operands.x, center is None
        out, ctx.dropout = _forward(operands, ctx.arrays, center, relu, hints)
        ctx.save_for_backward(operands.x, *operands[3:], center, out if relu else None)
        return out

    @staticmethod
    @backward_pass
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, own, own_weight, center, out = ctx.saved_tensors
        needs_x, _, _, needs_weight, needs_own, needs_own_weight, needs_center, *_ = ctx.needs_input_grad
        active, values = RowGradient.of(grad if center is None else grad[:, None])
        rows, x_array, own_array, reduce = ctx.arrays
        width, dropout = x.shape[1], ctx.dropout
        if len(active) < len(rows.own):
            rows = rows.select(active)
        if dropout is None or dropout.input_stream < 0:
            joined = run_tiles(
                rows, x_array, own_array, reduce, width + own_array.shape[1]
            )  # [active, F + G]
        elif len(active) < len(dropout.kept):
            joined = dropout.kept.take(active, 0, empty(len(active), dropout.kept.shape[1]), "clip")
        else:
            joined = dropout.kept

        if ctx.relu:
            scale = 1.0 if dropout is None or dropout.output_stream < 0 else 1 / (1 - dropout.rate)
            values = through_relu(values, array(out), active, scale)
        grad_z = torch.from_numpy(values)
        if center is not None:
            aggregates, own_rows = torch.from_numpy(joined[:, :width]), torch.from_numpy(joined[:, width:])
            z = aggregates if weight is None else aggregates @ weight
            grad_z = 2 * grad_z * ((z if own is None else torch.addmm(z, own_rows, own_weight)) - center)

        grad_x = grad_weight = grad_own = grad_own_weight = None
        if needs_weight or needs_own_weight:
            both = torch.from_numpy(transposed_product(joined, grad_z.contiguous().numpy()))
            grad_weight, grad_own_weight = both[:width] if needs_weight else None, both[width:]
        if needs_x:
            if ctx.own_is_x and weight is not None:
                grad_joined = (grad_z @ torch.cat([weight, own_weight]).T).numpy()
            elif ctx.own_is_x:
                grad_joined = torch.cat([grad_z, grad_z @ own_weight.T], 1).numpy()
            else:
                grad_joined = (grad_z if weight is None else grad_z @ weight.T).contiguous().numpy()
            aggregated = joined if ctx.own_is_x else np.ascontiguousarray(joined[:, :width])
            grad_x = scatter_add(rows, x_array, reduce, aggregated, grad_joined, ctx.own_is_x).for_tensor(x)
        if needs_own and not ctx.own_is_x:
            grad_own = _own_gradient(rows, own_array, (grad_z @ own_weight.T).numpy()).for_tensor(own)
        grad_center = -grad_z.sum(0) if needs_center else None
        grad_own_weight = grad_own_weight if needs_own_weight else None
        return grad_x, None, None, grad_weight, grad_own, grad_own_weight, grad_center, None, None


def _own_gradient(rows: Rows, own: Array, grad: Array) -> RowGradient:
    """Reading a node's own row is a loop of weight 1, with no neighbours."""
    loops = rows._replace(counts=np.zeros_like(rows.counts), loop=np.ones(len(rows.own), np.float32))
    return scatter_add(loops, own, SUM, grad, grad, with_own=False)
