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

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "analyst.py"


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


def test_one_command_trains_and_one_more_scores_a_later_export(tmp_path):
    export = runpy.run_path(EXAMPLE)["export"]
    mules = export(tmp_path, "2024-03", seed=2)
    later_mules = export(tmp_path / "later", "2025-07", seed=3)

    trained = command(
        "train --edges transactions.csv --features accounts.csv --normals good.txt --out run", tmp_path
    )
    assert "source 'from', target 'to'" in trained.stderr
    command(
        "score run --edges later/transactions.csv --features later/accounts.csv --out later.csv", tmp_path
    )

    first, later = pd.read_csv(tmp_path / "run" / "scores.csv"), pd.read_csv(tmp_path / "later.csv")
    assert len(mules & set(first.node[:20])) >= 9
    assert len(later_mules & set(later.node[:20])) >= 9
    assert later.flagged.mean() < first.flagged.mean() + 0.02
    assert f"<bdi>{first.node[0]}</bdi>" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_the_example_finds_its_mules(tmp_path, capsys):
    runpy.run_path(EXAMPLE)["main"](tmp_path)
    assert int(re.search(r"(\d+) of the 10 highest", capsys.readouterr().out)[1]) >= 8
