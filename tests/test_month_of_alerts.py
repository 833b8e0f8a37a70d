"""docs/alerts.md, run from top to bottom in an empty folder. The commands are those of the page."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from ocgnn_scale.backtesting import replay
from ocgnn_scale.datasets import dated
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.evaluation import baselines
from ocgnn_scale.gnn.networks.network import Network
from tests.commands import run_here

PAGE = (Path(__file__).resolve().parents[1] / "docs" / "alerts.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def commands():
    """The arguments of each call, as bash expands them. No other program can be found, so none is needed."""
    script = "\n".join(["set -e; PATH=", "ocgnn-scale() { printf '%s\\t' \"$@\"; echo; }", *blocks("sh")])
    calls = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
    return [call.split("\t")[:-1] for call in calls.splitlines()]


@pytest.fixture(autouse=True)
def less_work(monkeypatch):
    """Training is brief, the baselines grow no forest of their own, and a replay ends after seven periods."""
    periods = replay._periods
    monkeypatch.setattr(Network, "default_steps", lambda *_: 5)
    monkeypatch.setattr(Forest, "num_trees", 16)
    monkeypatch.setattr(dated, "_ROOM", 1)
    monkeypatch.setattr(baselines, "classifiers", dict)
    monkeypatch.setattr(
        replay, "_periods", lambda *given: replace(all_ := periods(*given), ends=all_.ends[:7])
    )


@pytest.mark.slow
def test_the_month_runs_from_the_page_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for command in commands():
        done = run_here(capsys, *command)
        assert done.status == 0, (command, done.err)
    names = {}
    for block in blocks("python"):
        exec(block, names)

    days = sorted(Path("alerts").glob("*.csv"))
    alerts = pd.concat(pd.read_csv(day).query("flagged == 1").assign(day=day.stem) for day in days)
    assert alerts.groupby("day").size().tolist() == [10] * 8
    assert alerts.node.is_unique
    assert not alerts.node.isin(pd.read_csv("bank/confirmed.csv").customer_id).any()
    assert alerts.node.isin(pd.read_csv("bank/truth.csv").customer_id).mean() > 0.5  # 8% by chance
    assert alerts.duplicated(["day", "group"]).any()
    for day, nodes in alerts.groupby("day").node:
        assert all(node in Path("alerts", f"{day}.html").read_text() for node in nodes)

    # The back-test's first week is the week that was run day by day.
    replayed = pd.read_csv("backtest/alerts.csv", parse_dates=["alerted"]).query("top == 10")
    replayed["day"] = (replayed.alerted - pd.Timedelta("1D")).astype(str)
    week = [set(zip(one.day, one.node, strict=True)) for one in (alerts[:70], replayed[:70])]
    assert week[0] == week[1]
    ours, *_, chance = (
        one for one in json.loads(Path("backtest/backtest.json").read_text())["outcomes"] if one["top"] == 10
    )
    assert ours["caught"] > 8 * chance["caught"]
    assert names["flags"].sum() == 10
    assert Path("weekly/backtest.html").exists()
