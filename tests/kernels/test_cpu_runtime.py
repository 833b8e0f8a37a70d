"""What the Numba back end rests on: its threads, its cache on disk, and processors with few features."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale.kernels.cpu import threads
from ocgnn_scale.kernels.cpu.compilation import compiled
from ocgnn_scale.kernels.cpu.threads import fork

ROOT = Path(__file__).parents[2]


def run(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@compiled
def _visit(visits, bytes_wanted, threads):
    thread = fork(threads)
    if thread >= 0:
        visits[thread] += len(np.empty(bytes_wanted, np.uint8))


@pytest.mark.skipif(threads._pool_size < 2, reason="there is one core")
def test_each_thread_runs_the_kernel_once_and_a_failure_in_one_is_raised():
    visits = np.zeros(3, np.int64)
    for count in (1, 2):
        _visit(visits, 1, count)
    assert visits.tolist() == [2, 1, 0]
    with pytest.raises(MemoryError):
        _visit(visits, 2**60, 2)


def test_a_forked_child_computes_after_the_parent_has_used_its_threads():
    program = """
import multiprocessing, torch
from ocgnn_scale import kernels
def work(_):
    x = torch.ones(2000, 200) + 1
    return float(kernels.dropout(x, torch.arange(2000, dtype=torch.int32), 0.5, key=1).double().sum())
with kernels.use_backend("numba"):
    expected = work(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(work, [0]).get(60) == [expected], torch.get_num_threads())
"""
    assert run(program, OMP_NUM_THREADS="2", MKL_NUM_THREADS="2") == f"True {min(2, os.cpu_count())}"


def test_a_kernel_is_compiled_again_when_its_files_are_damaged_or_a_callee_changes(tmp_path):
    shutil.copy(ROOT / "kernels" / "cpu" / "compilation.py", tmp_path)
    (tmp_path / "kernel.py").write_text(
        "from compilation import compiled\nfrom callee import value\n@compiled\ndef kernel(): return value()"
    )
    callee = "from compilation import leaf\n@leaf\ndef value(): return "

    def value_and_hits():
        program = "from kernel import kernel; print(kernel(), kernel.stats.cache_hits.total())"
        return run(program, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    (tmp_path / "callee.py").write_text(callee + "1")
    assert value_and_hits() == "1 0"
    (tmp_path / "callee.py").write_text(callee + "22")
    assert value_and_hits() == "22 0"
    for suffix in ("nbi", "nbc"):
        next(tmp_path.glob(f"cache/*/*.{suffix}")).write_bytes(b"")
        assert value_and_hits() == "22 0"
    assert value_and_hits() == "22 1"


@pytest.mark.slow
def test_a_processor_without_f16c_or_avx_reads_every_float16(tmp_path):
    program = """
import torch
from ocgnn_scale import kernels
values = torch.arange(-2**15, 2**15).short().view(torch.float16)
with kernels.use_backend("numba"):
    for width in (2, 8, 64):
        x = values.view(-1, width)
        found = kernels.aggregate(x, kernels.Neighbors.gathering(torch.arange(len(x)).int(), len(x)))
        torch.testing.assert_close(found, x.float(), rtol=0, atol=0, equal_nan=True)
"""
    run(program, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
