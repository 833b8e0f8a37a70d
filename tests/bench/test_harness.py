"""The machinery of `python -m bench`: its check of the peers, its results file and its gauges."""

import sys
from contextlib import closing

import numpy as np
import pytest

from bench import environments, scale
from bench.speed import outcome, turns
from bench.speed.outcome import Figure, Outcome
from bench.speed.work import Work
from bench.watch import watch
from ocgnn_scale.datasets import prepare_dataset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")

MIB = 2**20


def run_at(began):
    hardware = {"processor": "Some CPU", "cores": 2, "memory_gib": 8}
    return {"began": began, "version": "1", "hardware": hardware, "libraries": {"dgl": {"dgl": "2"}}}


@pytest.mark.slow
def test_contenders_are_timed_only_if_they_compute_what_we_do(tmp_path, monkeypatch):
    prepare_dataset("synthetic:300,700,20", tmp_path / "store", data_dir=tmp_path)
    work, same = Work("step", str(tmp_path / "store"), batch=64), ["ours", "ours, beside a busy process"]
    monkeypatch.setitem(turns.CONTENDERS, "in bf16", turns.Contender("ours", "ours", "shortcuts"))
    with closing(turns.Arena(seconds=0.01, rounds=2)) as arena:
        assert arena.check(same, work) < 1e-6
        with pytest.raises(RuntimeError, match="in bf16 differs from ours"):
            arena.check(["in bf16"], work)
        assert all(arena.race(same, work)[name] for name in same)


@pytest.mark.parametrize("theirs", [[[1, np.nan]], [[1, 2, 3]], [[1, 2], [1, 2]], [[1, 2.01]]])
def test_nan_another_shape_and_a_small_slip_all_fail_the_check(theirs):
    assert turns.difference(list(map(np.array, theirs)), [np.array([1.0, 2.0])]) > turns.TOLERANCE


def test_a_ratio_is_against_the_fastest_peer():
    times = {"ours": [2, 1, 3], "gathers alone": [1, 1, 1], "slow": [20], "fast": [6, 5, 6]}
    found = Outcome.of(times, ["slow", "fast"])
    assert (found.peer, str(found.figures[0])) == ("fast", "3x (2 to 5) as fast")


def test_only_the_peers_get_the_allocator_that_keeps_its_memory():
    kept = {name for name, runner in turns.CONTENDERS.items() if "MALLOC_TRIM_THRESHOLD_" in runner.variables}
    assert {"DGL", "plain PyG", "torch embedding_bag"} <= kept
    assert not {"ours", "gathers alone", "DGL, stock allocator"} & kept


def test_a_run_replaces_its_own_rows_and_keeps_the_others_with_their_run(tmp_path):
    path = tmp_path / "speed.json"
    for name, began, seconds in [("a", "first", 1), ("b", "second", 2), ("a", "third", 3)]:
        outcome.merge(path, name, name, Outcome({"ours": seconds}, []), run_at(began))
    results = outcome.read(path)
    assert {name: (row["run"], row["seconds"]["ours"]) for name, row in results["rows"].items()} == {
        "a": ("third", 3),
        "b": ("second", 2),
    }
    assert results["runs"].keys() == {"second", "third"}


def test_the_chart_shows_equal_work_even_where_we_are_behind_and_the_page_shows_every_row(tmp_path):
    pytest.importorskip("matplotlib")
    from bench import chart

    path, page = tmp_path / "speed.json", tmp_path / "page.md"
    for name, theirs in [("score-arxiv", 0.001), ("shortcuts-arxiv", 0.019)]:
        outcome.merge(
            path, name, name, Outcome.of({"ours": [0.002], "DGL": [theirs]}, ["DGL"]), run_at("today")
        )
    outcome.merge(path, "busy", "Busy", Outcome({}, [Figure("as long", 2, "x")]), run_at("today"))
    chart.draw(outcome.read(path), tmp_path / "speed.svg")
    drawing = (tmp_path / "speed.svg").read_text()
    assert "0.5x" in drawing
    assert "9.5x" not in drawing
    page.write_text(f"Before {chart.BEGIN} outdated {chart.END} after")
    chart.write_tables(outcome.read(path), page)
    text = page.read_text()
    assert "| shortcuts-arxiv | 2 ms | 9.5x as fast | DGL 19 ms |" in text
    assert "| Busy | 2x as long |" in text
    assert (text[:6], text[-5:], "outdated" in text) == ("Before", "after", False)


def test_peak_memory_counts_a_mapped_store_and_private_memory_does_not(tmp_path):
    (tmp_path / "x").write_bytes(b"1" * (100 * MIB))
    program = (
        f"import mmap, time; file = open({str(tmp_path / 'x')!r}, 'rb'); own = b'1' * {50 * MIB};"
        "pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); pages.find(b'0'); time.sleep(1.5)"
    )
    usage = watch(sys.executable, "-c", program)
    assert 50 * MIB < usage.private < 100 * MIB < 150 * MIB < usage.resident


def test_a_command_that_fails_is_no_result():
    with pytest.raises(RuntimeError, match="status 1:\nno luck"):
        watch(sys.executable, "-c", "raise SystemExit('no luck')")


def test_a_missing_micromamba_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "PEERS", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="needs micromamba"):
        environments.python("pyg")


@pytest.mark.slow
def test_the_scale_run_is_really_capped():
    flags = ["--recipe", "paper", "--steps", "3"]
    found = scale.measure("2000,8000,16", 4, "fp32", flags)
    assert (found["nodes"], found["steps"]) == (2000, 3)
    assert found["prepare"]["output_gib"] * 2**30 > 2000 * 16 * 4
    with pytest.raises(RuntimeError, match="ended with status"):
        scale.measure("2000,8000,16", 0.005, "fp32", flags)
