"""A gross outlier in anything that the graph holds is flagged, and the promised rate holds on new graphs."""

import itertools

import numpy as np
import pytest

from ocgnn_scale import OCGNN, Graph

NODES, PLANTED = 800, 7
KINDS = ("value", "beside a placeholder", "heavy edges in", "heavy edges out", "hub in", "hub out")


def draw(law, rng, width, nodes=NODES):
    """Edges, features and weights. Each column has its own unit and offset, and one of four shapes."""
    shape, unit = law.integers(4, size=width), 10.0 ** law.uniform(-6, 6, width)
    size, community = (nodes, width), np.arange(nodes) % 4
    normal = law.normal(size=(4, width))[community] + rng.normal(size=size)
    columns = normal, np.exp(normal / 2), rng.poisson(3, size), rng.random(size) < 0.1
    x = (np.choose(shape, columns) + law.choice([0, 20], width)) * unit
    sources = rng.integers(nodes, size=4 * nodes)
    edges = np.stack([sources, 4 * rng.integers(nodes // 4, size=len(sources)) + community[sources]])
    return edges, x, unit, rng.lognormal(0, 0.5, len(sources)) * 10 ** law.uniform(-3, 3)


def plant(kind, rng, edges, x, unit, weights):
    side, column = int(kind.endswith("in")), rng.integers(x.shape[1])
    if kind in KINDS[:2]:
        x[PLANTED, column] += rng.choice([-1, 1]) * 10 ** rng.uniform(2.7, 4) * unit[column]
        if kind == "beside a placeholder":
            x[400 : 400 + rng.choice([1, 80]), column] = 1e9 * unit[column]
        return edges, x, weights
    added = np.stack([rng.choice(NODES, 300 if "hub" in kind else 2, replace=False)] * 2)
    added[side] = PLANTED
    added_weights = np.full(added.shape[1], np.median(weights) * (1 if "hub" in kind else 1e4))
    return np.hstack([edges, added]), x, np.append(weights, added_weights)


@pytest.mark.parametrize(
    ("seed", "kind", "when", "with_normals"),
    [
        (seed, *case)
        for seed, case in enumerate(itertools.product(KINDS, ["training", "later"], [False, True]))
    ],
)
def test_a_gross_outlier_is_flagged(seed, kind, when, with_normals):
    rng = np.random.default_rng(seed)
    width, directed = rng.choice([1, 5, 40, 128, 129, 300]), bool(rng.integers(2))
    weighted = "heavy" in kind or rng.integers(2)

    def graph(planted):
        edges, x, unit, weights = draw(np.random.default_rng([seed, 1]), rng, width)
        if planted:
            edges, x, weights = plant(kind, rng, edges, x, unit, weights)
        return Graph.from_edges(edges, x, weights=weights if weighted else None, directed=directed)

    # With known normals of one community alone, the learned detectors take nearly all the weight.
    normals = np.arange(11, NODES, rng.choice([2, 4])) if with_normals else None
    first = graph(when == "training")
    detector = OCGNN(steps=20, directed=directed).fit(first, normals)
    scored = first if when == "training" else graph(True)
    assert detector.predict(scored)[PLANTED]
    assert detector.decision_function(scored, [PLANTED]) == pytest.approx(
        detector.decision_function(scored)[PLANTED], rel=1e-3
    )


def test_nothing_changes_abruptly_between_128_and_129_features():
    rng = np.random.default_rng(0)
    edges, x, _, _ = draw(rng, rng, 129, nodes=3000)
    x[:60, :40] = x[1:61, :40]  # in part, the features of another community
    narrow, wide = (OCGNN(steps=20).fit(Graph.from_edges(edges, x[:, :width])) for width in (128, 129))
    assert np.corrcoef(narrow.decision_scores_, wide.decision_scores_)[0, 1] > 0.95
    assert wide.threshold_ == pytest.approx(narrow.threshold_, rel=0.05)


@pytest.mark.parametrize("width", [300, 1500])
def test_the_saved_threshold_holds_on_a_new_graph_with_wide_features_and_few_nodes(width):
    first, new = (
        Graph.from_edges(*draw(np.random.default_rng(0), np.random.default_rng(seed), width, 2000)[:2])
        for seed in (1, 2)
    )
    detector = OCGNN(steps=50).fit(first, np.random.default_rng(0).choice(2000, 1400, replace=False))
    assert (detector.decision_function(new) > detector.threshold_).mean() == pytest.approx(0.05, abs=0.03)


def test_features_near_the_largest_float_get_finite_scores():
    rng = np.random.default_rng(0)
    graph = Graph.from_edges(rng.integers(400, size=(2, 2000)), np.sign(rng.normal(size=(400, 6))) * 3e38)
    assert np.isfinite(OCGNN(steps=5).fit(graph).decision_scores_).all()


def test_an_explanation_names_the_gross_column_in_either_direction():
    rng = np.random.default_rng(0)
    edges, x, unit, weights = draw(rng, rng, 5)
    edges, x, weights = plant("hub out", rng, edges, x, unit, weights)
    graph = Graph.from_edges(edges, x, directed=True)
    [found] = OCGNN(steps=5, directed=True).fit(graph).explain(graph, [PLANTED])
    assert found.features[0]["name"] == "number of neighbours (out)"
