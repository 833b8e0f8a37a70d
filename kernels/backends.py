"""The one table that picks a back end, and the check that stands between `auto` and a wrong kernel."""

import hashlib
import os
import platform
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels import library, parity, reference


class BackendError(RuntimeError):
    """A back end is missing, or cannot run on the device."""


class Backend(NamedTuple):
    modules: tuple[str, ...]
    """An op comes from the first of these that has it, with `reference.py`'s signature."""
    needs: tuple[str, ...] = ()
    """Packages that must be installed."""
    obstacle: Callable[[torch.device], str | None] = lambda device: None
    """Why it cannot run on a device, given its packages."""
    same_draws: bool = True
    """Whether its sampler draws the samples that the reference does."""
    fuses_dropout: bool = False
    """Whether its `aggregate` takes `Hints.masks`."""


def _cpu_only(device: torch.device) -> str | None:
    return None if device.type == "cpu" else "it runs only on the CPU"


def _triton_obstacle(device: torch.device) -> str | None:
    if device.type in ("cpu", "cuda") and os.environ.get("TRITON_INTERPRET") == "1":
        return None
    if device.type != "cuda":
        return "it needs a CUDA device, or TRITON_INTERPRET=1 for Triton's slow interpreter"
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and there is no {' or '.join(compilers)}; install one, or set CC"
    if not (header := Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")).is_file():
        return f"Triton needs {header}; install Python's headers (python3-dev on Debian and Ubuntu)"
    return None


def _cuda_obstacle(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "it needs a CUDA device"
    if library.path() is None:
        return "its library is not built; install again with nvcc on the PATH"
    return library.obstacle(device) or _triton_obstacle(device)


BACKENDS = {
    "numba": Backend(("cpu",), ("numba",), _cpu_only, fuses_dropout=True),
    "triton": Backend(("gpu",), ("triton",), _triton_obstacle),
    "cuda": Backend(("cuda", "gpu"), ("triton",), _cuda_obstacle),
    "torch": Backend(("reference",)),
    "pyg": Backend(("pyg", "reference"), ("pyg_lib", "torch_sparse", "torch_scatter"), _cpu_only, False),
}

PREFERRED = {"cpu": ("numba",), "cuda": ("cuda", "triton")}
"""What `auto` tries on each kind of device, before it settles for `torch`."""

CORE_OPS = ("sample_neighbors", "relabel", "aggregate", "aggregate_distance")
"""The ops that decide `auto`. Any other is checked when it is first used."""

_chosen: ContextVar[str] = ContextVar("backend", default="auto")


@cache
def resolve_backend(name: str, device: torch.device) -> str:
    """The back end that `name` stands for on this device. `auto` takes none that fails the quick check."""
    if name == "auto":
        if device.type == "cuda" and (reason := obstacle("triton", device)):
            warnings.warn(f"{device} runs in plain torch, which is slow: {reason}", stacklevel=2)
        return next(
            choice for choice in _choices(device) if all(_trusted(choice, op, device) for op in CORE_OPS)
        )
    if name not in BACKENDS:
        raise BackendError(f"there is no back end {name!r}; choose from auto, {', '.join(BACKENDS)}")
    if reason := obstacle(name, device):
        raise BackendError(f"the {name} back end cannot run on {device}: {reason}")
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
    if torch.compiler.is_dynamo_compiling():
        from ocgnn_scale.kernels import traced

        function: Callable[..., Any] = getattr(traced, op)
        return function
    return _find(op, _chosen.get(), tensor.device)


def fuses_dropout(tensor: Tensor) -> bool:
    """Whether the current back end's `aggregate` applies dropout itself, on the device of `tensor`."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return BACKENDS[_provider("aggregate", _chosen.get(), tensor.device)].fuses_dropout


def uses_reference(name: str, device: torch.device) -> bool:
    """Whether any op of a training step is left to plain torch whose shapes, there, follow the data."""
    ops = (*CORE_OPS, "attend", "dropout", "histogram")
    return any(_find(op, name, device) is getattr(reference, op) for op in ops)


def obstacle(name: str, device: torch.device) -> str | None:
    """Why a back end cannot run on a device, or None."""
    if missing := [package for package in BACKENDS[name].needs if find_spec(package) is None]:
        return f"it needs {', '.join(missing)}, which is not installed"
    return BACKENDS[name].obstacle(device)


def examine(name: str, op: str, device: torch.device) -> str | None:
    """Run the quick check now: what is wrong with the op, or None. A pass is remembered for later runs."""
    fault = parity.check(op, lambda *given: _function(name, op)(*given), device, BACKENDS[name].same_draws)
    with suppress(OSError):  # with no folder to write to, each run checks again
        record = _record(name, op, device)
        if fault:
            record.unlink(missing_ok=True)
        else:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    return fault


@cache
def _find(op: str, name: str, device: torch.device) -> Callable[..., Any]:
    return _function(_provider(op, name, device), op)


def _provider(op: str, name: str, device: torch.device) -> str:
    """The back end that runs an op. Under `auto` that is a later one, for an op that fails its check."""
    resolved = resolve_backend(name, device)
    if name != "auto" or _trusted(resolved, op, device):
        return resolved
    choices = _choices(device)
    return next(choice for choice in choices[choices.index(resolved) :] if _trusted(choice, op, device))


def _function(name: str, op: str) -> Callable[..., Any]:
    modules = (import_module(f"ocgnn_scale.kernels.{part}") for part in BACKENDS[name].modules)
    found: Callable[..., Any] = next(getattr(module, op) for module in modules if hasattr(module, op))
    return found


def _choices(device: torch.device) -> list[str]:
    return [*(name for name in PREFERRED.get(device.type, ()) if not obstacle(name, device)), "torch"]


@cache
def _trusted(name: str, op: str, device: torch.device) -> bool:
    with suppress(OSError):
        if name == "torch" or _record(name, op, device).exists():
            return True
    if fault := examine(name, op, device):
        warnings.warn(
            f"{op} of the {name} back end failed on {device}, and is not used: {fault}", stacklevel=2
        )
    return not fault


def _record(name: str, op: str, device: torch.device) -> Path:
    """An empty file that stands for a pass. Ranks may race to make it, since it has no content to tear."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path's raises)
    return Path(home, "ocgnn-scale", "checks", f"{name}-{op}-{_fingerprint(name, device)}")


@cache
def _fingerprint(name: str, device: torch.device) -> str:
    """A hash of what a verdict depends on: the device, the installed packages and the kernels' sources."""
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    specs = (find_spec(package) for package in BACKENDS[name].needs)
    # A package's files are written anew with each version, and looking at one is faster than importing it.
    files = [Path(spec.origin) for spec in specs if spec and spec.origin]
    if name == "cuda" and (built := library.path()):
        files.append(built)
    installed = [(file, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr((hardware, sys.version, torch.__version__, installed)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
