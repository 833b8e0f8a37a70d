"""Compiling a loop over NumPy arrays with Numba. Unlike `kernels`, this does not import torch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Without reference counts a function cannot allocate, but it is quicker to compile, and slices cost nothing.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: Function) -> Function:
    """A function that Python calls. It allocates nothing, releases the GIL, and is kept on disk.

    It is compiled again only when its own file changes, so the `inner` functions that it calls belong there.
    """
    loop = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        loop._cache = _Cache(function)
    return cast(Function, loop)


def inner(function: Function) -> Function:
    """A function that only compiled functions call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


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
