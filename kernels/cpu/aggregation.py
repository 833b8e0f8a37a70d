"""`aggregate` and `aggregate_distance` under autograd.

The forward pass keeps nothing but its operands. The backward pass aggregates again, for only those rows
that have a gradient, which costs less than writing every aggregate to memory would.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ocgnn_scale.kernels.cpu.entries import REDUCTIONS, SUM
from ocgnn_scale.kernels.cpu.launch import ABSENT, Array, Rows, array
from ocgnn_scale.kernels.cpu.products import transposed_product
from ocgnn_scale.kernels.cpu.spread import RowGradient, spread
from ocgnn_scale.kernels.cpu.tiles import run_tiles
from ocgnn_scale.kernels.neighbors import Aggregation, Neighbors, Reduce


def aggregate(operands: Aggregation, relu: bool) -> Tensor:
    result: Tensor = _Aggregate.apply(*operands, None, relu)  # type: ignore[no-untyped-call]
    return result


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    result: Tensor = _Aggregate.apply(*operands, center, False)  # type: ignore[no-untyped-call]
    return result


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, neighbors: Neighbors, reduce: Reduce, weight: Tensor | None, own: Tensor | None,
        own_weight: Tensor | None, center: Tensor | None, relu: bool,
    ) -> Tensor:  # fmt: skip
        width = (x if weight is None else weight).shape[1]
        none = np.empty((0, width), np.float32)
        ctx.rows, ctx.reduce, ctx.relu = Rows.of(neighbors), REDUCTIONS[reduce], relu
        ctx.x, ctx.own = array(x), array(x[:, :0] if own is None else own)
        ctx.weights = (
            none if weight is None else array(weight),
            none if own_weight is None else array(own_weight),
        )
        ctx.own_is_x, ctx.takes_sparse_gradient = own is x, center is None
        middle = ABSENT if center is None else array(center)
        result = run_tiles(ctx.rows, ctx.x, ctx.own, ctx.reduce, ctx.weights, relu, middle)
        out = torch.from_numpy(result if center is None else result[:, 0])
        ctx.save_for_backward(x, weight, own, own_weight, center, out if relu else None)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, own, own_weight, center, out = ctx.saved_tensors
        needs_x, _, _, needs_weight, needs_own, needs_own_weight, needs_center, _ = ctx.needs_input_grad
        active, values = RowGradient.of(grad if center is None else grad[:, None])
        rows, width = ctx.rows.select(active), x.shape[1]
        joined = torch.from_numpy(run_tiles(rows, ctx.x, ctx.own, ctx.reduce))  # [active, F + G]

        grad_z = torch.from_numpy(values)
        if center is not None:
            z = joined[:, :width] if weight is None else joined[:, :width] @ weight
            grad_z = (
                2 * grad_z * ((z if own is None else torch.addmm(z, joined[:, width:], own_weight)) - center)
            )
        elif ctx.relu:
            out = out if len(active) == len(out) else out.index_select(0, torch.from_numpy(active))
            grad_z = torch.ops.aten.threshold_backward(grad_z, out, 0)

        grad_x = grad_weight = grad_own = grad_own_weight = None
        if needs_weight or needs_own_weight:
            both = torch.from_numpy(transposed_product(joined.numpy(), grad_z.contiguous().numpy()))
            grad_weight, grad_own_weight = both[:width] if needs_weight else None, both[width:]
        if needs_x:
            parts = [grad_z if weight is None else grad_z @ weight.T]
            if ctx.own_is_x:
                parts.append(grad_z @ own_weight.T)
            aggregated = joined.numpy() if ctx.own_is_x else np.ascontiguousarray(joined.numpy()[:, :width])
            grad_joined = torch.cat(parts, 1).numpy()
            grad_x = spread(rows, ctx.x, ctx.reduce, aggregated, grad_joined, ctx.own_is_x).for_tensor(x)
        if needs_own and not ctx.own_is_x:
            grad_own = _own_gradient(rows, ctx.own, (grad_z @ own_weight.T).numpy()).for_tensor(own)
        grad_center = -grad_z.sum(0) if needs_center else None
        grad_own_weight = grad_own_weight if needs_own_weight else None
        return grad_x, None, None, grad_weight, grad_own, grad_own_weight, grad_center, None


def _own_gradient(rows: Rows, own: Array, grad: Array) -> RowGradient:
    """Reading a node's own row is a loop of weight 1, with no neighbours."""
    loops = rows._replace(counts=np.zeros_like(rows.counts), loop=np.ones(len(rows.own), np.float32))
    return spread(loops, own, SUM, grad, grad, with_own=False)
