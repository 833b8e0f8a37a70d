"""`aggregate`: Triton gathers `[aggregate | own row]`, and cuBLAS projects both in one product."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels.autograd import backward_pass
from ocgnn_scale.kernels.gpu.gather import gather, scatter_add
from ocgnn_scale.kernels.neighbors import Aggregation, Hints

Gradients = tuple[Tensor | None, ...]
"""One for each field of an `Aggregation`."""


class Wanted(NamedTuple):
    """Which gradients autograd asks for. Where `own` is x, its gradient goes into that of x."""

    x: bool
    weight: bool
    own: bool
    own_weight: bool
    own_is_x: bool

    @classmethod
    def of(cls, ctx: Any, operands: Aggregation) -> "Wanted":
        x, _, _, weight, own, own_weight, *_ = ctx.needs_input_grad
        return cls(x, weight, own, own_weight, operands.own is operands.x)


def aggregate(operands: Aggregation, relu: bool, hints: Hints | None = None) -> Tensor:
    result: Tensor = _Aggregate.apply(*operands, relu)
    return result


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands, relu = Aggregation(*arguments[:-1]), arguments[-1]
        x, neighbors, reduce, weight, own, own_weight = operands
        joined = new_joined(operands)
        gather(x, neighbors, reduce, joined[:, : x.shape[1]])
        if own is not None:
            gather(own, neighbors.itself(), "sum", joined[:, x.shape[1] :])

        if weight is not None:
            z = joined @ (weight if own_weight is None else torch.cat([weight, own_weight]))
        elif own_weight is not None:
            z = torch.addmm(joined[:, : x.shape[1]], joined[:, x.shape[1] :], own_weight)
        else:
            z = joined
        if relu:
            z = z.relu() if z is joined else z.relu_()
        save(ctx, operands, joined, z if relu else None)
        return z

    @staticmethod
    @backward_pass
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        operands, joined, z = restore(ctx)
        if z is not None:
            grad = torch.ops.aten.threshold_backward(grad, z, 0)
        return *gradients(operands, ctx.wanted, joined, grad), None


def save(ctx: Any, operands: Aggregation, *more: Tensor | None) -> None:
    """Keep the operands for the backward pass, where autograd can see whether they change in between."""
    x, ctx.neighbors, ctx.reduce, weight, own, own_weight = operands
    ctx.wanted = Wanted.of(ctx, operands)
    ctx.save_for_backward(x, weight, own, own_weight, *more)


def restore(ctx: Any) -> tuple[Any, ...]:
    x, weight, own, own_weight, *more = ctx.saved_tensors
    return Aggregation(x, ctx.neighbors, ctx.reduce, weight, own, own_weight), *more


def new_joined(operands: Aggregation) -> Tensor:
    """Room for fp32 [R, F + G]: each row's aggregate, and then its own row."""
    width = operands.x.shape[1] + (0 if operands.own is None else operands.own.shape[1])
    return operands.x.new_empty((operands.neighbors.num_rows, width), dtype=torch.float32)


def new_sums(operands: Aggregation, wanted: Wanted) -> tuple[Tensor | None, Tensor | None]:
    """fp32 zeros in which to add up the gradients of x and of `own`, where they are wanted."""
    of_x = torch.zeros_like(operands.x, dtype=torch.float32) if wanted.x else None
    if wanted.own_is_x:
        return of_x, of_x
    own = operands.own
    return of_x, torch.zeros_like(own, dtype=torch.float32) if wanted.own and own is not None else None


def gradients(operands: Aggregation, wanted: Wanted, joined: Tensor, grad: Tensor) -> Gradients:
    """From `grad` [R, D], the gradient of z."""
    x, neighbors, reduce, weight, own, own_weight = operands
    of_x, of_own = new_sums(operands, wanted)
    if of_x is not None:
        scatter_add(
            grad if weight is None else grad @ weight.T, x, neighbors, reduce, joined[:, : x.shape[1]], of_x
        )
    if of_own is not None and own is not None and own_weight is not None:
        scatter_add(grad @ own_weight.T, own, neighbors.itself(), "sum", joined[:, x.shape[1] :], of_own)
    return with_weights(operands, wanted, joined, grad, of_x, of_own)


def with_weights(
    operands: Aggregation,
    wanted: Wanted,
    joined: Tensor,
    grad: Tensor,
    of_x: Tensor | None,
    of_own: Tensor | None,
) -> Gradients:
    """The finished sums, and the gradients of the two weights. Autograd rounds each to its input's type."""
    of_weight = of_own_weight = None
    if wanted.weight or wanted.own_weight:
        both, width = joined.T @ grad, operands.x.shape[1]
        of_weight, of_own_weight = (
            both[:width] if wanted.weight else None,
            both[width:] if wanted.own_weight else None,
        )
    return of_x, None, None, of_weight, None if wanted.own_is_x else of_own, of_own_weight
