from typing import NamedTuple

import pytest
import torch

from ocgnn_scale.kernels import backends, parity, use_backend

TOLERANCE = 2e-5

PAIRS = [
    *(pytest.param((name, "cpu"), id=name) for name in ("torch", "numba", "triton", "pyg")),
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


@pytest.fixture(params=PAIRS)
def backend(request):
    """Each back end that runs here, made the current one."""
    name, kind = request.param
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    device = torch.empty(0, device=kind).device
    if reason := backends.obstacle(name, device):
        pytest.skip(reason)
    with use_backend(name):
        yield Backend(name, device)
