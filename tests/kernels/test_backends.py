"""Choosing a back end: by name, or by `auto` after the quick check. And `doctor`, which shows that check."""

import sys
import sysconfig
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import typer

from ocgnn_scale.cli.doctor import doctor
from ocgnn_scale.kernels import BackendError, backends, parity, reference, resolve_backend

CPU = torch.device("cpu")


def as_in_a_new_process():
    for function in (backends.resolve_backend, backends._find, backends._trusted):
        function.cache_clear()


@pytest.fixture
def trial(monkeypatch, tmp_path):
    """The module of a back end named "trial", which `auto` prefers. Ops that it lacks are the reference's."""
    module = SimpleNamespace()
    table = {"trial": backends.Backend(("trial", "reference")), "torch": backends.BACKENDS["torch"]}
    monkeypatch.setitem(sys.modules, "ocgnn_scale.kernels.trial", module)
    monkeypatch.setattr(backends, "BACKENDS", table | {"absent": backends.Backend((), ("no_such_package",))})
    monkeypatch.setattr(backends, "PREFERRED", {"cpu": ("absent", "trial")})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    as_in_a_new_process()
    yield module
    as_in_a_new_process()


def wrong_value(operands, center):
    return reference.aggregate_distance(operands, center) * 1.01


def wrong_gradient(operands, center):
    return reference.aggregate_distance(operands._replace(own=operands.own.detach()), center)


def not_a_number(operands, center):
    return reference.aggregate_distance(operands, center).index_fill(0, torch.tensor(3), torch.nan)


def crash(*arguments):
    raise RuntimeError("no kernel image is available\nand so on")


@pytest.mark.parametrize("op", parity.OPS)
def test_every_back_end_passes_the_quick_check(backend, op):
    assert backends.examine(backend.name, op, backend.device) is None


@pytest.mark.parametrize("fault", [wrong_value, wrong_gradient, not_a_number, crash])
def test_auto_passes_over_a_back_end_that_fails_the_check(trial, fault):
    trial.aggregate_distance = fault
    with pytest.warns(UserWarning, match="aggregate_distance of the trial back end failed on cpu"):
        assert resolve_backend("auto", CPU) == "torch"
    assert backends.kernel("aggregate_distance", torch.empty(0)) is reference.aggregate_distance


def test_auto_checks_the_other_ops_when_they_are_first_used(trial):
    trial.attend = crash
    assert resolve_backend("auto", CPU) == "trial"
    with pytest.warns(UserWarning, match="RuntimeError: no kernel image is available$"):
        assert backends.kernel("attend", torch.empty(0)) is reference.attend


def test_a_pass_is_remembered_until_something_changes_or_a_check_fails(trial, monkeypatch):
    assert resolve_backend("auto", CPU) == "trial"
    trial.aggregate = crash
    as_in_a_new_process()
    assert resolve_backend("auto", CPU) == "trial"

    with monkeypatch.context() as upgrade:
        upgrade.setattr(torch, "__version__", "99.0")
        upgrade.setattr(backends, "_fingerprint", backends._fingerprint.__wrapped__)
        as_in_a_new_process()
        with pytest.warns(UserWarning, match="failed"):
            assert resolve_backend("auto", CPU) == "torch"

    assert backends.examine("trial", "aggregate", CPU)
    as_in_a_new_process()
    with pytest.warns(UserWarning, match="failed"):
        assert resolve_backend("auto", CPU) == "torch"


def test_auto_works_with_no_cache_folder_and_inside_inference_mode(trial, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert resolve_backend("auto", CPU) == "trial"
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("name", "device", "message"),
    [
        ("fortran", "cpu", "no back end 'fortran'; choose from auto, numba"),
        ("numba", "cuda", "only on the CPU"),
        ("cuda", "cpu", "needs a CUDA device|not installed"),
        ("cuda", "cuda", "library is not built|not installed"),
        ("triton", "cpu", "TRITON_INTERPRET=1|not installed"),
    ],
)
def test_a_named_back_end_that_cannot_run_is_an_error(name, device, message, monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("OCGNN_CUDA_LIBRARY", str(tmp_path / "missing.so"))
    with pytest.raises(BackendError, match=message):
        resolve_backend.__wrapped__(name, torch.device(device))


def test_doctor_lists_what_works_and_what_is_absent(trial, capsys):
    doctor()
    report = capsys.readouterr().out
    assert f"trial  ok: {', '.join(parity.OPS)}" in report
    assert "absent not available: it needs no_such_package" in report
    assert "auto   uses trial" in report


def test_doctor_fails_on_a_wrong_kernel(trial, capsys):
    trial.aggregate_distance = wrong_value
    with pytest.raises(typer.Exit) as stop, pytest.warns(UserWarning, match="failed"):
        doctor()
    assert stop.value.exit_code == 1
    assert "trial  FAILED aggregate_distance: differs from the reference by 0.01" in capsys.readouterr().out


def test_triton_is_passed_over_without_a_c_compiler_or_pythons_headers(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    gpu = torch.device("cuda", 0)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("OCGNN_CUDA_LIBRARY", str(tmp_path / "missing.so"))
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    with pytest.warns(UserWarning, match="plain torch, which is slow: Triton needs a C compiler"):
        assert resolve_backend.__wrapped__("auto", gpu) == "torch"
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: tmp_path)
    assert "Python.h" in backends.obstacle("triton", gpu)
    (tmp_path / "Python.h").touch()
    assert backends.obstacle("triton", gpu) is None


def test_the_cuda_back_end_is_absent_on_a_gpu_that_its_library_has_no_code_for(emulated, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 75)
    assert "no kernel image" in backends.obstacle("cuda", torch.device("cuda"))
    assert backends._choices(torch.device("cuda")) == ["triton", "torch"]
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert backends._choices(torch.device("cuda")) == ["cuda", "triton", "torch"]


def test_doctor_passes_over_a_gpu_that_torch_has_no_code_for(trial, monkeypatch, capsys):
    card = SimpleNamespace(name="V100", total_memory=2**34, major=7, minor=0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr("ocgnn_scale.ranks.gpu_fault", lambda device: "no kernel image")
    doctor()
    assert capsys.readouterr().out.endswith("sm_70\n  not available: no kernel image\n")
