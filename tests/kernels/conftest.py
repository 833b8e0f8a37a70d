import inspect
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from ocgnn_scale.kernels import backends, parity, use_backend

TOLERANCE = 2e-5

PAIRS = [
    *(pytest.param((name, "cpu"), id=name) for name in ("torch", "numba", "triton", "emulated", "pyg")),
    *(pytest.param((name, "cuda"), id=f"{name}_gpu", marks=pytest.mark.gpu) for name in ("triton", "cuda")),
]


class Backend(NamedTuple):
    name: str
    device: torch.device

    @property
    def interpreted(self):
        """Thousands of times slower than the others, so it gets smaller inputs."""
        return self.name in ("triton", "emulated") and self.device.type == "cpu"

    def assert_matches(self, op, *arguments, tolerance=TOLERANCE):
        """Results and gradients equal those of the reference in float64."""
        function = backends.kernel(op, torch.empty(0, device=self.device))
        assert parity.error(op, function, arguments, self.device) <= tolerance


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    """The CUDA source, compiled for the CPU against the headers in emulator/."""
    if not shutil.which("g++"):
        pytest.skip("there is no g++")
    here, library = Path(__file__).parent, tmp_path_factory.mktemp("emulator") / "emulated.so"
    source = here.parents[1] / "kernels" / "csrc" / "aggregate_distance.cu"
    flags = ["-std=c++20", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", f"-I{here / 'emulator'}"]
    flags += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]  # as a GPU does on a vector load
    subprocess.run(["g++", *flags, "-o", library, "-x", "c++", source], check=True)
    return library


@pytest.fixture
def emulated(monkeypatch, request):
    """A back end named "emulated": `cuda`, with its library on the CPU and Triton in the interpreter."""
    if reason := backends.obstacle("triton", torch.device("cpu")):
        pytest.skip(reason)
    from ocgnn_scale.kernels import cuda

    monkeypatch.setenv("OCGNN_CUDA_LIBRARY", str(request.getfixturevalue("emulated_library")))
    monkeypatch.setattr(cuda, "_stream", lambda device: 0)
    monkeypatch.setitem(backends.BACKENDS, "emulated", backends.Backend(("cuda", "gpu")))
    cuda.loaded.cache_clear()
    yield
    cuda.loaded.cache_clear()


def pytest_collection_modifyitems(items):
    """The CUDA library has one op. Where a test does not use it, that back end is Triton over again."""

    def repeats_triton(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("backend") not in [("emulated", "cpu"), ("cuda", "cuda")]:
            return False
        return "aggregate_distance" not in (parameters.get("op") or inspect.getsource(item.function))

    items[:] = [item for item in items if not repeats_triton(item)]


@pytest.fixture(params=PAIRS)
def backend(request):
    """Each back end that runs here, made the current one."""
    name, kind = request.param
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    if name == "emulated":
        request.getfixturevalue("emulated")
    device = torch.empty(0, device=kind).device
    if reason := backends.obstacle(name, device):
        pytest.skip(reason)
    with use_backend(name):
        yield Backend(name, device)
