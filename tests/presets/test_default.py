from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, Graph, load_dataset
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.errors import InputError
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.gnn.encoder import ENCODERS
from ocgnn_scale.graph import induced

DETECTORS = ("sphere", "contrast", "forest", "features", "affinity", "structure", "novelty", "extremes")


@pytest.fixture(scope="module")
def demo():
    return load_dataset("demo")


@pytest.fixture(scope="module")
def normals(demo):
    return np.flatnonzero(demo.y == 0)[::4]


@pytest.fixture(scope="module")
def fitted(demo, normals):
    return OCGNN().fit(demo, normals)


def auroc(scores, anomalous):
    return ranking_metrics(scores, anomalous)["auroc"]


def edges_of(graph):
    return np.stack([graph.indices, np.arange(graph.num_nodes).repeat(graph.degrees)])


def test_it_finds_the_planted_anomalies_and_shares_out_each_score(demo, fitted):
    table = fitted.score_table(demo)
    assert list(table) == ["score", "flagged", "p_value", *(f"share_{name}" for name in DETECTORS), "group"]
    assert auroc(table["score"], demo.y) > 0.97
    np.testing.assert_array_equal(table["score"], fitted.decision_scores_)
    np.testing.assert_array_equal(table["flagged"], table["p_value"] <= 0.05)
    np.testing.assert_allclose(sum(table[f"share_{name}"] for name in DETECTORS), 1, atol=1e-3)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_training_pushes_out_a_class_that_the_normals_lack(encoder):
    """Communities differ in all features but one, which alone shows the class. So an untrained network, or
    one whose optimiser does nothing, cannot tell the classes apart."""
    rng, community = np.random.default_rng(0), np.arange(4000) // 10
    x, y = rng.normal(size=(400, 32))[community] + 0.3 * rng.normal(size=(4000, 32)), community % 5 < 2
    x[:, 0] = y + 0.1 * rng.normal(size=4000)
    sources = rng.integers(4000, size=12_000)
    graph = Graph.from_edges([sources, 10 * community[sources] + rng.integers(10, size=12_000)], x, y=y * 2)
    protocol = choose_protocol(graph)
    for settings, low, high in (
        ({"lr": 1e-12, "steps": 1}, 0, 0.8),
        ({}, 0.95, 1.01),
    ):
        detector = OCGNN(encoder=encoder, **settings).fit(graph, protocol=protocol)
        sphere = detector.model_.network.sphere
        distances = np.square(detector.embed(graph) - sphere.center.numpy()).sum(1)
        assert low < auroc(distances[protocol.test], protocol.truth) < high
    assert auroc(detector.decision_scores_[protocol.test], protocol.truth) > 0.93
    assert 0.05 < sphere.outside_share() < 0.15
    trained = distances[protocol.roles.normals]
    assert float(sphere.radius2) == pytest.approx(np.quantile(trained, 0.9), rel=0.02)


def test_a_saved_model_gives_the_same_table(demo, fitted, tmp_path):
    fitted.save(tmp_path)
    np.testing.assert_equal(OCGNN.load(tmp_path).score_table(demo), fitted.score_table(demo))


def test_scores_do_not_depend_on_how_nodes_are_numbered(demo, fitted):
    order = np.random.default_rng(0).permutation(demo.num_nodes)
    shuffled = Graph.from_edges(np.argsort(order)[edges_of(demo)], demo.x[order])
    np.testing.assert_allclose(fitted.decision_function(shuffled), fitted.decision_scores_[order], atol=1e-3)


@pytest.mark.parametrize("fanout", [(5,), (5, 5), (3, 3, 3)])
def test_a_neighborhood_gives_the_scores_of_the_whole_graph(fanout):
    rng, ring = np.random.default_rng(0), np.arange(600)
    edges = np.stack([ring.repeat(2), (ring.repeat(2) + rng.integers(1, 4, 1200)) % 600])
    graph = Graph.from_edges(edges, rng.standard_normal((600, 5)), weights=rng.random(1200) + 0.5)
    detector, nodes = OCGNN(fanout=fanout, steps=5).fit(graph, ring[::3]), [400, 7, 400, 222, 90]
    np.testing.assert_allclose(
        detector.decision_function(graph, nodes), detector.decision_scores_[nodes], 1e-4
    )


@pytest.mark.slow
def test_the_false_alarm_rate_holds_for_unknown_normals():
    graph, rates = load_dataset("synthetic:6000,30000,16"), []
    for seed in range(8):
        known = np.random.default_rng(seed).permutation(6000)[:2500]  # 500 are held out
        p_values = OCGNN(seed=seed, steps=60).fit(graph, known).score_table(graph)["p_value"]
        rates.append([(np.delete(p_values, known) <= rate).mean() for rate in (0.01, 0.05)])
    np.testing.assert_array_less(abs(np.mean(rates, 0) - [0.01, 0.05]), [0.005, 0.011])  # 3 standard errors


def test_held_out_normals_are_treated_just_like_unknown_ones(demo):
    """That is what makes p-values true: swapping the two kinds changes the threshold, and no score."""
    nodes, protocol = np.flatnonzero(demo.y == 0), choose_protocol(demo)
    found = []
    for held_out in (nodes[400:500], nodes[500:600]):
        roles = replace(protocol.roles, normals=nodes[:400], validation=held_out)
        found.append(OCGNN(steps=20).fit(demo, protocol=replace(protocol, roles=roles)))
    np.testing.assert_array_equal(found[0].decision_scores_, found[1].decision_scores_)
    assert found[0].threshold_ != found[1].threshold_


def test_a_rate_that_the_normals_are_too_few_for_is_refused_before_training(demo, normals, fitted):
    with pytest.raises(InputError, match="at least 999 held-out"):
        OCGNN(false_alarm_rate=0.001).fit(demo, normals, callback=pytest.fail)
    with pytest.raises(InputError, match="at least 999 held-out"):
        fitted.predict(demo, false_alarm_rate=0.001)


@pytest.mark.parametrize(
    ("count", "note"), [(1, "alert budget"), (4, "50%, the least"), (45, "10%, the least")]
)
def test_with_very_few_normals_it_finishes_and_says_what_it_could_promise(demo, normals, count, note):
    detector = OCGNN(steps=5).fit(demo, normals[:count])
    assert np.isfinite(detector.decision_scores_).all()
    assert note in detector.model_.notes[-1]


def test_without_labels_it_flags_a_budget_and_gives_no_p_values(demo):
    table = OCGNN().fit(demo).score_table(demo)
    assert auroc(table["score"], demo.y) > 0.97
    assert table["flagged"].sum() == 150
    assert "p_value" not in table


@pytest.mark.parametrize("with_normals", [False, True])
def test_known_anomalies_teach_it_a_kind_that_is_otherwise_invisible(with_normals):
    rng = np.random.default_rng(0)
    x, anomalous = rng.standard_normal((3000, 20)), np.arange(3000) < 60
    x[anomalous, :4] = 1 + 0.3 * x[anomalous, :4]  # together, but nowhere unusual
    graph = Graph.from_edges(rng.integers(3000, size=(2, 9000)), x)
    normals = np.arange(2700, 3000) if with_normals else None
    blind, taught = (OCGNN().fit(graph, normals, known).decision_scores_ for known in (None, np.arange(20)))
    assert auroc(blind[20:], anomalous[20:]) < 0.65
    assert auroc(taught[20:], anomalous[20:]) > 0.75


@pytest.mark.parametrize("with_normals", [False, True])
def test_cliques_are_found_in_a_graph_with_no_features(with_normals):
    background = load_dataset("synthetic:5000,40000,1")
    cliques = np.random.default_rng(0).choice(5000, (10, 10), replace=False)
    edges = [edges_of(background), *(np.reshape(np.meshgrid(c, c), (2, -1)) for c in cliques)]
    anomalous = np.isin(np.arange(5000), cliques)
    normals = np.flatnonzero(~anomalous)[::6] if with_normals else None
    detector = OCGNN().fit(Graph.from_edges(np.hstack(edges)), normals)
    assert auroc(detector.decision_scores_, anomalous) > 0.95


def test_with_no_unlabelled_node_it_trains_on_the_papers_loss_and_finds_later_anomalies(demo):
    clean = induced(demo, demo.y == 0)
    detector = OCGNN().fit(clean, np.arange(clean.num_nodes))
    assert min(detector.history_.loss) > 0  # exposure's logarithm is absent
    assert not detector.model_.operators["contrast"].weight.any()
    assert auroc(detector.decision_function(demo), demo.y) > 0.9


@pytest.mark.parametrize(
    "options",
    [
        *({"encoder": name} for name in ("sage-max", "gcn", "gat", "gin", "mlp")),
        *({"precision": name} for name in ("bf16", "fp16")),
        *({"scaling": name} for name in ("center", "none")),
        {"precompute": "off", "backend": "torch"},
    ],
    ids=str,
)
def test_it_detects_and_explains_under_other_settings(demo, normals, options):
    detector = OCGNN(steps=20, **options).fit(demo, normals)
    assert auroc(detector.decision_scores_, demo.y) > 0.95
    top = int(detector.decision_scores_.argmax())
    assert detector.explain(demo, [top])[0].reasons


@pytest.mark.parametrize("width", [0, 1, 200])
@pytest.mark.parametrize("normals", [None, [0, 1, 2, 5]])
def test_a_tiny_graph_with_lone_nodes_gets_finite_scores_and_explanations(width, normals):
    x = np.random.default_rng(0).standard_normal((8, width))
    graph = Graph.from_edges([[0, 1, 2, 2, 3], [1, 2, 0, 3, 4]], x)
    detector = OCGNN(steps=5).fit(graph, normals)
    assert np.isfinite(detector.decision_scores_).all()
    for found in detector.explain(graph, [7, 2]):
        assert np.isfinite([entry["contribution"] for entry in found.features + found.neighbors]).all()


def test_shifting_and_rescaling_features_changes_no_score(demo, normals, fitted):
    moved = replace(demo, x=(demo.x * np.logspace(-6, 9, 16) + np.logspace(-4, 11, 16)).astype(np.float32))
    scores = OCGNN().fit(moved, normals).decision_scores_
    assert np.corrcoef(scores, fitted.decision_scores_)[0, 1] > 0.999


@pytest.mark.parametrize("normals", [None, np.arange(1000, 2000)], ids=["no labels", "normals"])
def test_a_blatant_value_in_one_feature_outranks_nodes_that_are_mildly_odd_in_every_detector(normals):
    graph = load_dataset("synthetic:4000,30000,64")
    x = graph.x.copy()
    x[np.arange(20), np.arange(20)] += 15
    scores = OCGNN().fit(replace(graph, x=x), normals).decision_scores_
    assert ranking_metrics(scores, np.arange(4000) < 20)["average_precision"] > 0.9


def test_an_enormous_value_in_a_new_graph_gets_the_top_score(demo, fitted):
    x = demo.x.copy()
    x[17, 3] = torch.finfo(torch.float32).max
    assert fitted.decision_function(replace(demo, x=x)).argmax() == 17
