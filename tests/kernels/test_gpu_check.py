"""`make gpu-check` seldom gets a GPU, so its stages are rehearsed without one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

COMMAND = [sys.executable, "-m", "bench.gpu_check"]
ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_a_rehearsal_passes_every_stage_without_the_readers_of_files(tmp_path):
    pytest.importorskip("torch_geometric")
    for package in ("duckdb", "isal", "ogb"):  # a GPU machine may have none of them
        (tmp_path / f"{package}.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    out = tmp_path / "gpu.json"
    done = subprocess.run(
        [*COMMAND, "--rehearse", "--out", out], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    results = json.loads(out.read_text())
    assert results["rehearsal"]
    assert results["test"]["passed"] == 1
    timed = {row["by"] for row in results["measure"]["timings"] if row.get("step_ms", 0) > 0}
    assert timed >= {"torch", "numba", "PyG, edge_index", "PyG, CSR", "auto, in a group of one rank"}
    assert sum(row.get("run_s", 0) > 0 for row in results["measure"]["timings"]) == 3
    assert sum("unfused_ms" in row for row in results["measure"]["timings"]) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run")
def test_without_a_gpu_it_says_so_and_writes_nothing(tmp_path):
    done = subprocess.run(
        [*COMMAND, "--out", tmp_path / "gpu.json"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "no CUDA device" in done.stderr
    assert not list(tmp_path.iterdir())
