"""The analyst's job from end to end, through the command and through the example."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import load_tables
from tests.commands import run_here

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "analyst.py"
PAGE = Path(__file__).parents[3] / "docs" / "tables.md"


def command(line, folder):
    arguments = [sys.executable, "-m", "ocgnn_scale", *line.split()]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_tolokers_as_shuffled_tables_gives_the_auroc_of_its_arrays(shared_data, tmp_path):
    arrays = np.load(shared_data / "tolokers.npz")
    ids = np.array([f"worker-{number}" for number in range(len(arrays["y"]))])
    tables = {
        "edges.csv": pd.DataFrame(ids[arrays["edge_index"].T], columns=["from", "to"]),
        "workers.csv": pd.DataFrame(arrays["x"]).add_prefix("f").assign(id=ids, label=arrays["y"]),
    }
    for name, table in tables.items():
        table.sample(frac=1, random_state=0).to_csv(tmp_path / name, index=False)
    (tmp_path / "tolokers.npz").symlink_to(shared_data / "tolokers.npz")
    assert (load_tables(*(tmp_path / name for name in tables)).x == arrays["x"]).all()

    native, exported = (
        json.loads(command(f"train {source} --label-use evaluate --json", tmp_path).stdout)["auroc"]
        for source in ("--dataset tolokers.npz", "--edges edges.csv --features workers.csv")
    )
    assert native > 0.6
    assert exported == pytest.approx(native, abs=1e-3)


def test_the_commands_at_the_top_of_the_page_train_and_score_tomorrow(tmp_path, monkeypatch, capsys):
    """Tomorrow's export is one day, in which ten further accounts pass large sums among themselves."""
    export = runpy.run_path(EXAMPLE)["export"]
    mules = export(tmp_path, "2024-03", seed=2)
    later_mules = export(tmp_path / "tomorrow", "2024-03", seed=3)
    rows = pd.read_csv(path := tmp_path / "tomorrow" / "transactions.csv")[:630]
    rows.assign(time="2024-03-29" + rows.time.str[10:]).to_csv(path, index=False)

    monkeypatch.chdir(tmp_path)
    block = re.search(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    train, score = (line.split()[1:] for line in block.replace("\\\n", "").splitlines())
    trained, scored = run_here(capsys, *train), run_here(capsys, *score)
    assert (trained.status, scored.status) == (0, 0), trained.err + scored.err
    assert "source 'from', target 'to'" in trained.err
    assert "covers 29d, of which a window of 28d is read" in scored.err

    first, later = pd.read_csv("run/scores.csv"), pd.read_csv("tomorrow.csv")
    assert len(mules & set(first.node[:20])) >= 9
    assert len(later_mules & set(later.node[:30])) >= 9
    assert later.flagged.mean() < first.flagged.mean() + 0.02
    assert f">{first.node[0]}</bdi>" in Path("run/report.html").read_text(encoding="utf-8")

    alone = run_here(capsys, "score", "run", "--edges", path, "--features", "accounts.csv", "--out", "no.csv")
    assert alone.status and "but the model reads 28d" in alone.err


def test_the_example_finds_its_mules(tmp_path, capsys):
    runpy.run_path(EXAMPLE)["main"](tmp_path)
    assert int(re.search(r"(\d+) of the 10 highest", capsys.readouterr().out)[1]) >= 8
