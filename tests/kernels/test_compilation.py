"""What can be known of the GPU kernels without a GPU: that they compile, and into what."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from ocgnn_scale.kernels import BackendError
from ocgnn_scale.kernels.neighbors import Aggregation
from ocgnn_scale.kernels.parity import random_rows

ROOT = Path(__file__).parents[2]
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="there is no cmake")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("generation", ["80", "90"])
def test_every_triton_kernel_compiles_without_spills_or_tf32(generation, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    log = run(sys.executable, "-m", "tests.kernels.offline_compile", generation, env=environment, cwd=ROOT)
    binaries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]

    sources = "".join(path.read_text() for path in (ROOT / "kernels" / "gpu").glob("*.py"))
    launched = re.findall(r"@triton\.jit\(.*\)\ndef (\w+)", sources)  # inner functions take no options
    assert {binary["name"] for binary in binaries} == set(launched)
    assert [binary for binary in binaries if binary["stack"] or binary["tf32"]] == []
    assert max(binary["shared"] for binary in binaries) <= 99 * 1024  # the least since sm_80
    assert all(binary["wide_loads"] for binary in binaries if binary.get("WIDTH") in (100, 256))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The library as an install lays it out, and the compiler's report."""
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    folder = tmp_path_factory.mktemp("cuda")
    run("cmake", "-S", ROOT, "-B", folder / "build", "-DOCGNN_CUDA=ON", "-DCMAKE_BUILD_TYPE=Release")
    log = run("cmake", "--build", folder / "build")
    run("cmake", "--install", folder / "build", "--prefix", folder)
    return folder / "ocgnn_scale" / "kernels" / "libocgnn_cuda.so", log


@pytest.mark.slow
@needs_cmake
def test_the_cuda_library_builds_for_both_generations_without_spills(built):
    path, log = built
    targets = re.findall(r"Compiling entry function '\w+' for '(\w+)'", log)
    assert sorted(targets) == ["sm_80"] * 12 + ["sm_90"] * 12  # 2 passes, 3 types of row, 2 widths of load
    assert re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log) == [("0", "0")] * 24
    assert ctypes.CDLL(str(path)).ocgnn_most_values() == 3072


@pytest.mark.slow
@needs_cmake
@needs_triton
@pytest.mark.skipif(torch.cuda.is_available(), reason="the launch must fail")
def test_the_cuda_library_loads_and_a_failed_launch_is_a_python_error(built, monkeypatch):
    from ocgnn_scale.kernels import cuda

    monkeypatch.setenv("OCGNN_CUDA_LIBRARY", str(built[0]))
    monkeypatch.setattr(cuda, "loaded", cuda.loaded.__wrapped__)
    monkeypatch.setattr(cuda, "_stream", lambda device: 0)
    operands = Aggregation(torch.ones(2, 4), random_rows([1, 1], 2), "mean", None, None, None)
    with pytest.raises(BackendError, match=r"could not be launched on cpu: \w+"):
        cuda.aggregate_distance(operands, torch.ones(4))


@needs_cmake
@pytest.mark.parametrize("option", ["-DOCGNN_CUDA=OFF", "-DCMAKE_CUDA_COMPILER=NOTFOUND"])
def test_an_install_without_nvcc_succeeds_and_builds_nothing(option, tmp_path):
    run("cmake", "-S", ROOT, "-B", tmp_path, option)
    run("cmake", "--build", tmp_path)
    assert not list(tmp_path.rglob("*.so"))


@needs_cmake
def test_a_checkout_without_symbolic_links_is_refused_with_the_remedy(tmp_path):
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    (tmp_path / "ocgnn_scale").mkdir()
    (tmp_path / "ocgnn_scale" / "kernels").write_text("../kernels")
    done = subprocess.run(["cmake", "-S", tmp_path, "-B", tmp_path / "build"], capture_output=True, text=True)
    assert done.returncode != 0
    assert "core.symlinks=true" in done.stderr


@needs_cmake
def test_an_install_with_an_old_nvcc_succeeds_and_builds_nothing(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(
        '#!/bin/sh\necho "Cuda compilation tools, release 11.5, V11.5.119"\n[ "$1" = --version ]\n'
    )
    nvcc.chmod(0o755)
    assert "older than 12" in run(
        "cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DCMAKE_CUDA_COMPILER={nvcc}"
    )
