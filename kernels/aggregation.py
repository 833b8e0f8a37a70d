"""The differentiable ops over neighbours. Rows may be fp32, fp16 or bf16; sums and results are fp32."""

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Aggregation, Neighbors, Reduce


def aggregate(
    x: Tensor,
    neighbors: Neighbors,
    weight: Tensor | None = None,
    *,
    own: Tensor | None = None,
    own_weight: Tensor | None = None,
    reduce: Reduce = "mean",
    relu: bool = False,
) -> Tensor:
    """[R, D]: `z = reduce(x over each row's neighbours) @ weight + own[neighbors.own] @ own_weight`.

    Without `weight` the aggregate is not projected, and without `own_weight` there is no own term.
    `own` defaults to `x`. The rows of `x` are read where they lie, so `x` may be a whole feature store.
    """
    z: Tensor = kernel("aggregate", x)(_checked(x, neighbors, reduce, weight, own, own_weight), relu)
    return z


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
    operands = _checked(x, neighbors, reduce, weight, own, own_weight)
    center = _parameter("center", center, (operands.width,), x)
    distances: Tensor = kernel("aggregate_distance", x)(operands, center)
    return distances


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
    z: Tensor = kernel("attend", x)(x, neighbors, source, target)
    return z


def _checked(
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
        own_weight = _parameter("own_weight", own_weight, (own.shape[1], width), x)
    elif own is not None:
        raise ValueError("own rows need an own_weight")
    return Aggregation(x, neighbors, reduce, weight, own, own_weight)


def _rows(name: str, rows: Tensor, neighbors: Neighbors) -> Tensor:
    if rows.ndim != 2 or rows.shape[0] != neighbors.num_sources:
        raise ValueError(f"{name} must be [{neighbors.num_sources}, width], not {list(rows.shape)}")
    if rows.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"{name} must be float32, float16 or bfloat16, not {rows.dtype}")
    if rows.device != neighbors.indices.device:
        raise ValueError(f"{name} is on {rows.device}, but the neighbours are on {neighbors.indices.device}")
    return rows.contiguous()


def _parameter(name: str, value: Tensor, shape: tuple[int, ...], x: Tensor) -> Tensor:
    if value.shape != shape or value.dtype != torch.float32 or value.device != x.device:
        raise ValueError(
            f"{name} must be float32 {list(shape)} on {x.device}, "
            f"not {value.dtype} {list(value.shape)} on {value.device}"
        )
    return value.contiguous()
