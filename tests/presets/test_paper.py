from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, Graph, TrainingError, load_dataset
from ocgnn_scale.datasets.protocol import Roles, choose_protocol
from ocgnn_scale.evaluation.metrics import ranking_metrics
from tests.samples import quick, random_graph, state


def mean_auroc(graph, normal_class, seeds, **settings):
    found = []
    for seed in range(seeds):
        protocol = choose_protocol(graph, normal_class=normal_class, seed=seed)
        scores = OCGNN(recipe="paper", seed=seed, **settings).fit(graph, protocol=protocol).decision_scores_
        found.append(ranking_metrics(scores[protocol.test], protocol.truth)["auroc"])
    return np.mean(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "normal_class", "encoder", "least"),
    [("cora", 2, "sage", 0.95), ("citeseer", 3, "sage", 0.8)]
    + [("cora", 2, encoder, 0.9) for encoder in ("gcn", "gat", "gin", "sage-max")],
)
def test_other_classes_are_found(shared_data, name, normal_class, encoder, least):
    assert mean_auroc(load_dataset(shared_data / f"{name}.npz"), normal_class, 5, encoder=encoder) >= least


def test_centre_and_radius_come_from_the_training_normals_alone():
    graph, normals = random_graph(3000, 9000), np.arange(0, 3000, 3)
    graph, trained = replace(graph, x=graph.x + 100), Roles(normals).hold_out(0)[0]
    untrained = quick(scaling="none", steps=1, lr=1e-12).fit(graph, normals)
    np.testing.assert_allclose(
        untrained.model_.network.sphere.center, untrained.embed(graph)[trained].mean(0), 1e-4
    )

    detector = quick(scaling="none").fit(graph, normals)
    sphere = detector.model_.network.sphere
    distances = np.square(detector.embed(graph) - sphere.center.numpy()).sum(1)
    assert torch.equal(sphere.center, untrained.model_.network.sphere.center)
    assert float(sphere.radius2) == pytest.approx(np.quantile(distances[trained], 0.9), 0.01)
    np.testing.assert_allclose(detector.decision_scores_ + float(sphere.radius2), distances, 1e-3)


@pytest.mark.parametrize("beta", [0.1, 0.3])
@pytest.mark.parametrize("batch_size", [64, 1000])
def test_about_beta_of_the_normals_lie_outside_in_training_and_after(beta, batch_size):
    detector = quick(beta=beta, batch_size=batch_size, steps=150, dropout=0.2).fit(random_graph(3000, 9000))
    assert detector.model_.network.metrics()["outside_share"] == pytest.approx(beta, abs=0.02)
    assert detector.labels_.mean() == pytest.approx(beta, abs=0.01)


def test_training_changes_every_weight_and_lowers_the_loss():
    graph = load_dataset("demo")
    before, trained = state(quick(steps=1, lr=1e-12).fit(graph)), quick(steps=100).fit(graph)
    for name, weight in trained.model_.network.named_parameters():
        assert (weight - before[name]).abs().mean() > 1e-3
    assert trained.history_.loss[-1] < trained.history_.loss[0] / 2
    assert before["sphere.center"].abs().min() >= 1e-3 and trained.decision_scores_.std() > 1e-3


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_weights_forced_to_zero_are_reported_as_a_collapse(recipe):
    with pytest.raises(TrainingError, match="collapsed"):
        quick(recipe=recipe, lr=1e-9, weight_decay=1e9).fit(load_dataset("demo"), np.arange(500))


def test_divergence_stops_training():
    with pytest.raises(TrainingError, match=r"diverged.*step \d+;"):
        quick(lr=1e6, steps=100_000).fit(random_graph())


@pytest.mark.parametrize("rate", [None, 0.2])
def test_the_paper_recipe_keeps_the_false_alarm_rate_on_a_new_graph(rate):
    detector = quick(steps=200, false_alarm_rate=rate).fit(random_graph(4000, 12_000, 40), np.arange(2500))
    assert detector.predict(random_graph(4000, 12_000, 40, seed=1)).mean() == pytest.approx(
        rate or 0.05, rel=0.4
    )


def test_the_paper_recipe_flags_few_of_coras_test_normals(shared_data):
    graph = load_dataset(shared_data / "cora.npz")
    protocol = choose_protocol(graph)
    flagged = OCGNN(recipe="paper").fit(graph, protocol=protocol).labels_[protocol.test]
    assert flagged[~protocol.truth].mean() < 0.1 and flagged[protocol.truth].mean() > 0.5


@pytest.mark.parametrize("recipe", ["paper", "default"])
@pytest.mark.parametrize("encoder", ["gcn", "gat", "gin"])
def test_a_triangle_whose_nodes_the_encoder_cannot_tell_apart_is_no_collapse(recipe, encoder):
    triangle = Graph.from_edges([[0, 1, 2], [1, 2, 0]], np.random.default_rng(0).normal(size=(3, 4)))
    assert np.isfinite(OCGNN(recipe=recipe, encoder=encoder).fit(triangle).decision_scores_).all()


def test_planted_cliques_are_found_without_features():
    random, members = np.random.default_rng(0), np.arange(60).reshape(4, 15)
    cliques = np.concatenate([np.stack(np.meshgrid(nodes, nodes)).reshape(2, -1) for nodes in members], 1)
    graph = Graph.from_edges(np.concatenate([random.integers(3000, size=(2, 9000)), cliques], 1))
    scores = OCGNN(recipe="paper").fit(graph, np.arange(1000, 2000)).decision_scores_
    assert ranking_metrics(scores, np.arange(3000) < 60)["auroc"] > 0.97
