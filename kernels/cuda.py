"""The CUDA C++ back end: the fused `aggregate_distance` of `csrc/`. Its other ops are Triton's."""

import ctypes
from functools import cache

import torch
from torch import Tensor

from ocgnn_scale.kernels import library
from ocgnn_scale.kernels.backends import BackendError
from ocgnn_scale.kernels.gpu import distance
from ocgnn_scale.kernels.gpu.aggregation import Gradients, Wanted, new_joined, new_sums, with_weights
from ocgnn_scale.kernels.gpu.launch import arrays
from ocgnn_scale.kernels.gpu.pieces import is_short
from ocgnn_scale.kernels.neighbors import Aggregation

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_REDUCTIONS = ("sum", "mean", "max")


class _Problem(ctypes.Structure):
    """`Problem` of csrc/problem.cuh, which says what each field holds."""

    _fields_ = (
        *(
            (name, ctypes.c_void_p)
            for name in (
                "x",
                "start",
                "count",
                "indices",
                "own",
                "weight",
                "row_scale",
                "column_scale",
                "loop",
                "projection",
                "own_x",
                "own_projection",
                "center",
                "out",
                "grad",
                "projection_t",
                "own_projection_t",
                "joined",
                "of_x",
                "of_own",
            )
        ),
        ("rows", ctypes.c_int64),
        *(
            (name, ctypes.c_int32)
            for name in (
                "F",
                "G",
                "D",
                "projected",
                "x_type",
                "own_type",
                "wide_indices",
                "wide_own",
                "reduce",
            )
        ),
    )


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    if sum(_widths(operands)) > loaded().ocgnn_most_values():  # too wide for a warp's shared memory
        return distance.aggregate_distance(operands, center)
    if not distance.compiles_for(center) and not is_short(operands.neighbors):  # see `_backward`
        return distance.aggregate_distance(operands, center)
    result: Tensor = distance.Distance.apply(*operands, center, distance.Passes(_forward, _backward))
    return result


@cache
def loaded() -> ctypes.CDLL:
    path = library.path()
    try:
        module = ctypes.CDLL(str(path))
    except OSError as error:
        raise BackendError(f"the CUDA library does not load: {error}") from None
    if module.ocgnn_problem_bytes() != ctypes.sizeof(_Problem):
        raise BackendError(f"{path} was built from other sources; install again")
    module.ocgnn_aggregate_distance.argtypes = ctypes.POINTER(_Problem), ctypes.c_int, ctypes.c_void_p
    module.ocgnn_aggregate_distance.restype = ctypes.c_char_p
    return module


def _forward(operands: Aggregation, center: Tensor) -> Tensor:
    distances = center.new_empty(operands.neighbors.num_rows)
    _launch(operands, center, distances)
    return distances


def _backward(
    operands: Aggregation, center: Tensor, grad: Tensor, wanted: Wanted
) -> tuple[Gradients, Tensor]:
    if not is_short(operands.neighbors):  # one warp would scatter a whole hub's gradient
        return distance.backward(operands, center, grad, wanted)
    joined, of_z = new_joined(operands), center.new_empty((len(grad), operands.width))
    of_x, of_own = new_sums(operands, wanted)
    transposed = (
        None if weight is None or sums is None else weight.T.contiguous()
        for weight, sums in ((operands.weight, of_x), (operands.own_weight, of_own))
    )
    _launch(operands, center, of_z, grad, *transposed, joined, of_x, of_own)
    return with_weights(operands, wanted, joined, of_z, of_x, of_own), of_z


def _launch(operands: Aggregation, *tensors: Tensor | None) -> None:
    """`tensors` are the fields of `_Problem` from `center` on."""
    x, neighbors, reduce, weight, own, own_weight = operands
    tensors = x, *arrays(neighbors), weight, own, own_weight, *tensors  # alive until the kernel is queued
    problem = _Problem(*(None if tensor is None else tensor.data_ptr() for tensor in tensors))
    problem.rows, problem.projected = neighbors.num_rows, weight is not None
    problem.F, problem.G, problem.D = _widths(operands)
    problem.x_type, problem.own_type = _TYPES.index(x.dtype), 0 if own is None else _TYPES.index(own.dtype)
    problem.wide_indices = neighbors.indices.dtype == torch.int64
    problem.wide_own = neighbors.own.dtype == torch.int64
    problem.reduce = _REDUCTIONS.index(reduce)
    with torch.cuda.device_of(x):
        failure = loaded().ocgnn_aggregate_distance(problem, x.get_device(), _stream(x.device))
    if failure:
        raise BackendError(f"the CUDA kernel could not be launched on {x.device}: {failure.decode()}")


def _stream(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def _widths(operands: Aggregation) -> tuple[int, int, int]:
    return operands.x.shape[1], 0 if operands.own is None else operands.own.shape[1], operands.width
