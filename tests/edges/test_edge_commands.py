import json

import numpy as np
import pandas as pd
import pytest

from tests.commands import run_here
from tests.edges import payments

FRAMES = payments.tables()
TRANSFERS = FRAMES["transfers"]
QUICK = ("--steps", 20, "--hidden", 8, "--embedding-dim", 4, "--device", "cpu")
LEADING = ["edge", "source", "target", "time", "score", "flagged"]


def succeed(capsys, *arguments):
    done = run_here(capsys, *arguments)
    assert not done.status, done.err
    return done.out


def test_transfers_are_trained_on_scored_since_a_day_and_explained(tmp_path, capsys):
    schema = payments.write(tmp_path, FRAMES | {"transfers": TRANSFERS.drop(columns="label")})
    data, run, out, cases = (
        ("--dataset", schema),
        tmp_path / "run",
        tmp_path / "new.csv",
        tmp_path / "cases.txt",
    )
    cases.write_text("\n".join(TRANSFERS.transfer_id[TRANSFERS.label == 1][:40]))
    known = "--entity", "transfer", "--anomalies", cases, "--until", "2026-01-20"
    assert "40 confirmed cases" in succeed(capsys, "train", *data, *known, "--out", run, *QUICK)
    assert len(pd.read_csv(run / "scores.csv")) == (TRANSFERS.time < "2026-01-20").sum()

    succeed(capsys, "score", run, *data, "--since", "2026-01-20", "--top", 20, "--out", out)
    found, later = pd.read_csv(out, parse_dates=["time"]), TRANSFERS[TRANSFERS.time >= "2026-01-20"]
    assert list(found.columns[:6]) == LEADING
    assert found.score.is_monotonic_decreasing
    assert found.flagged.tolist() == [1] * 20 + [0] * (len(later) - 20)
    expected = later.set_index("transfer_id").loc[found.edge]
    assert found[LEADING[1:4]].to_numpy().tolist() == expected[["payer", "payee", "time"]].to_numpy().tolist()
    assert expected.label[:20].sum() >= 18

    cases.write_text(found.edge[0])
    [why] = json.loads(succeed(capsys, "explain", run, *data, "--nodes", cases, "--json"))
    assert (why["node"], why["score"]) == (found.edge[0], pytest.approx(found.score[0], rel=1e-4))
    assert any("resembles the confirmed cases" in reason for reason in why["reasons"])


def test_a_plain_table_in_steps_keeps_its_row_numbers_and_its_ids_as_text(tmp_path, capsys):
    rows = TRANSFERS[:400].sample(frac=1, random_state=0, ignore_index=True)
    steps = (rows.time - payments.START) // pd.Timedelta("1h")
    table = pd.DataFrame({"source": [f"=a,{n}" for n in rows.payer], "target": [f"b{n}" for n in rows.payee]})
    table.assign(step=steps, label=rows.label).to_csv(edges := tmp_path / "edges.csv", index=False)
    out = succeed(capsys, "train", "--edges", edges, "--entity", "edges", "--out", tmp_path / "run", *QUICK)
    assert "of 400 edges" in out
    assert "by a model told only of earlier ones: AUROC" in out
    found = pd.read_csv(tmp_path / "run" / "scores.csv").set_index("edge").sort_index()
    assert found.source.tolist() == ("'" + table.source).tolist()
    assert (found.target.tolist(), found.time.tolist()) == (table.target.tolist(), steps.tolist())
    succeed(capsys, "score", tmp_path / "run", "--edges", edges, "--out", tmp_path / "scores.parquet")
    again = pd.read_parquet(tmp_path / "scores.parquet").set_index("edge").sort_index()
    assert again.source.tolist() == table.source.tolist()
    np.testing.assert_allclose(again.score, found.score, rtol=1e-5)


@pytest.mark.parametrize("flags", [["--baselines"], ["--known-anomalies", 10]])
def test_an_evaluation_is_told_only_of_edges_before_its_test(tmp_path, capsys, flags):
    data = "--dataset", payments.write(tmp_path, FRAMES), "--entity", "transfer"
    found = json.loads(succeed(capsys, "evaluate", *data, "--seeds", 1, "--json", *flags, *QUICK))
    notes, is_later = " ".join(found["notes"]), TRANSFERS.time >= "2026-01-27 03:00"
    assert "the edges from 2026-01-27 03:00:00 on" in notes
    assert f"{64 if len(flags) == 1 else 10} confirmed cases" in notes
    assert f"The test has {is_later.sum()} edges, of which 16 are anomalies" in notes
    assert found["methods"]["edges"]["auroc"]["mean"] > 0.9
    assert ("RF-Graph" in found["methods"]) == (len(flags) == 1)
