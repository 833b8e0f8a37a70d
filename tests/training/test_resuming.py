"""A run that is stopped, however rudely, goes on to the result of an unbroken one."""

import errno
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale import OCGNN, InputError, load_dataset
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.fitting import fit
from ocgnn_scale.graph import open_store
from ocgnn_scale.storage.tensorfile import read_tensors
from tests.commands import COMMAND, finish, read_metrics, run_here, start, wait_for
from tests.samples import quick, random_graph, state


def test_a_checkpoint_keeps_its_moment_while_training_goes_on(tmp_path):
    graph, path, kept = random_graph(), tmp_path / "checkpoint", {}

    def keep(metrics):
        kept[metrics["epoch"]] = {
            name.removeprefix("operators.sphere."): value
            for name, value in read_tensors(path)[0]["model"].items()
        }

    fit(
        quick(steps=5, checkpoint_every=1), graph, choose_protocol(graph), checkpoint_path=path, on_epoch=keep
    )
    at_two = state(quick(steps=2).fit(graph))
    for name in ("encoder.stage0.weight", "encoder.stage1.weight", "sphere.sketch.counts"):
        assert kept[2][name].equal(at_two[name]) and not kept[2][name].equal(kept[5][name])


def test_a_checkpoint_can_be_trained_further_but_not_less(tmp_path):
    graph, protocol, path = random_graph(), choose_protocol(random_graph()), tmp_path / "checkpoint"
    fit(quick(steps=10), graph, protocol, checkpoint_path=path)
    longer = fit(quick(steps=20), graph, protocol, checkpoint_path=path)
    assert longer.resumed_from_step == 10
    assert np.array_equal(longer.columns["score"], quick(steps=20).fit(graph).decision_scores_)
    with pytest.raises(InputError, match="at step 20, past the 10"):
        fit(quick(steps=10), graph, protocol, checkpoint_path=path)


def test_a_restarted_worker_does_not_take_an_older_run_for_its_own(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = "train", "--dataset", "demo", "--steps"
    run_here(capsys, *arguments, 1)
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    assert run_here(capsys, *arguments, 2, "--out", "runs/demo").status == 1
    assert run_here(capsys, *arguments, 2).status == 0 and read_metrics(Path("runs/demo-2"))["steps"] == 2


class Stop(Exception):
    pass


def stop_in_second_epoch(metrics):
    if metrics["epoch"] == 2:
        raise Stop


@pytest.mark.parametrize(
    "settings", [{}, {"recipe": "default"}, {"objective": "classify", "node_vectors": True}]
)
def test_a_resumed_fit_is_bit_for_bit_the_unbroken_one(tmp_path, settings):
    graph, path = load_dataset("demo"), tmp_path / "checkpoint"
    detector = quick(steps=100, batch_size=64, dropout=0.2, checkpoint_every=5, **settings)
    protocol = choose_protocol(graph, detector.objective)
    with pytest.raises(Stop):
        fit(detector, graph, protocol, checkpoint_path=path, on_epoch=stop_in_second_epoch)
    resumed, unbroken = fit(detector, graph, protocol, checkpoint_path=path), fit(detector, graph, protocol)
    assert 0 < resumed.resumed_from_step < 100
    assert resumed.history.loss == unbroken.history.loss
    assert resumed.history.sampled_edges == unbroken.history.sampled_edges
    assert resumed.model.network.metrics() == unbroken.model.network.metrics()
    assert np.array_equal(resumed.columns["score"], unbroken.columns["score"])


@pytest.mark.parametrize(
    ("settings", "seed", "message"), [({"lr": 0.5}, 0, "lr 0.001, not 0.5"), ({}, 1, "other data")]
)
def test_a_checkpoint_of_another_job_is_refused(tmp_path, settings, seed, message):
    protocol, path = choose_protocol(random_graph()), tmp_path / "checkpoint"
    fit(quick(), random_graph(), protocol, checkpoint_path=path)
    with pytest.raises(InputError, match=message):
        fit(quick(**settings), random_graph(seed=seed), protocol, checkpoint_path=path)


@pytest.mark.parametrize("name", ["model.safetensors", "scores.csv", "report.html", "metrics.json"])
def test_a_full_disk_is_one_line_and_the_run_can_be_finished_later(tmp_path, capsys, name):
    arguments, flush = ["train", "--dataset", "demo", "--steps", 20, "--out", tmp_path], os.fsync

    def fill_up(descriptor):
        if any(tmp_path.rglob(f".partial-*-{name}")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flush(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        assert run_here(capsys, *arguments).err.endswith(
            f"error: {tmp_path / name}: No space left on device\n"
        )
    assert not list(tmp_path.glob(f"*{name}"))
    assert "unfinished run" in run_here(capsys, *arguments).err
    assert run_here(capsys, *arguments, "--resume").status == 0
    assert read_metrics(tmp_path)["resumed_from_step"] == 20


def job(folder, steps=300):
    dataset = ["--dataset", "synthetic:100000,1000000,32", "--data-dir", folder / "data"]
    settings = ["--steps", steps, "--batch-size", 64, "--checkpoint-every", 10]
    return ["train", *dataset, *settings, "--out", folder / "run", "--resume"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(start(*COMMAND, *job(folder)))
    return folder


@pytest.mark.slow
def test_signals_save_first_and_a_second_run_is_kept_out(tmp_path, capsys):
    checkpoint, steps = tmp_path / "run" / "checkpoint.safetensors", 0
    for signum in (signal.SIGINT, signal.SIGTERM):
        process = start(*COMMAND, *job(tmp_path, steps=10**6))
        assert wait_for(lambda steps=steps: checkpoint.exists() and saved_steps(checkpoint) > steps, process)
        assert "another run is writing there" in run_here(capsys, *job(tmp_path)).err
        process.send_signal(signum)
        message = finish(process, status=128 + signum).err
        steps = saved_steps(checkpoint)
        assert f"stopped at step {steps:,} " in message and "Traceback" not in message


def saved_steps(checkpoint):
    return len(read_tensors(checkpoint)[0]["history"]["loss"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_four_kills_at_random_moments_leave_nothing_wrong(tmp_path, unbroken, seed):
    """Each kill comes a random time after a phase begins: conversion, training twice, and writing."""
    draw, run = random.Random(seed), tmp_path / "run"
    phases = [
        ("data/stores/.partial-*", 0.3),
        ("run/checkpoint*", 0.2),
        ("run/.partial-*", 0.2),
        ("run/.ocgnn-replacement", 0.2),
    ]
    for pattern, longest in phases:
        process = start(*COMMAND, *job(tmp_path))
        wait_for(lambda pattern=pattern: any(tmp_path.glob(pattern)), process)
        time.sleep(draw.uniform(0, longest))
        process.kill()
        process.communicate()
        assert_whatever_opens_is_right(tmp_path, unbroken)

    finish(start(*COMMAND, *job(tmp_path)))
    assert sorted(os.listdir(run)) == sorted(os.listdir(unbroken / "run"))  # noqa: PTH208
    assert_whatever_opens_is_right(tmp_path, unbroken)


def assert_whatever_opens_is_right(folder, unbroken):
    for store in folder.glob("data/stores/[!.]*"):
        found, expected = open_store(store), open_store(unbroken / store.relative_to(folder))
        assert all(
            np.array_equal(getattr(found, name), getattr(expected, name)) for name in ("x", "indices", "y")
        )
    for name in map(Path, ("run/model.safetensors", "run/config.json", "run/scores.csv")):
        assert not (folder / name).exists() or (folder / name).read_bytes() == (unbroken / name).read_bytes()
    if (folder / "run/checkpoint.safetensors").exists():
        assert saved_steps(folder / "run/checkpoint.safetensors") % 10 == 0
    if (folder / "run/metrics.json").exists():
        assert read_metrics(folder / "run")["auroc"] == read_metrics(unbroken / "run")["auroc"]
        assert OCGNN.load(folder / "run").steps == 300
