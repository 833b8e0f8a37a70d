import json
from dataclasses import replace

import numpy as np
import pytest

from ocgnn_scale import OCGNN, Graph, InputError, evaluate
from ocgnn_scale.datasets.protocol import Roles, choose_protocol
from ocgnn_scale.evaluation import trials
from ocgnn_scale.evaluation.baselines import Baselines, classifiers
from ocgnn_scale.evaluation.metrics import precision_at, ranking_metrics
from tests.commands import run_here

NODES = np.arange(600)
FRAUD = NODES < 60


@pytest.fixture(scope="module")
def graph():
    """Fraud shows only in the neighbours' features: each fraud links to three of the last 20 nodes."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 4))
    x[580:, 0] += 4
    edges = np.hstack([rng.integers(580, size=(2, 900)), [NODES[:60].repeat(3), rng.integers(580, 600, 180)]])
    return Graph.from_edges(edges, x, y=FRAUD)


def test_the_table_has_the_model_its_detectors_and_the_baselines(graph):
    found = evaluate(graph, OCGNN(steps=30), seeds=2, known_anomalies=20, baselines=True, top=10)
    summary = found.summary()
    assert {"default", "without the network", "sphere alone", "isolation forest"} < summary.keys()
    for method in ("default", "forest alone", *classifiers()):
        assert summary[method]["auroc"]["mean"] > 0.9, method
    assert summary["features alone"]["auroc"]["mean"] < 0.65
    values = [run["average_precision"] for run in found.runs["affinity alone"]]
    spread = {"mean": np.mean(values), "std": np.std(values, ddof=1)}
    assert spread["std"] > 0 and summary["affinity alone"]["average_precision"] == pytest.approx(spread)
    assert "Precision in top 10" in str(found) and "580 nodes, of which 40 are anomalies" in str(found)


def test_the_command_gives_the_figures_of_train(capsys, tmp_path):
    flags = ["--dataset", "demo", "--steps", 5, "--seed", 3, "--json"]
    trained = json.loads(run_here(capsys, "train", *flags, "--out", tmp_path).out)
    evaluated = json.loads(run_here(capsys, "evaluate", *flags, "--seeds", 1).out)
    assert evaluated["methods"]["default"]["auroc"] == {"mean": pytest.approx(trained["auroc"]), "std": 0}


@pytest.mark.parametrize(
    ("normals", "cases", "counts"), [(0.15, 0, (81, 0)), (80, 20, (80, 20)), (0, 0.5, (0, 30))]
)
def test_revealed_nodes_leave_the_test(graph, normals, cases, counts):
    found = trials.revealed(choose_protocol(graph, reveal_labels=False), normals, cases, seed=0)
    assert tuple(found.roles.counts().values())[:2] == counts
    assert np.array_equal(found.test, np.setdiff1d(NODES, found.roles.known))
    assert FRAUD[found.roles.anomalies].all() and np.array_equal(found.truth, FRAUD[found.test])


@pytest.mark.parametrize("normals", [None, NODES[100:200]])
def test_five_runs_hide_each_known_node_once(graph, normals):
    runs = [trials.cross_validated(graph, Roles(normals, anomalies=NODES[:12]), run, 0) for run in range(5)]
    assert sorted(np.concatenate([run.test[run.truth] for run in runs])) == list(range(12))
    assert not any(np.isin(run.test, run.roles.known).any() for run in runs)


def test_a_list_of_cases_alone_can_be_evaluated(graph):
    found = evaluate(replace(graph, y=None), OCGNN(steps=5), seeds=1, anomalies=NODES[:40])
    assert found.runs["default"][0]["auroc"] > 0.9 and "unlabelled nodes count as normal" in found.notes[0]


def test_baselines_score_no_unlabelled_node_by_a_fit_that_saw_it():
    """Else the unlabelled nodes, which stand in as positives, would all score near 1."""
    noise = Graph.from_edges([[0], [1]], np.random.default_rng(0).standard_normal((600, 30)))
    scores = Baselines(noise).scores(Roles(NODES[:150]), NODES, seed=0)["RF-Graph"]
    assert ranking_metrics(scores, NODES >= 150)["auroc"] > 0.8  # the normals were seen
    assert scores[150:].mean() == pytest.approx(0.52, abs=0.05)


def test_nodes_that_tie_for_the_last_place_share_it():
    assert precision_at(np.array([9, 5, 5, 5, 5, 1]), np.array([1, 1, 0, 0, 0, 1]), 3) == 0.5


@pytest.mark.parametrize(
    ("labelled", "options", "message"),
    [
        (True, {"known_anomalies": 60}, "leaves none to test on"),
        (True, {"known_normals": 2.5}, "a share below 1 or a whole number"),
        (True, {"known_normals": -1}, "a share below 1 or a whole number"),
        (True, {"seeds": 0}, "seeds is 0"),
        (True, {"top": 0}, "top is 0"),
        (True, {"known_normals": 0.1, "label_use": "train"}, "label_use cannot be train"),
        (False, {}, "needs labels, or at least 5 confirmed cases"),
        (False, {"known_anomalies": 30}, "30 of the 0 labelled anomalies"),
    ],
)
def test_impossible_requests_are_named(graph, labelled, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(graph if labelled else replace(graph, y=None), **options)
