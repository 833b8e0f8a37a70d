"""The differentiable ops over neighbours.

Rows may be fp32, fp16 or bf16. Sums, weights and results are fp32, under autocast too. Where x is float64,
so is everything else, and the reference computes it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale.kernels import reference
from ocgnn_scale.kernels.autograd import needs_gradient
from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Neighbors, Reduce

_ROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def aggregate(
    x: Tensor,
    neighbors: Neighbors,
    weight: Tensor | None = None,
    *,
    own: Tensor | None = None,
    own_weight: Tensor | None = None,
    reduce: Reduce = "mean",
    relu: bool = False,
    out: Tensor | None = None,
    bf16_product: bool = False,
) -> Tensor:
    """[R, D]: `z = reduce(x over each row's neighbours) @ weight + own[neighbors.own] @ own_weight`.

    Without `weight` the aggregate is not projected, and without `own_weight` there is no own term.
    `own` defaults to `x`. The rows of `x` are read where they lie, so `x` may be a whole feature store.

    Where no gradient is needed, z can be written into `out`, which must share no memory with `x` or `own`.
    `bf16_product` lets a processor with bfloat16 products round both factors of the forward projection.
    """
    operands = checked_operands(x, neighbors, reduce, weight, own, own_weight)
    return run_aggregate(operands, relu, Hints(out, bf16_product))


def aggregate_distance(
    x: Tensor,
    neighbors: Neighbors,
    center: Tensor,
    weight: Tensor | None = None,
    *,
    own: Tensor | None = None,
    own_weight: Tensor | None = None,
    reduce: Reduce = "mean",
) -> Tensor:
    """[R]: `‖z - center‖²`, with z as in `aggregate`. The embedding z never reaches memory.

    The backward pass skips the rows whose gradient is zero: under a soft boundary, most of them.
    """
    return run_distance(checked_operands(x, neighbors, reduce, weight, own, own_weight), center)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    """[R, H·D]: GAT's attention over each row's neighbours and the node itself, for x of shape [·, H·D].

    For head h, `out[i] = Σ_u softmax_u(LeakyReLU_0.2(source[h] · x[u] + target[h] · x[own[i]])) x[u]`.
    `source` and `target` are [H, D]. Attention takes the place of the weights and scales of `neighbors`.
    """
    x = _rows("x", x, neighbors)
    if source.ndim != 2 or source.numel() != x.shape[1]:
        raise ValueError(f"source must be [heads, width] with {x.shape[1]} values, not {list(source.shape)}")
    shape = tuple(source.shape)
    source, target = _parameter("source", source, shape, x), _parameter("target", target, shape, x)
    return _run("attend", x, x, neighbors, source, target)


def run_aggregate(operands: Aggregation, relu: bool, hints: Hints) -> Tensor:
    if hints.out is not None:
        _check_out(hints.out, operands)
    z = _run("aggregate", operands.x, operands, relu, hints)
    return z if hints.out is None or z is hints.out else hints.out.copy_(z)


def run_distance(operands: Aggregation, center: Tensor) -> Tensor:
    last = operands.x if operands.weight is None else operands.weight  # torch 2.7 cannot trace `width`
    center = _parameter("center", center, (last.shape[1],), operands.x)
    return _run("aggregate_distance", operands.x, operands, center)


def _run(op: str, x: Tensor, *arguments: Any) -> Tensor:
    function: Callable[..., Tensor] = getattr(reference, op) if x.dtype == torch.float64 else kernel(op, x)
    if not torch.is_autocast_enabled(x.device.type):
        return function(*arguments)
    with torch.autocast(x.device.type, enabled=False):
        return function(*arguments)


def checked_operands(
    x: Tensor,
    neighbors: Neighbors,
    reduce: Reduce,
    weight: Tensor | None,
    own: Tensor | None,
    own_weight: Tensor | None,
) -> Aggregation:
    if reduce not in ("sum", "mean", "max"):
        raise ValueError(f"reduce must be sum, mean or max, not {reduce!r}")
    factors = neighbors.weight, neighbors.row_scale, neighbors.column_scale, neighbors.loop
    if reduce == "max" and any(factor is not None for factor in factors):
        raise ValueError("a maximum takes no weights, scales or loops")
    own_is_x = own is None or own is x
    x = _rows("x", x, neighbors)
    width = x.shape[1] if weight is None else weight.shape[-1]
    if weight is not None:
        weight = _parameter("weight", weight, (x.shape[1], width), x)
    if own_weight is not None:
        own = x if own is None or own_is_x else _rows("own", own, neighbors)
        if (own.dtype == torch.float64) != (x.dtype == torch.float64):
            raise ValueError(f"own is {own.dtype} and x is {x.dtype}, but both or neither must be float64")
        own_weight = _parameter("own_weight", own_weight, (own.shape[1], width), x)
    elif own is not None:
        raise ValueError("own rows need an own_weight")
    return Aggregation(x, neighbors, reduce, weight, own, own_weight)


def _rows(name: str, rows: Tensor, neighbors: Neighbors) -> Tensor:
    if rows.ndim != 2 or rows.shape[0] != neighbors.num_sources:
        raise ValueError(f"{name} must be [{neighbors.num_sources}, width], not {list(rows.shape)}")
    if rows.dtype not in _ROW_TYPES and rows.dtype != torch.float64:
        raise ValueError(f"{name} must be float32, float16, bfloat16 or float64, not {rows.dtype}")
    if rows.device != neighbors.indices.device:
        raise ValueError(f"{name} is on {rows.device}, but the neighbours are on {neighbors.indices.device}")
    return rows.contiguous()


def _parameter(name: str, value: Tensor, shape: tuple[int, ...], x: Tensor) -> Tensor:
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    if value.dtype != dtype and value.dtype in _ROW_TYPES and torch.is_autocast_enabled(x.device.type):
        value = value.to(dtype)
    if value.shape != shape or value.dtype != dtype or value.device != x.device:
        raise ValueError(
            f"{name} must be {dtype} {list(shape)} on {x.device}, "
            f"not {value.dtype} {list(value.shape)} on {value.device}"
        )
    return value.contiguous()


def _check_out(out: Tensor, operands: Aggregation) -> None:
    if _parameter("out", out, (operands.neighbors.num_rows, operands.width), operands.x) is not out:
        raise ValueError("out must be contiguous, and of the result's type")
    if needs_gradient(out, operands.x, *operands[3:]):
        raise ValueError("out cannot be used where a gradient is needed; call this under torch.no_grad()")
