"""The random ops, and relabelling.

They keep no generator state. Draw j for a node is a hash (SplitMix64) of (key, stream, node, j), so it is
the same on every back end, with any number of threads, and on whichever rank meets the node.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale.kernels.autograd import needs_gradient
from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Neighbors, check_range, take


def random_key(seed: int, step: int) -> int:
    """A key for the random ops: distinct for each 32-bit seed and step, and within int64."""
    return ((seed % 2**32) - 2**31) * 2**32 + step % 2**32


def sample_neighbors(
    neighbors: Neighbors, nodes: Tensor, fanout: int, key: int | Tensor, stream: int = 0
) -> Neighbors:
    """For each of `nodes`, up to `fanout` distinct entries of its row, chosen uniformly (Floyd's method).

    `neighbors` holds a whole graph, with node v in row v. A fan-out of -1 takes every entry, and node -1
    is padding. Weights and scales are carried over, so a sampled mean estimates the full one without bias.
    A key held in an int64 tensor can change between replays of a CUDA graph.
    """
    nodes = checked_nodes(neighbors, nodes, fanout)
    if fanout == -1:
        return neighbors.select(nodes)
    sample = kernel("sample_neighbors", nodes)
    count, table, weight = sample(neighbors, nodes, fanout, key_tensor(key, nodes), stream)
    return Neighbors(
        table_starts(count, fanout),
        count,
        table,
        nodes,
        neighbors.num_sources,
        fanout,
        weight,
        column_scale=neighbors.column_scale,
        **neighbors.row_factors(nodes),
    )


def checked_nodes(neighbors: Neighbors, nodes: Tensor, fanout: int) -> Tensor:
    """The nodes to sample for, as a back end takes them."""
    if nodes.ndim != 1 or nodes.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"nodes must be a vector of integers, not {nodes.dtype} {list(nodes.shape)}")
    if nodes.device != neighbors.indices.device:
        raise ValueError(f"nodes are on {nodes.device}, but the graph is on {neighbors.indices.device}")
    if fanout < -1:
        raise ValueError(f"fanout must be -1 or more, not {fanout}")
    if nodes.is_cpu:
        check_range("nodes", nodes, -1, neighbors.num_rows)
    else:  # an error would need a wait for the device, so a node that does not exist becomes padding
        nodes = torch.where((nodes >= 0) & (nodes < neighbors.num_rows), nodes, -1)
    return nodes.to(neighbors.indices.dtype).contiguous()


def table_starts(count: Tensor, fanout: int) -> Tensor:
    """Where each row of a sampled table begins."""
    return torch.arange(0, count.shape[0] * fanout, fanout, device=count.device) if fanout else count.long()


def relabel(neighbors: Neighbors, slots: Tensor | None = None) -> tuple[Tensor, Neighbors]:
    """The sources that these rows need, and the same rows pointing into that list.

    The list begins with `neighbors.own`. Each further source follows once, in an order that is the back
    end's own, and there may be -1 for padding. `slots` is a work table of int32 [num_sources], all -1 and
    left so; pass one to spare making it on each call.
    """
    device = neighbors.own.device
    if slots is None:
        slots = torch.full((neighbors.num_sources,), -1, dtype=torch.int32, device=device)
    if slots.shape != (neighbors.num_sources,) or slots.dtype != torch.int32 or slots.device != device:
        raise ValueError(f"slots must be int32 [{neighbors.num_sources}] on {device}")
    neighbors = compacted(neighbors)
    sources, own, indices = kernel("relabel", slots)(neighbors.own, neighbors.indices, slots)
    scale = None if neighbors.column_scale is None else take(neighbors.column_scale, sources)
    return sources, neighbors._replace(indices=indices, own=own, num_sources=len(sources), column_scale=scale)


def compacted(neighbors: Neighbors) -> Neighbors:
    """Whole rows, copied out of the graph's own array. A sampled table is returned as it is."""
    if neighbors.fanout is not None:
        return neighbors
    _, places = neighbors.entries()
    return neighbors._replace(
        start=neighbors.count.cumsum(0) - neighbors.count,
        indices=neighbors.indices[places],
        weight=None if neighbors.weight is None else neighbors.weight[places],
    )


def dropout(x: Tensor, nodes: Tensor, rate: float, key: int | Tensor, stream: int = 0) -> Tensor:
    """Zero a share `rate` of x [R, F] and scale up the rest. Row i takes the mask of `nodes[i]`."""
    if x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled(x.device.type):
        x = x.float()
    if x.ndim != 2 or x.dtype != torch.float32:
        raise ValueError(f"x must be float32 [{len(nodes)}, width], not {x.dtype} {list(x.shape)}")
    check_masks(x.shape[0], nodes, rate, x.device)
    if rate == 0:
        return x
    arguments = nodes.contiguous(), rate, key_tensor(key, x), stream
    drop: Callable[..., Tensor] = kernel("dropout", x)
    if not needs_gradient(x):
        return drop(x.contiguous(), *arguments)
    result: Tensor = _Dropout.apply(x, drop, arguments)
    return result


def check_masks(rows: int, nodes: Tensor, rate: float, device: torch.device) -> None:
    if nodes.shape != (rows,) or nodes.device != device:
        raise ValueError(f"nodes must be [{rows}] on {device}, not {list(nodes.shape)} on {nodes.device}")
    if not 0 <= rate < 1:
        raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")


class _Dropout(torch.autograd.Function):
    """The mask is drawn again in the backward pass, which is cheaper than keeping it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, drop: Any, arguments: tuple[Any, ...]) -> Any:
        ctx.drop, ctx.arguments = drop, arguments
        return drop(x.contiguous(), *arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.drop(grad.contiguous(), *ctx.arguments), None, None


def key_tensor(key: int | Tensor, like: Tensor) -> Tensor:
    return torch.as_tensor(key, dtype=torch.int64, device=like.device).view(1)
