"""Compiling a loop over NumPy arrays with Numba. Unlike `kernels`, this does not import torch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray

AHEAD = 24
"""Rows by which a loop should `prefetch` ahead, so that it waits for many of them at once."""

# Without reference counts a function cannot allocate, but it is quicker to compile, and slices cost nothing.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that Python calls. It allocates nothing, releases the GIL, and is kept on disk.

    It is compiled again only when its own file changes, so the `inner` functions that it calls belong there.
    """
    loop = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        loop._cache = _Cache(function)
    return cast(Function, loop)


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only compiled functions call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a compiled loop, start to load array[index] into the cache. An index past the end does no harm."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view, word = context.make_array(array)(context, builder, args[0]), ir.IntType(32)
        offset = builder.mul(
            context.cast(builder, args[1], index, types.intp), builder.extract_value(view.strides, 0)
        )
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, into all levels, as data

    return types.void(array, index), build


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous view that cannot be written. Numba compiles once more for each other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


class _Cache(FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk only means compiling again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba's own method would first import all that it can compile
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling a file that a crash left torn can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)
