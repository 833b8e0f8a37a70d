"""The decorators that compile kernels with Numba, and the cache that keeps them on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

# Fused multiply-adds and reordered sums are welcome. Assuming that there is no NaN would hide divergence.
_OPTIONS = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """A kernel that Python calls. It is kept on disk, where some folder is writable."""
    kernel = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # no folder is writable
        kernel._cache = _KernelCache(function)
    return cast(Function, kernel)


def compiled_leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that Python calls, and that allocates nothing. It is quicker both to compile and to call."""
    return compiled(function, _nrt=False)


def inner[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """A function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function))


def leaf[Function: Callable[..., Any]](function: Function, **options: bool) -> Function:
    """An inner function that allocates nothing, and so needs no atomic reference counts of its arrays."""
    return inner(function, _nrt=False, **options)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A leaf that is too small to be worth a call."""
    return leaf(function, forceinline=True)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which compiles again when its files are damaged or any source of this folder changes.

    Numba itself watches only the file that defines a kernel, and not those of the functions that it calls.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _sources_digest()
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method would first import all that it can compile, and SciPy, for half a second.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling a file that a crash left empty or torn can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # on a full disk, the next run compiles again
            super().save_overload(signature, result)


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
