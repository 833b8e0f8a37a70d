"""The one table that picks a back end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

BACKENDS = {
    "numba": ("cpu",),
    "triton": ("gpu",),
    "cuda": ("cuda", "gpu"),
    "torch": ("reference",),
    "pyg": ("pyg", "reference"),
}
"""The modules of each back end. An op comes from the first that has it, with `reference.py`'s signature."""

_chosen: ContextVar[str] = ContextVar("backend", default="auto")


class BackendError(RuntimeError):
    """A back end is missing, or cannot run on the device."""


@cache
def resolve_backend(name: str, device: torch.device) -> str:
    """The back end that `name` stands for on this device."""
    if name == "auto":
        return "numba" if device.type == "cpu" else "torch"
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}; choose from auto, {', '.join(BACKENDS)}")
    return name


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the ops inside the block on this back end. Their backward passes follow them."""
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def kernel(op: str, tensor: Tensor) -> Callable[..., Any]:
    """The current back end's function for `op`, on the device of `tensor`."""
    return _find(op, _chosen.get(), tensor.device)


@cache
def _find(op: str, name: str, device: torch.device) -> Any:
    modules = (
        import_module(f"ocgnn_scale.kernels.{part}") for part in BACKENDS[resolve_backend(name, device)]
    )
    return next(getattr(module, op) for module in modules if hasattr(module, op))
