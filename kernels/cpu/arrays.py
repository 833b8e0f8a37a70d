"""Tensors as the plain arrays that kernels take, and memory for their results."""

import ctypes
import math
import weakref
from collections import deque
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.kernels.neighbors import Neighbors

Array = NDArray[Any]

ABSENT = np.empty(0, np.float32)
"""Stands for a factor that is not there. None would be another type, and so another compilation."""

ZERO: Any = np.int64(0)
"""Numba types a literal 0 apart from other integers, and would compile a callee twice."""

# From about here on, malloc takes fresh pages for each array, and faulting them in is a fifth of a deep step.
_RECYCLED_BYTES = range(24 << 20, 128 << 20)
_spare: deque[Array] = deque(maxlen=2)


class Rows(NamedTuple):
    """`Neighbors` as arrays."""

    start: Array
    counts: Array
    indices: Array
    own: Array
    weight: Array
    row_scale: Array
    column_scale: Array
    loop: Array

    @classmethod
    def of(cls, neighbors: Neighbors) -> "Rows":
        start, count, indices, own, _, _, *factors = neighbors
        parts = cast(list[Tensor | None], [start, count, indices, own, *factors])
        return cls._make(ABSENT if part is None else part.contiguous().numpy() for part in parts)

    def select(self, rows: Array) -> "Rows":
        row_scale, loop = (part[rows] if len(part) else part for part in (self.row_scale, self.loop))
        return Rows(
            self.start[rows],
            self.counts[rows],
            self.indices,
            self.own[rows],
            self.weight,
            row_scale,
            self.column_scale,
            loop,
        )


def array(tensor: Tensor) -> Array:
    """The same memory. Numba has no 16-bit floats: float16 goes as int16 and bfloat16 as uint16."""
    if tensor.dtype == torch.float16:
        tensor = tensor.detach().view(torch.int16)
    elif tensor.dtype == torch.bfloat16:
        tensor = tensor.detach().view(torch.uint16)
    return tensor.numpy(force=True)


def empty(*shape: int) -> Array:
    """float32 that starts on a cache line, with a line of slack after it.

    It comes from NumPy, which asks for huge pages, so a large array faults far less than torch's.
    """
    size = 4 * math.prod(shape) + 128
    raw = _recycled(size) if size in _RECYCLED_BYTES else np.empty(size, np.uint8)
    return np.ndarray(shape, np.float32, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)


def _recycled(size: int) -> Array:
    """Bytes that are kept for another call once their last view is gone."""
    try:
        raw = _spare.pop()
    except IndexError:
        raw = ABSENT
    if raw.nbytes < size:
        raw = np.empty(size + size // 8, np.uint8)  # with room, since batches vary in size
    lease = np.frombuffer(raw.data, np.uint8)  # views keep this array alive, and not merely `raw`
    weakref.finalize(lease, _spare.append, raw)
    return lease
