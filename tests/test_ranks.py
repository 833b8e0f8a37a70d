"""Real torchrun, on loopback."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, load_dataset
from tests.commands import (
    TORCHRUN,
    finish,
    free_port,
    read_metrics,
    read_scores,
    run_here,
    start,
    torchrun,
    wait_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# Three chunks of rows, and batches that do not divide among 2 or 3 ranks.
JOB = [
    "train",
    "--dataset",
    "synthetic:40000,200000,12",
    "--steps",
    30,
    "--batch-size",
    101,
    "--dropout",
    0.2,
]
LONG_JOB = ["train", "--dataset", "demo", "--steps", 400, "--checkpoint-every", 20]


def assert_same_run(found, expected):
    ours, theirs = (OCGNN.load(folder).model_.network for folder in (found, expected))
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(ours.sphere.center, theirs.sphere.center, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(ours.sphere.radius2, theirs.sphere.radius2, rtol=1e-3, atol=0)
    assert ours.sphere.tally[1] == theirs.sphere.tally[1]  # every seed was counted once
    scores = [read_scores(folder / "scores.csv") for folder in (found, expected)]
    np.testing.assert_allclose(*scores, rtol=2e-3, atol=2e-3 * scores[1].std())


@pytest.mark.parametrize(("ranks", "recipe"), [(1, "paper"), (2, "paper"), (3, "default")])
def test_any_number_of_ranks_gives_one_result(tmp_path, capsys, ranks, recipe):
    job = [*JOB, "--recipe", recipe, "--json", "--out"]
    done = finish(start(*torchrun(ranks), *job, tmp_path / "ranks", "--data-dir", tmp_path / "data"))
    assert json.loads(done.out)["ranks"] == ranks and done.err.count("nodes are for training") == 1
    run_here(capsys, *job, tmp_path / "alone")
    assert_same_run(tmp_path / "ranks", tmp_path / "alone")


def test_two_ranks_give_one_ranks_result_on_a_typed_graph(tmp_path, capsys):
    job = ["train", "--dataset", "synthetic:mag-small", "--steps", 10, "--batch-size", 101, "--out"]
    finish(start(*torchrun(2), *job, tmp_path / "ranks", "--data-dir", tmp_path / "data"))
    run_here(capsys, *job, tmp_path / "alone")
    assert_same_run(tmp_path / "ranks", tmp_path / "alone")


def test_learning_from_cases_gives_one_result_on_any_number_of_ranks(tmp_path, capsys):
    """Half of the labels are blank, so the cases, the normals and the unlabelled nodes all play a part."""
    demo, alerts = load_dataset("demo"), tmp_path / "dismissed.txt"
    edges = np.stack([demo.indices, np.arange(3000).repeat(demo.degrees)])
    np.savez(tmp_path / "g.npz", x=demo.x, edge_index=edges, y=np.where(np.arange(3000) % 2, demo.y, -1))
    alerts.write_text("2\n4\n6\n")
    job = [
        "train",
        "--dataset",
        tmp_path / "g.npz",
        "--label-use",
        "train",
        "--dismissed",
        alerts,
        "--steps",
        20,
    ]
    finish(start(*torchrun(2), *job, "--out", tmp_path / "ranks"))
    run_here(capsys, *job, "--out", tmp_path / "alone")
    assert_same_run(tmp_path / "ranks", tmp_path / "alone")
    aurocs = [read_metrics(tmp_path / name)["auroc"] for name in ("ranks", "alone")]
    assert aurocs[0] == pytest.approx(aurocs[1], abs=1e-3)


def test_two_machines_that_share_no_folder_give_the_same_result(tmp_path, capsys):
    port, agents = free_port(), []
    for node, ranks in enumerate([2, 1]):
        (tmp_path / str(node)).mkdir()
        launch = torchrun(ranks, "--nnodes", 2, "--node-rank", node, port=port)
        agents.append(start(*launch, *JOB, "--out", "run", "--data-dir", "data", cwd=tmp_path / str(node)))
    assert [bool(finish(agent).out) for agent in agents] == [True, False]
    assert not (tmp_path / "1" / "run").exists()
    run_here(capsys, *JOB, "--out", tmp_path / "alone")
    assert_same_run(tmp_path / "0" / "run", tmp_path / "alone")


@pytest.mark.parametrize("seeds", [33, 3])
def test_ranks_with_few_seeds_or_none_hang_nobody(tmp_path, capsys, seeds):
    np.savetxt(tmp_path / "normals.txt", np.arange(round(1.25 * seeds)), "%d")  # a fifth are held out
    job = ["train", "--dataset", "demo", "--normals", tmp_path / "normals.txt", "--recipe", "paper"]
    job += ["--batch-size", 8, "--epochs", 3, "--out"]
    finish(start(*torchrun(4), *job, tmp_path / "ranks"))
    run_here(capsys, *job, tmp_path / "alone")
    assert_same_run(tmp_path / "ranks", tmp_path / "alone")
    assert OCGNN.load(tmp_path / "ranks").model_.network.sphere.tally[1] == 3 * seeds


def test_scoring_is_shared_among_ranks(tmp_path, capsys):
    run_here(capsys, *JOB, "--out", tmp_path)
    finish(start(*torchrun(2), "score", tmp_path, *JOB[1:3], "--out", tmp_path / "again.csv"))
    np.testing.assert_allclose(
        read_scores(tmp_path / "again.csv"), read_scores(tmp_path / "scores.csv"), atol=1e-4
    )


def workers(agent):
    return [int(pid) for pid in Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()]


def kill_a_rank(folder, restarts):
    agent = start(*torchrun(2, "--max-restarts", restarts), *LONG_JOB, "--out", folder)
    assert wait_for((folder / "checkpoint.safetensors").exists, agent)
    os.kill(workers(agent)[-1], signal.SIGKILL)
    return agent


def test_a_killed_rank_is_restarted_and_resumes_by_itself(tmp_path, capsys):
    finish(kill_a_rank(tmp_path / "ranks", restarts=1))
    run_here(capsys, *LONG_JOB, "--out", tmp_path / "alone")
    found, expected = read_metrics(tmp_path / "ranks"), read_metrics(tmp_path / "alone")
    assert 0 < found["resumed_from_step"] < found["steps"] == 400
    assert found["auroc"] == pytest.approx(expected["auroc"], abs=0.01)


def test_a_killed_rank_ends_the_job_and_fewer_ranks_can_finish_it(tmp_path, capsys):
    finish(kill_a_rank(tmp_path / "ranks", restarts=0), status=1, timeout=60)
    for folder in ("ranks", "alone"):
        run_here(capsys, *LONG_JOB, "--out", tmp_path / folder, "--resume")
    found, expected = read_metrics(tmp_path / "ranks"), read_metrics(tmp_path / "alone")
    assert found["resumed_from_step"] > 0 and found["ranks"] == 1
    assert found["auroc"] == pytest.approx(expected["auroc"], abs=0.01)


@pytest.fixture
def agents():
    started = []
    yield started
    for agent in started:
        if agent.poll() is None:
            agent.terminate()
            agent.communicate()


def start_two(agents, folder, *options, static, env):
    """Two machines of one rank each, once they are training."""
    port = free_port()
    for node in range(2):
        if static:
            launch = torchrun(1, "--nnodes", 2, "--node-rank", node, *options, port=port)
        else:
            meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{port}", "--rdzv-id", "test"]
            meeting += ["--local-addr", "127.0.0.1", "--rdzv-conf", f"is_host={int(node == 0)}"]
            launch = [*TORCHRUN, "--nnodes", 2, *meeting, *options, "-m", "ocgnn_scale"]
        agents.append(start(*launch, *LONG_JOB, "--recipe", "paper", "--out", folder, env=env))
    assert wait_for((folder / "checkpoint.safetensors").exists, agents[0])


@pytest.mark.parametrize("static", [False, True], ids=["c10d", "static"])
def test_machines_that_restart_at_different_times_meet_again_and_resume(tmp_path, capsys, agents, static):
    """Under c10d, the paused worker's agent restarts it without counting a failure, so the counts differ."""
    start_two(agents, tmp_path / "ranks", "--max-restarts", 1, static=static, env={})
    [paused], [killed] = sorted(map(workers, agents), key=lambda found: environment(found[0])["RANK"])
    os.kill(paused, signal.SIGSTOP)
    os.kill(killed, signal.SIGKILL)
    if static:
        assert wait_for(lambda: workers(agents[1]) not in ([], [killed]), agents[1])
        os.kill(paused, signal.SIGCONT)
    else:
        assert wait_for(lambda: has_pending_signal(paused, signal.SIGTERM), agents[0])
        os.kill(paused, signal.SIGKILL)  # as its agent would after 30 s
    for agent in agents:
        finish(agent, timeout=120)
    run_here(capsys, *LONG_JOB, "--recipe", "paper", "--out", tmp_path / "alone")
    found, expected = read_metrics(tmp_path / "ranks"), read_metrics(tmp_path / "alone")
    assert 0 < found["resumed_from_step"] < found["steps"] == 400 and found["ranks"] == 2
    assert found["auroc"] == pytest.approx(expected["auroc"], abs=0.01)


def environment(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


def has_pending_signal(pid, signum):
    pending = Path(f"/proc/{pid}/status").read_text().split("ShdPnd:")[1].split()[0]
    return int(pending, 16) >> (signum - 1) & 1


def test_a_machine_that_falls_silent_ends_the_job(tmp_path, agents):
    """A paused process closes no socket, just like a machine that has lost power."""
    start_two(agents, tmp_path, static=True, env={"OCGNN_RANK_TIMEOUT": "5"})
    os.kill(silent := workers(agents[1])[0], signal.SIGSTOP)
    try:
        assert "rank 1 has not answered for 5 s" in finish(agents[0], status=1, timeout=60).err
    finally:
        os.kill(silent, signal.SIGKILL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--dataset absent.npz", "no such file or data set"), ("--dataset demo --device cuda:1", "on one GPU")],
)
def test_an_error_is_printed_once(tmp_path, flags, message):
    failed = finish(start(*torchrun(2), "train", *flags.split(), cwd=tmp_path), status=1)
    [line] = [line for line in failed.err.splitlines() if line.startswith("error")]
    assert message in line and "ocgnn_scale/" not in failed.err  # torchrun prints a traceback of its own


def test_added_ranks_do_not_copy_the_features(tmp_path):
    def private_bytes(dataset, name):
        """Of each of two ranks, once training has begun."""
        job = ["--dataset", dataset, "--recipe", "paper", "--steps", 10**6, "--checkpoint-every", 100]
        agent = start(*torchrun(2), "train", *job, "--data-dir", tmp_path, "--out", tmp_path / name)
        assert wait_for((tmp_path / name / "checkpoint.safetensors").exists, agent)
        lines = [
            line for pid in workers(agent) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
        ]
        agent.terminate()
        agent.communicate()
        return [int(line.split()[1]) << 10 for line in lines if line.startswith("RssAnon")]

    tiny, large = (
        private_bytes("synthetic:1000,4000,256", "tiny"),
        private_bytes("synthetic:262144,500000,256", "large"),
    )
    assert min(large) - min(tiny) < (256 << 20) / 2  # the other rank also converted the graph
