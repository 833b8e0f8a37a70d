import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, Graph, load_dataset, load_tables
from ocgnn_scale.evaluation.metrics import ranking_metrics
from tests.commands import run_here
from tests.samples import quick, random_graph

IDS = np.array([f"AC{number:05}" for number in range(2000)])
KNOWN, BAD = IDS[np.arange(2000) % 2 == 0], np.arange(2000) % 5 == 0


def bank(seed, days=30, ids=IDS, active=None):
    """Transactions among the first `active` accounts, and the accounts."""
    random = np.random.default_rng(seed)
    count = (active or len(ids)) * days // 4
    source, target = ids[random.integers(active or len(ids), size=(2, count))]
    accounts = pd.DataFrame({"id": ids, "balance": np.random.default_rng(0).lognormal(7, 1, len(ids))})
    accounts["country"] = np.resize(["DE", "FR", "NL"], len(ids))
    return pd.DataFrame({"from": source, "to": target, "amount": random.lognormal(4, 1, count)}), accounts


@pytest.fixture(scope="module")
def detector():
    return OCGNN(steps=30).fit(load_tables(*bank(0)), KNOWN)


def flags(detector, edges, accounts, nodes=IDS):
    return detector.predict(load_tables(edges, accounts, encoding=detector.encoding_), nodes)


@pytest.mark.parametrize("days", [10, 15, 36, 45, 90])
def test_an_export_of_another_length_keeps_the_rate(detector, days):
    assert 0.02 < flags(detector, *bank(1, days)).mean() < 0.09
    assert (detector.drift_.set_on, detector.drift_.wave) == ("held-out normals", 0)
    moved = {column.name: column for column in detector.drift_.columns}
    assert moved["degree"].old_median == 15 and moved["degree"].new_median == pytest.approx(days / 2, abs=1)
    assert "balance" not in moved


def test_another_month_like_the_first_keeps_the_threshold(detector):
    assert flags(detector, *bank(1)).mean() < 0.09
    assert detector.drift_.threshold == detector.threshold_ and not detector.drift_.notes


def test_other_accounts_in_other_units_get_an_alert_budget(detector):
    ids = np.char.add("X", IDS)
    edges, accounts = bank(1, ids=ids)
    assert flags(detector, edges.assign(amount=100 * edges.amount), accounts, ids).mean() == pytest.approx(
        0.05, abs=0.005
    )
    assert detector.drift_.set_on == "alert budget"
    mean = next(column for column in detector.drift_.columns if column.name == "mean amount (out)")
    assert mean.new_median == pytest.approx(100 * edges.groupby("from").amount.mean().median(), rel=0.02)
    assert mean.old_median == pytest.approx(mean.new_median / 100, rel=0.05)


def test_held_out_normals_are_found_by_id_at_any_position(detector):
    edges, accounts = bank(1, 45)
    expected = flags(detector, edges, accounts)
    assert (flags(detector, edges, accounts[::-1]) != expected).sum() <= 1  # one lies on the threshold
    assert detector.drift_.set_on == "held-out normals"


@pytest.mark.parametrize("days", [30, 45])
@pytest.mark.parametrize("kind", ["amounts", "payees", "ring"])
def test_a_wave_still_shows(detector, days, kind):
    (edges, accounts), random = bank(1, days), np.random.default_rng(2)
    if kind == "amounts":
        edges.loc[edges["from"].isin(IDS[BAD]), "amount"] *= 100
    else:
        payees = random.choice(IDS[BAD] if kind == "ring" else IDS, 40 * BAD.sum())
        amounts = random.lognormal(4, 1, len(payees))
        edges = pd.concat(
            [edges, pd.DataFrame({"from": IDS[BAD].repeat(40), "to": payees, "amount": amounts})]
        )
    found = flags(detector, edges, accounts)
    assert found[BAD].mean() > 0.9 and found[~BAD].mean() < 0.25
    assert detector.drift_.wave == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_in_a_graph_without_ids_a_wave_shows_and_a_wider_spread_is_drift(recipe):
    detector = quick(recipe=recipe).fit(random_graph(2000, 6000, 8), np.arange(0, 2000, 2))
    new = random_graph(2000, 6000, 8, seed=1)
    assert detector.predict(replace(new, x=new.x + np.float32(5) * BAD[:, None]))[BAD].mean() > 0.9
    for factor in (1.4, 2, 10):
        assert detector.predict(replace(new, x=new.x * np.float32(factor))).mean() < 0.08
        assert detector.drift_.moved and not detector.drift_.wave


def test_positions_are_the_same_nodes_only_where_the_graph_shows_it():
    def graph(seed, shift=0):
        random = np.random.default_rng(seed)
        return Graph.from_edges(random.integers(1000, size=(2, 4000)), random.normal(size=(1000, 4)) + shift)

    detector = quick().fit(graph(0), np.arange(500))
    for seed, set_on in [(0, "held-out normals"), (1, "alert budget")]:
        detector.predict(graph(seed, shift=3))
        assert detector.drift_.set_on == set_on


def test_dormant_accounts_do_not_hide_drift_in_the_active_ones():
    detector = OCGNN(steps=30).fit(load_tables(*bank(0, active=500)), KNOWN)
    assert flags(detector, *bank(1, 60, active=500)).mean() < 0.09


def test_the_training_graph_keeps_its_flags_whatever_unrelated_rows_are_added(detector):
    own, others = bank(0), bank(1, 90, np.array([f"B{number}" for number in range(6000)]))
    expected = detector.labels_[load_tables(*own).locate(IDS)]
    for tables in (own, [pd.concat(pair) for pair in zip(others, own, strict=True)]):
        assert (flags(detector, *tables) != expected).sum() <= (
            tables is not own
        )  # rounding, at the threshold
        assert detector.drift_.threshold == detector.threshold_ and not detector.drift_.notes


def test_a_small_graph_of_odd_nodes_is_no_evidence_of_drift(detector):
    edges, accounts = bank(1, ids=IDS[:30])
    assert flags(detector, edges.assign(amount=1e4 * edges.amount), accounts, IDS[:30]).all()


def test_a_few_nodes_get_the_flags_and_p_values_of_the_full_pass(detector):
    graph = load_tables(*bank(1, 45), encoding=detector.encoding_)
    table = detector.score_table(graph)
    nodes = table["score"].argsort()[[-1, 1000, -300]]
    few = detector.score_table(graph, graph.names(nodes))
    assert few["flagged"].tolist() == [True, False, False] and (few["score"] > detector.threshold_).all()
    np.testing.assert_array_equal(few["p_value"], table["p_value"][nodes])
    np.testing.assert_array_equal(table["flagged"], table["p_value"] <= 0.05)
    np.testing.assert_array_equal(table["score"], detector.decision_function(graph))
    explained = detector.explain(graph, graph.names(nodes))
    assert [(one.flagged, one.p_value) for one in explained] == [
        *zip(few["flagged"], few["p_value"], strict=True)
    ]


def test_in_a_large_sparse_graph_only_the_sample_is_read_beside_the_nodes():
    count, random = 100_000, np.random.default_rng(0)
    pairs, x = np.arange(count).reshape(-1, 2).T, random.standard_normal((count, 3), np.float32)
    detector = quick().fit(Graph.from_edges(pairs, x), np.arange(2000))
    unread = ~np.isin(np.arange(count) // 2, [*detector.model_.reference.positions // 2, *range(50)])
    x = x + 3
    moved = Graph.from_edges(pairs, x)
    expected = detector.score_table(moved)
    x[unread] = np.nan
    found = detector.score_table(moved, np.arange(100))
    assert detector.drift_.moved and np.isnan(moved.x).mean() > 0.8
    np.testing.assert_array_equal(found["flagged"], expected["flagged"][:100])
    np.testing.assert_allclose(found["p_value"], expected["p_value"][:100], atol=0.003)


def test_the_command_says_what_moved_and_the_model_holds_no_id(detector, tmp_path, capsys):
    detector.save(tmp_path / "run")
    assert not any(b"AC0" in path.read_bytes() for path in (tmp_path / "run").iterdir())
    edges, accounts = bank(1, 45)
    accounts.loc[:6, "country"] = "PT"
    edges.to_csv(tmp_path / "e.csv", index=False)
    accounts.to_csv(tmp_path / "a.csv", index=False)
    tables = "--edges", tmp_path / "e.csv", "--features", tmp_path / "a.csv"
    done = run_here(capsys, "score", tmp_path / "run", *tables, "--out", tmp_path / "out.csv", "--json")
    result = json.loads(done.out)
    assert result["flagged"] < 180 and result["drift"]["moved"]
    assert {"name": "degree", "old_median": 15, "new_median": 22} in result["drift"]["columns"]
    assert result["drift"]["new_categories"] == {"country": {"PT": 7}}
    for words in ("It is set again", "degree from 15 to 22", "New categories in country: 'PT' (7)"):
        assert words in done.err


def test_a_model_of_the_first_format_gets_a_budget_once_its_columns_have_moved():
    folder = Path(__file__).parents[1] / "fixtures" / "run-v1"
    detector, graph = OCGNN.load(folder, device="cpu"), load_dataset(folder / "graph.npz")
    assert np.array_equal(detector.predict(graph), detector.decision_function(graph) > detector.threshold_)
    moved = replace(graph, x=graph.x + 10)
    assert (detector.decision_function(moved) > detector.threshold_).mean() > 0.9
    assert detector.predict(moved).mean() == pytest.approx(0.05, abs=0.01)


def test_known_normals_from_the_best_connected_third_still_find_the_anomalies():
    demo = load_dataset("demo")
    known = (demo.y == 0) & (demo.degrees > np.quantile(demo.degrees, 2 / 3))
    biased = OCGNN().fit(demo, known)
    assert ranking_metrics(biased.decision_scores_[~known], demo.y[~known])["auroc"] > 0.95
    assert biased.labels_.mean() < 0.1 and not any("unlike" in note for note in biased.model_.notes)


def test_the_summary_says_when_the_known_normals_are_unlike_most_of_the_graph(tmp_path, capsys):
    edges, _ = bank(0, active=600)  # the best-connected third, and the others pay once
    edges = pd.concat([edges, pd.DataFrame({"from": IDS[600::2], "to": IDS[601::2], "amount": 5.0})])
    edges.to_csv(tmp_path / "e.csv", index=False)
    (tmp_path / "good.txt").write_text("\n".join(IDS[:600]))
    data = "--edges", tmp_path / "e.csv", "--normals", tmp_path / "good.txt"
    done = run_here(capsys, "train", *data, "--steps", 20, "--out", tmp_path / "run")
    assert re.search(
        r"The known normals are unlike most of the graph, so 7\d% of its nodes are flagged", done.out
    )
