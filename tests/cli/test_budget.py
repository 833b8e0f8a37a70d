import json
import shutil

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, InputError, load_tables
from ocgnn_scale.decision.budget import highest
from ocgnn_scale.system import memory
from tests.commands import run_here

IDS = ["=1+1", "007", 'a,"b"', *(f"n{number}" for number in range(57))]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("budget"), np.random.default_rng(0)
    edges = pd.DataFrame(
        {"source": IDS * 4, "target": rng.choice(IDS, 240), "amount": rng.lognormal(size=240)}
    )
    edges.to_csv(folder / "edges.csv", index=False)
    graph = load_tables(folder / "edges.csv")
    detector = OCGNN(recipe="paper", steps=2).fit(graph)
    detector.save(folder / "run")
    return folder, graph, detector


@pytest.fixture
def score(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = trained[0]
    return lambda *flags: run_here(capsys, "score", folder / "run", "--edges", folder / "edges.csv", *flags)


def flagged(path):
    table = pd.read_parquet(path) if str(path).endswith("parquet") else pd.read_csv(path, dtype={"node": str})
    return [name.removeprefix("'") for name in table.node[table.flagged == 1]]


def ranked(trained):
    _, graph, detector = trained
    return graph.names(np.argsort(-detector.decision_scores_, kind="stable")).tolist()


@pytest.mark.parametrize("chunk_bytes", [56, 1 << 20])
def test_of_equal_scores_the_earlier_row_wins(monkeypatch, chunk_bytes):
    monkeypatch.setattr(memory, "CHUNK_BYTES", chunk_bytes)
    rng = np.random.default_rng(0)
    for top in range(1, 32):
        scores, allowed = rng.integers(4, size=30).astype(np.float32), rng.random(30) < 0.8
        expected = sorted(np.flatnonzero(allowed), key=lambda row: (-scores[row], row))[:top]
        assert highest(scores, top, allowed).tolist() == expected


def test_days_that_exclude_their_own_folder_go_down_the_ranking_and_alert_no_one_twice(trained, score):
    days = ["alerts/1.csv", "alerts/2.parquet", "alerts/3.csv", "alerts/4.csv"]
    for day in [*days, days[-1]]:  # the folder is missing on the first day, and the last is scored again
        done = score("--top", 17, "--exclude", "alerts", "--out", day, "--json")
        assert done.status == 0, done.err
    assert [len(flagged(day)) for day in days] == [17, 17, 17, 9]
    assert [name for day in days for name in flagged(day)] == ranked(trained)
    assert json.loads(done.out)["excluded"] == 51


def test_lists_patterns_and_results_from_a_spreadsheet_are_excluded_together(trained, score, tmp_path):
    order = ranked(trained)
    score("--top", 3, "--out", "first.csv")
    first = pd.read_csv("first.csv", dtype={"node": str})
    first.assign(flagged=first.flagged == 1, verdict="").to_csv("saved-1.csv", sep=";", index=False)
    first.assign(flagged=0).to_csv("saved-2.csv", index=False)
    (tmp_path / "list.txt").write_text(f"{order[4]}\nclosed-1\nclosed-2\n")
    (tmp_path / "others").mkdir()
    (tmp_path / "others" / "report.html").write_text(order[3])
    (tmp_path / "others" / "blank.txt").touch()
    (tmp_path / "others" / "header.csv").write_text("id\n")
    sources = ["saved-*.csv", "list.txt", "others", "none-yet-*.csv"]
    done = score("--top", 2, *(f"--exclude={source}" for source in sources), "--out", "second.csv")
    assert done.out == "Flagged 2 of 60 nodes, leaving out 4, and wrote second.csv\n", done.err
    assert flagged("second.csv") == [order[3], order[5]]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--top", 0], "top is 0"),
        (["--top", 3, "--false-alarm-rate", 0.1], "give one of them"),
        (["--exclude", "alrets"], "alrets: no such file"),
        (["--exclude", "alrets/*.csv"], "no such file"),
        (["--exclude", "today.csv"], "is both --out and --exclude"),
    ],
)
def test_mistakes_get_one_line(score, flags, complaint):
    done = score(*flags, "--out", "today.csv")
    assert done.status == 1
    assert complaint in done.err.splitlines()[-1]


def test_a_list_of_strangers_is_pointed_out(score, tmp_path):
    (tmp_path / "list.txt").write_text("x1\nx2\n")
    assert "none of its 2 ids is in the graph" in score("--exclude", "list.txt", "--out", "today.csv").err


def test_python_takes_ids_masks_frames_and_paths(trained, score, tmp_path):
    (_, graph, detector), order = trained, ranked(trained)
    score("--top", 3, "--out", "first.csv")
    mask, frame = np.isin(graph.names(range(60)), order[:3]), pd.read_csv("first.csv", dtype={"node": str})
    for exclude in (
        [*order[:3], "closed"],
        set(order[:3]),
        mask,
        frame,
        "first.csv",
        [tmp_path / "first.csv"],
    ):
        assert set(graph.names(detector.predict(graph, top=2, exclude=exclude) == 1)) == set(order[3:5])
    some = [order[9], order[0], order[7], order[8]]
    assert detector.predict(graph, some, top=2, exclude=mask).tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"top is 2\.5"):
        detector.predict(graph, top=2.5)


def test_without_a_budget_the_threshold_flags_all_but_the_excluded(trained):
    (_, graph, detector), order = trained, ranked(trained)
    usual = set(graph.names(detector.predict(graph) == 1))
    assert order[0] in usual
    assert set(graph.names(detector.predict(graph, exclude=order[:1]) == 1)) == usual - {order[0]}


def test_a_budget_with_nothing_excluded_warns_of_the_confirmed_cases(trained, capsys, tmp_path):
    shutil.copytree(trained[0] / "run", tmp_path / "run")
    (tmp_path / "run" / "metrics.json").write_text('{"known": {"anomalies": 12}}')
    flags = ["--edges", trained[0] / "edges.csv", "--top", 3, "--out", tmp_path / "today.csv"]
    assert "12 confirmed cases" in run_here(capsys, "score", tmp_path / "run", *flags).err
