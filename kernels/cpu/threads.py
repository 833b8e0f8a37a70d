"""Running a kernel on several threads.

A threaded kernel takes the number of threads as its last argument, and begins with `fork(threads)`. Its
threads then take tasks from a shared counter, with `claim`. This uses the pool behind Numba's `prange`, but
`prange` itself would compile the whole kernel three more times.
"""

import os
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.codegen import BYTES, I32, I64, address, call

_THREAD_WORK = 1 << 17  # values moved, below which a thread is not worth waking
_PARALLEL_FOR = "numba_parallel_for"


def _start_pool() -> int:
    """Start Numba's threads. Doing so resets the count in the OpenMP runtime that it shares with torch."""
    # OpenMP first: torch uses it too, and two pools of threads would spin against each other.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    chosen = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(chosen)
    if not binding.address_of_symbol(_PARALLEL_FOR):  # LLVM would abort the process over it
        raise ImportError(f"Numba {numba.__version__} has no {_PARALLEL_FOR}")
    return int(numba.config.NUMBA_NUM_THREADS)


def _keep_to_one_thread() -> None:
    """A forked child inherits OpenMP's pool without its threads, and would wait for them for ever."""
    global _pool_size
    _pool_size = 1
    torch.set_num_threads(1)


_pool_size = _start_pool()
os.register_at_fork(after_in_child=_keep_to_one_thread)


def threads_for(work: int) -> int:
    """How many threads to give a kernel that moves so many values. torch's setting bounds both libraries."""
    return 1 if work < _THREAD_WORK else min(torch.get_num_threads(), _pool_size)


def new_counter() -> Array:
    """A counter of tasks, for `claim`."""
    return np.zeros(1, np.int64)


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add one to a counter, atomically, and return what it was: the next task, for this thread."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, counter, args[0], I64(0))
        return builder.atomic_rmw("add", pointer, I64(1), "monotonic")

    return types.int64(counter), build


@intrinsic
def fork(_: Any, threads: Any) -> Any:
    """Run the calling kernel, with the same arguments, on each of `threads` threads.

    In each of those runs it returns the thread's number, from 0. In the caller it returns -1, once they have
    all finished. With one thread it returns 0, and the caller does the work itself. The kernel must return
    nothing, and `threads` must be its last argument: the runs get minus their number in its place.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        forks = builder.icmp_signed(">", args[0], I64(1))
        with builder.if_then(forks):
            _run_on_threads(context, builder, args[0])
        number = builder.select(builder.icmp_signed(">", args[0], I64(0)), I64(0), builder.neg(args[0]))
        return builder.select(forks, I64(-1), number)

    return types.int64(types.int64), build


def _run_on_threads(context: Any, builder: Any, threads: Any) -> None:
    """Numba's pool runs a loop in the form of a NumPy ufunc. Ours has one operand: the thread's number."""
    arguments = builder.function.args[2:-1]  # after the places for the result and for an exception
    shared = cgutils.make_anonymous_struct(builder, [I32(0), *arguments])  # the first field notes a failure
    frame = cgutils.alloca_once_value(builder, shared)
    operands, size, steps = (cgutils.alloca_once_value(builder, v) for v in (I64(0), threads, I64(1)))
    pointers = (_thread_body(builder.function, frame.type), operands, size, steps, frame)
    casts = (builder.bitcast(pointer, BYTES) for pointer in pointers)
    call(builder, _PARALLEL_FOR, ir.VoidType(), *casts, I64(0), I64(1), builder.trunc(threads, I32))
    failure = builder.load(cgutils.gep_inbounds(builder, frame, 0, 0))
    with builder.if_then(cgutils.is_not_null(builder, failure), likely=False):
        context.call_conv.return_user_exc(builder, MemoryError, ("a kernel's thread ran out of memory",))


def _thread_body(kernel: Any, frame_type: Any) -> Any:
    """The loop's body. Some pools hand a thread several numbers, or none."""
    kind = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64.as_pointer(), BYTES, frame_type])
    body = ir.Function(kernel.module, kind, f"thread_of_{kernel.name}")
    body.linkage = "internal"
    first, size, _, frame = body.args
    builder = ir.IRBuilder(body.append_basic_block())
    outputs = [builder.alloca(place.type.pointee) for place in kernel.args[:2]]
    fields = [cgutils.gep_inbounds(builder, frame, 0, i) for i in range(len(frame_type.pointee.elements))]
    with cgutils.for_range(builder, builder.load(size)) as loop:
        number = builder.neg(builder.add(builder.load(first), loop.index))
        status = builder.call(kernel, [*outputs, *map(builder.load, fields[1:]), number], attrs=("noinline",))
        # Numba's codes for success are 0, and -2 for a return of None.
        with builder.if_then(cgutils.is_not_null(builder, builder.mul(status, builder.add(status, I32(2))))):
            builder.store(status, fields[0])
    builder.ret_void()
    return body
