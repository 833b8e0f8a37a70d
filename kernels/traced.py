"""The ops as `torch.compile` sees them, with `reference.py`'s signatures. It cannot trace into a kernel.

Those whose shapes follow from their arguments are custom operators, so they stay inside the compiled graph.
The others break the graph, and run as they are. Only a traced call imports this module.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Neighbors


def aggregate(operands: Aggregation, relu: bool, hints: Hints | None = None) -> Tensor:
    return _call("aggregate", operands.neighbors, [*_values(operands), None], operands.reduce, relu)


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    return _call("aggregate_distance", operands.neighbors, [*_values(operands), center], operands.reduce)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    return _call("attend", neighbors, [x, source, target])


def _values(operands: Aggregation) -> list[Tensor | None]:
    """Where `own` is x it is left out, so that the back end can again treat the two as one."""
    x, _, _, weight, own, own_weight = operands
    return [x, weight, None if own is x else own, own_weight]


def _call(
    op: str, neighbors: Neighbors, values: list[Tensor | None], reduce: str = "", relu: bool = False
) -> Tensor:
    """An operator's schema has no tuples, so the tensors go in one list, and a mask says which are absent."""
    start, count, indices, own, _, _, *factors = neighbors  # torch 2.7 cannot trace a named tuple's slice
    parts = [start, count, indices, own, *factors, *values]
    present = [part is not None for part in parts]
    tensors = [part for part in parts if part is not None]
    result: Tensor = _layer(tensors, present, op, neighbors.fanout, reduce, relu)
    return result


_STRUCTURE = 8  # the leading places of that list, which hold the tensors of `Neighbors`


def _unpack(tensors: list[Tensor], present: list[bool]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if is_present else None for is_present in present]


def _run(parts: list[Any], op: str, fanout: int | None, reduce: Any, relu: bool) -> Tensor:
    x, *values = parts[_STRUCTURE:]
    neighbors = Neighbors._make([*parts[:4], len(x), fanout, *parts[4:_STRUCTURE]])
    if op == "attend":
        arguments: tuple[Any, ...] = x, neighbors, *values
    else:
        weight, own, own_weight, center = values
        own = x if own is None and own_weight is not None else own
        arguments = (
            Aggregation(x, neighbors, reduce, weight, own, own_weight),
            relu if center is None else center,
        )
    with torch.autocast(x.device.type, enabled=False):
        result: Tensor = kernel(op, x)(*arguments)
    return result


@torch.library.custom_op("ocgnn_scale::layer", mutates_args=())
def _layer(
    tensors: list[Tensor], present: list[bool], op: str, fanout: int | None, reduce: str, relu: bool
) -> Tensor:
    return _run(_unpack(tensors, present), op, fanout, reduce, relu).contiguous()


@_layer.register_fake
def _layer_shape(tensors: list[Tensor], present: list[bool], op: str, *_: Any) -> Tensor:
    parts = _unpack(tensors, present)
    rows, (x, weight) = parts[0].shape[0], parts[_STRUCTURE : _STRUCTURE + 2]
    width = (x if op == "attend" or weight is None else weight).shape[1]
    shape = (rows,) if op == "aggregate_distance" else (rows, width)
    result: Tensor = x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))
    return result


@torch.library.custom_op("ocgnn_scale::layer_backward", mutates_args=())
def _layer_backward(
    grad: Tensor,
    wanted: list[int],
    tensors: list[Tensor],
    present: list[bool],
    op: str,
    fanout: int | None,
    reduce: str,
    relu: bool,
) -> list[Tensor]:
    """The gradients of the `wanted` tensors. The forward pass runs again, under the back end's autograd."""
    with torch.inference_mode(False), torch.enable_grad():  # the first turns autograd on inside an operator
        leaves = [tensor.detach().requires_grad_(place in wanted) for place, tensor in enumerate(tensors)]
        result = _run(_unpack(leaves, present), op, fanout, reduce, relu)
        gradients = torch.autograd.grad(result, [leaves[place] for place in wanted], grad)
    return [gradient.clone(memory_format=torch.contiguous_format) for gradient in gradients]


@_layer_backward.register_fake
def _gradient_shapes(grad: Tensor, wanted: list[int], tensors: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensors[place].new_empty(tensors[place].shape) for place in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tensors, *ctx.options = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    tensors = list(ctx.saved_tensors)
    wanted = [place for place, needed in enumerate(ctx.needs_input_grad[0]) if needed]
    found = dict(zip(wanted, _layer_backward(grad, wanted, tensors, *ctx.options), strict=True))
    return [found.get(place) for place in range(len(tensors))], *(None for _ in ctx.options)


_layer.register_autograd(_backward, setup_context=_save)


@torch.library.custom_op("ocgnn_scale::dropout", mutates_args=())
def dropout(x: Tensor, nodes: Tensor, rate: float, key: Tensor, stream: int) -> Tensor:
    result: Tensor = kernel("dropout", x)(x, nodes, rate, key, stream)
    return result


@torch.library.custom_op("ocgnn_scale::histogram", mutates_args=())
def histogram(values: Tensor, buckets: int) -> Tensor:
    result: Tensor = kernel("histogram", values)(values, buckets)
    return result


@torch.library.custom_op("ocgnn_scale::running_quantile", mutates_args=("counts",))
def running_quantile(counts: Tensor, added: Tensor, q: float, horizon: float) -> Tensor:
    result: Tensor = kernel("running_quantile", counts)(counts, added, q, horizon)
    return result


dropout.register_fake(lambda x, *_: torch.empty_like(x))
histogram.register_fake(lambda values, buckets: values.new_empty(buckets, dtype=torch.int64))
running_quantile.register_fake(lambda counts, *_: counts.new_empty((), dtype=torch.float32))


def _untraced(op: str, place: int) -> Callable[..., Any]:
    """`place` is that of an argument that is a tensor."""
    function: Callable[..., Any] = torch.compiler.disable(lambda *given: kernel(op, given[place])(*given))
    return function


sample_neighbors = _untraced("sample_neighbors", 1)
sample_before = _untraced("sample_before", 1)
number_new = _untraced("number_new", 1)
relabel = _untraced("relabel", 2)
shared_neighbors = _untraced("shared_neighbors", 2)
average_trees = _untraced("average_trees", 0)
