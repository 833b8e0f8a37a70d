"""Between torch and Numba: compiling, threads, and tensors as plain arrays."""

import ctypes
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.kernels.neighbors import Neighbors

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

ABSENT = np.empty(0, np.float32)
"""Stands for a factor that is not there. None would be another type, and so another compilation."""

ZERO: Any = np.int64(0)
"""Numba types a literal 0 apart from other integers, and would compile a callee twice."""

_THREAD_WORK = 1 << 17  # values moved, below which a thread is not worth waking

# From about here on, malloc takes fresh pages for each array, and faulting them in is a fifth of a deep step.
_RECYCLED_BYTES = range(24 << 20, 128 << 20)
_spare: deque[Array] = deque(maxlen=2)

# Fused multiply-adds and reordered sums are welcome. Assuming that there is no NaN would hide divergence.
_OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}

# OpenMP first: torch uses it too, and two pools of threads would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

_chosen = threading.local()  # what Numba was last told, which it too keeps for each thread


def compiled(function: Function, parallel: bool = False) -> Function:
    """A kernel that Python calls. It is kept on disk, where some folder is writable."""
    jit = partial(numba.njit, nogil=True, parallel=parallel, **_OPTIONS)
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:
        return cast(Function, jit()(function))


def threaded(function: Function) -> Function:
    """A kernel whose `prange` runs on several threads."""
    return compiled(function, parallel=True)


def inner(function: Function, **options: bool) -> Function:
    """A function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function))


def leaf(function: Function, **options: bool) -> Function:
    """One that allocates nothing, and so is spared the atomic reference counts of its arrays."""
    return inner(function, _nrt=False, **options)


def inline(function: Function) -> Function:
    """A leaf that is too small to be worth a call."""
    return leaf(function, forceinline=True)


def threads_for(work: int) -> int:
    """How many threads to give a kernel that moves so many values. torch's setting bounds both libraries."""
    threads = min(torch.get_num_threads(), _pool_size())
    if work < _THREAD_WORK:
        return 1
    if getattr(_chosen, "threads", None) != threads:
        numba.set_num_threads(threads)
        _chosen.threads = threads
    return threads


@cache
def _pool_size() -> int:
    """Start Numba's threads. Doing so resets the count in the OpenMP runtime that it shares with torch."""
    chosen = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(chosen)
    return int(numba.config.NUMBA_NUM_THREADS)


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
            self.start[rows], self.counts[rows], self.indices, self.own[rows],
            self.weight, row_scale, self.column_scale, loop,
        )  # fmt: skip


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
