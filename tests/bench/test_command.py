"""`ocgnn-scale bench`: what it counts. No test here judges a time."""

import json

import numpy as np
import pytest
import torch

from ocgnn_scale.benchmark.bandwidth import add_rows, touch_rows
from tests.commands import finish, run_here, start, torchrun

BRIEF = ["--recipe", "paper", "--hide-labels", "--batch-size", 20, "--seconds", 0.01]


@pytest.fixture(autouse=True)
def small_probe(monkeypatch):
    monkeypatch.setenv("OCGNN_MEMORY_GIB", "0.01")


@pytest.fixture
def ring(tmp_path):
    """Every node has two neighbours, so a one-hop batch has two edges a seed."""
    nodes, path = np.arange(100), tmp_path / "ring.npz"
    np.savez(path, edge_index=[nodes, np.roll(nodes, 1)], x=np.random.default_rng(0).random((100, 6)))
    return ["--dataset", path, "--fanout", "5", "--precompute", "off"]


def assert_counts(found, steps):
    assert found["steps"] == steps
    assert found["seeds_per_second"] * found["step_seconds"] == pytest.approx(20)
    assert found["sampled_edges_per_second"] == pytest.approx(2 * found["seeds_per_second"])


@pytest.mark.parametrize(("length", "steps"), [(["--steps", 7], 7), (["--epochs", 2], 10)])
def test_the_rates_count_the_seeds_and_edges_of_the_timed_steps(capsys, ring, length, steps):
    found = json.loads(run_here(capsys, "bench", *ring, *BRIEF, *length, "--training-only", "--json").out)
    assert_counts(found, steps)
    assert list(found["phase_seconds"]) == ["sample", "forward", "backward_and_update"]
    assert not {"score_seconds", "kernels"} & found.keys()


def test_a_kernels_rate_is_the_bytes_of_its_rows_over_its_time(capsys, ring):
    found = json.loads(run_here(capsys, "bench", *ring, *BRIEF, "--json").out)
    sizes = {row["op"]: row["gb_per_second"] * row["seconds"] * 1e9 for row in found["kernels"]}
    assert sizes["aggregate"] == pytest.approx(200 * 6 * 4)
    assert sizes["aggregate_distance"] == pytest.approx(200 * 32 * 4)


@pytest.mark.slow
def test_under_torchrun_one_rank_reports_the_seeds_of_all(ring):
    found = json.loads(finish(start(*torchrun(2), "bench", *ring, *BRIEF, "--steps", 7, "--json")).out)
    assert found["ranks"] == 2
    assert_counts(found, 7)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--encoder", "gat", "--fanout", "-1,-1", "--backend", "torch"],
        ["--encoder", "mlp", "--precision", "bf16", "--backend", "torch"],
        ["--objective", "similarity", "--node-vectors"],
    ],
    ids=["default", "gat", "mlp", "node vectors"],
)
def test_the_table_has_every_part_for_any_model(capsys, flags):
    result = run_here(capsys, "bench", "--dataset", "demo", "--seconds", 0.01, *flags)
    assert result.status == 0, result.err
    for label in (
        "Seeds a second",
        "forward",
        "Scoring every node",
        "Peak memory",
        "GB/s",
        "aggregate_distance",
    ):
        assert label in result.out
    assert ("attend" in result.out) == ("gat" in flags)


def test_a_graph_with_no_edges_has_kernels_that_read_nothing(capsys, tmp_path):
    np.savez(
        tmp_path / "bare.npz", edge_index=np.empty((2, 0), int), x=np.random.default_rng(0).random((40, 3))
    )
    result = run_here(capsys, "bench", "--dataset", tmp_path / "bare.npz", *BRIEF)
    assert next(line for line in result.out.splitlines() if line.startswith("aggregate ")).endswith("-")


@pytest.mark.parametrize("flags", [["--seconds", 0], ["--seconds", "nan"], ["--inductive"]])
def test_what_cannot_be_measured_is_refused_in_one_line(capsys, flags):
    result = run_here(capsys, "bench", "--dataset", "demo", *flags)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert flags[0].lstrip("-") in result.err


@pytest.mark.parametrize("width", [1, 63, 64, 65, 400])
def test_the_yardstick_reads_every_cache_line_of_the_rows_and_no_other_row(width):
    x, rows = torch.zeros(9, width, dtype=torch.uint8), torch.tensor([5, 2])
    for line in torch.arange(x.numel()).add(x.data_ptr()).div(64, rounding_mode="floor").unique():
        marked = (torch.arange(x.numel()).add(x.data_ptr()) // 64 == line).view_as(x)
        assert (touch_rows(x.copy_(marked), rows) > 0) == marked[rows].any()


def test_the_other_yardstick_adds_up_every_row():
    x, rows = torch.rand(50, 7), torch.arange(200) % 30
    torch.testing.assert_close(add_rows(x, rows).sum(0), x[rows].sum(0))
