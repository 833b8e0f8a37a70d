"""The default preset with confirmed cases, dismissed alerts and labels that are trained on."""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from ocgnn_scale import OCGNN, Graph, InputError
from ocgnn_scale.datasets.protocol import Roles, choose_protocol
from ocgnn_scale.decision.splits import positives_and_negatives
from ocgnn_scale.detectors import forest as forests
from ocgnn_scale.engine.split import fold_of
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.fitting import fit
from ocgnn_scale.gnn.encoder import ENCODERS
from ocgnn_scale.storage.modelfile import save_model
from tests.commands import read_metrics, run_here
from tests.samples import unfitted

NODES = np.arange(3000)
FRAUD = NODES < 120
CASES = NODES[:30]


def random_graph(x, rng, **options):
    return Graph.from_edges(rng.integers(len(x), size=(2, 3 * len(x))), x, **options)


def banded(seed=0):
    """Fraud lies in a narrow band in the middle of two columns, so it is neither unusual nor linear."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((3000, 8))
    x[FRAUD, 2:4] *= 0.1
    return random_graph(x, rng, y=FRAUD)


def quality(scores, truth, *known):
    rest = np.setdiff1d(NODES, np.concatenate(known))
    return ranking_metrics(scores[rest], truth[rest])


@pytest.fixture(scope="module")
def taught():
    return OCGNN().fit(banded(), anomalies=CASES)


def test_the_forest_finds_a_band_and_names_its_columns(taught):
    graph = banded(1)
    scores = taught.decision_function(graph)
    assert ranking_metrics(scores, FRAUD)["auroc"] > 0.95
    why = taught.explain(graph, [int(scores[FRAUD].argmax())])[0]
    assert next(iter(why.views)) == "forest" and "confirmed cases" in why.reasons[0]
    assert {feature["name"] for feature in why.features[:2]} == {"feature 2", "feature 3"}


def test_the_forests_contributions_add_up_to_its_value(taught):
    forest, run = taught.model_.operators["forest"], taught.model_.executor(banded())
    found = [forest.contributions(row)[0].sum() for row in forest.inputs.at(run, NODES[100:140])]
    torch.testing.assert_close(torch.stack(found) + forest.values[:, 0].mean(), run["forest"][100:140])


def test_a_saved_model_gives_the_same_table(taught, tmp_path):
    taught.save(tmp_path)
    np.testing.assert_array_equal(OCGNN.load(tmp_path).decision_function(banded()), taught.decision_scores_)


@pytest.mark.parametrize(
    "damage", [lambda c: c + 42, lambda c: c - 1, lambda c: c[:, 1:], lambda c: c.float()]
)
def test_trees_that_would_read_out_of_bounds_are_refused_on_loading(taught, tmp_path, damage):
    model = copy.deepcopy(taught.model_)
    model.operators["forest"].columns = damage(model.operators["forest"].columns)
    save_model(model, tmp_path)
    with pytest.raises(InputError, match="is damaged"):
        OCGNN.load(tmp_path)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    graph = banded()
    protocol = choose_protocol(graph, normals=NODES[2800:], anomalies=CASES, dismissed=NODES[500:520])
    fit(OCGNN(steps=4), graph, protocol, checkpoint_path=tmp_path / "saved")
    resumed, whole = (
        fit(OCGNN(steps=8), graph, protocol, checkpoint_path=p) for p in (tmp_path / "saved", None)
    )
    assert resumed.resumed_from_step == 4
    np.testing.assert_equal(resumed.columns, whole.columns)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_folds_network_learns_the_cases_and_never_sees_its_own_fold(encoder):
    """The cases are noise, so only a network that was trained on one can set it apart."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1200, 60))
    graph, cases = Graph.from_edges([[0], [1]], x), np.arange(2, 82)
    found = fit(OCGNN(encoder=encoder, steps=80), graph, choose_protocol(graph, anomalies=cases))
    network, nodes = found.model.network, np.arange(1200)
    each = network.folds.distances(network.embeddings(found.run), network.sphere.center).numpy()
    seen, unseen = (each[nodes, (fold_of(nodes) + shift) % 4] for shift in (1, 0))
    assert ranking_metrics(seen, np.isin(nodes, cases))["auroc"] > 0.85
    assert ranking_metrics(unseen, np.isin(nodes, cases))["auroc"] < 0.62
    np.testing.assert_allclose(network.held_out_values(found.run, nodes) ** 2, unseen, rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"hidden": 63}], ids=["cross-fitted", "one network"])
def test_labels_that_are_noise_give_chance_metrics_although_they_are_trained_on(settings):
    rng = np.random.default_rng(0)
    graph = random_graph(rng.standard_normal((600, 30)), rng, y=rng.random(600) < 0.25)
    detector = OCGNN(steps=100, **settings).fit(graph, label_use="train")
    assert ranking_metrics(detector.decision_scores_, graph.y)["auroc"] > 0.8
    assert ranking_metrics(detector.test_scores_, detector.protocol_.truth)["auroc"] < 0.58


def test_a_tables_fraud_column_of_ones_and_blanks_is_trained_on(tmp_path, capsys):
    graph, ids = banded(), np.char.add("a", NODES.astype(str))
    edges = pd.DataFrame({"source": ids[graph.indices], "target": ids.repeat(graph.degrees)})
    nodes = pd.DataFrame(graph.x).add_prefix("f").assign(id=ids, is_fraud=np.where(NODES < 30, "1", ""))
    edges.to_csv(tmp_path / "edges.csv", index=False)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / "dismissed.txt").write_text("a500\nclosed\na501\n")
    flags = {"edges": "edges.csv", "features": "nodes.csv", "dismissed": "dismissed.txt", "out": "run"}
    done = run_here(capsys, "train", "--steps", 20, *(f"--{k}={tmp_path / v}" for k, v in flags.items()))
    assert done.status == 0 and "Training uses 30 confirmed cases, 2 dismissed alerts." in done.out
    assert "dismissed.txt: skipped 1 of 3 ids" in done.out
    metrics = read_metrics(tmp_path / "run")
    assert metrics["known"] == {"normals": 0, "anomalies": 30, "dismissed": 2}
    assert metrics["recall"] > 0.3 and metrics["auroc"] is None and metrics["precision"] is None
    scores = pd.read_csv(tmp_path / "run" / "scores.csv").set_index("node")["score"][ids].to_numpy()
    assert quality(scores, FRAUD, CASES)["auroc"] > 0.95
    assert "a500" not in json.dumps(json.loads((tmp_path / "run" / "config.json").read_text()))


@pytest.mark.parametrize("normals", [None, NODES[2000:]], ids=["cases", "cases and normals"])
def test_anomalies_that_resemble_no_case_are_still_flagged(normals):
    """Some nodes form cliques, and some are a little off in every column. No one value is extreme."""
    rng = np.random.default_rng(0)
    x, clique, odd = rng.standard_normal((3000, 30)), NODES[200:212], NODES[300:315]
    x[:60, :4] = 2 + 0.3 * x[:60, :4]
    x[odd] = -2.2 * np.sign(x[odd])
    x[odd, :4] = -2
    edges = np.hstack([rng.integers(3000, size=(2, 9000)), np.reshape(np.meshgrid(clique, clique), (2, -1))])
    detector = OCGNN(steps=50).fit(Graph.from_edges(edges, x), normals, CASES)
    assert detector.labels_[30:60].mean() > 0.9
    assert detector.labels_[odd].all() and detector.labels_[clique].mean() > 0.8
    assert np.median(detector.decision_scores_[30:60]) > np.median(detector.decision_scores_[odd])


def test_a_week_of_verdicts_raises_precision_among_the_nodes_not_yet_reviewed():
    """Fraud and some harmless accounts are equally unusual, so the first alerts hold both."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 12))
    x[FRAUD, :3] += 2.5
    x[120:300, 3:6] += 2.5
    graph = random_graph(x, rng)
    before = OCGNN(steps=50).fit(graph).decision_scores_
    alerts = np.argsort(-before)[:70]  # ten a day
    after = OCGNN(steps=50).fit(graph, anomalies=alerts[FRAUD[alerts]], dismissed=alerts[~FRAUD[alerts]])
    found = [
        quality(scores, FRAUD, alerts)["average_precision"] for scores in (before, after.decision_scores_)
    ]
    assert found[1] > found[0] + 0.4
    assert after.labels_.sum() == 150  # dismissed alerts are no normals, so the budget stands


def test_dismissed_alerts_lower_the_nodes_that_are_like_them():
    """Harmless accounts share two of the fraud's three marks, and are few among the unlabelled."""
    rng = np.random.default_rng(0)
    x, harmless = rng.standard_normal((3000, 12)), NODES[120:200]
    x[:200, :2] += 3
    x[FRAUD, 2] += 1
    x[harmless, 3] += 1.5
    graph = random_graph(x, rng)
    plain, told = (OCGNN(steps=50).fit(graph, anomalies=CASES, dismissed=d) for d in (None, harmless[:40]))
    nodes = np.concatenate([NODES[30:120], harmless[40:]])
    before, after = (ranking_metrics(d.decision_scores_[nodes], FRAUD[nodes])["auroc"] for d in (plain, told))
    assert after > before + 0.03


@pytest.mark.slow
def test_the_false_alarm_rate_holds_with_cases_and_dismissed_alerts():
    rates = []
    for seed in range(5):
        known = 300 + np.random.default_rng(seed).permutation(2700)[:1500]  # 300 are held out
        detector = OCGNN(seed=seed, steps=40).fit(banded(seed), known, CASES, dismissed=NODES[120:150])
        rates.append(detector.labels_[np.setdiff1d(NODES[300:], known)].mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.019)  # 3 standard errors


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0.8, 1), (3, 0, 0.1)])
def test_a_few_cases_count_for_less_where_the_unlabelled_nodes_are_mostly_anomalous(shift, least, most):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 8))
    x[:2500, 0] += shift
    run = unfitted(random_graph(x, rng))[1]
    run.compute("x")
    split = positives_and_negatives(run, Roles(NODES[2500:], anomalies=NODES[:10]))
    assert least <= np.isin(split.suspects, NODES[:10]).mean() <= most


def test_on_a_large_graph_the_forest_is_skipped_only_where_it_adds_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(forests, "_LARGE", 1000)
    graph = banded()
    linear = replace(graph, x=graph.x + 5 * (NODES < 2200)[:, None].astype(np.float32))
    needed, spared = (OCGNN(steps=20).fit(one, NODES[2500:]) for one in (graph, linear))
    assert "forest" in needed.model_.head.reads
    spared.save(tmp_path)
    loaded = OCGNN.load(tmp_path)
    assert "forest" not in loaded.model_.head.reads
    np.testing.assert_array_equal(loaded.decision_function(linear), spared.decision_scores_)
    assert loaded.explain(linear, [110])[0].views["forest"] == 0


@pytest.mark.parametrize("cases", [[6], [3, 6]])
@pytest.mark.parametrize("normals", [None, [0, 1, 2, 5], [0, 1, 2, 4, 5, 7]])
def test_a_tiny_graph_with_a_case_or_two_gets_finite_scores_and_explanations(cases, normals):
    graph = Graph.from_edges([[0, 1, 2, 2, 3], [1, 2, 0, 3, 4]], np.random.default_rng(0).random((8, 2)))
    detector = OCGNN(steps=3).fit(graph, normals, cases)
    assert np.isfinite(detector.decision_scores_).all()
    for found in detector.explain(graph, [7, 2]):
        assert np.isfinite([entry["contribution"] for entry in found.features + found.neighbors]).all()
