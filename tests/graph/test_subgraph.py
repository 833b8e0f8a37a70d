import numpy as np
import pytest

from ocgnn_scale import Graph
from ocgnn_scale.graph import induced, neighborhood
from ocgnn_scale.system import memory
from tests.graph.test_build import matrix


@pytest.fixture(params=[(False, False), (True, True)], ids=["plain", "weighted-directed"])
def graph(request, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_BYTES", 64)  # many chunks, and rows longer than one
    weighted, directed = request.param
    rng = np.random.default_rng(0)
    return Graph.from_edges(
        (rng.random((2, 400)) ** 2 * 290).astype(int),
        rng.standard_normal((300, 3)),
        y=rng.integers(3, size=300),
        weights=rng.random(400) + 0.1 if weighted else None,
        ids=[f"n{node}" for node in range(300)],
        directed=directed,
        splits={"test": np.arange(0, 300, 7)},
    )


def gcn(graph, layers):
    scale = 1 / np.sqrt(graph.strengths + 1.0)[:, None]
    h = graph.x + graph.degrees[:, None]
    for _ in range(layers):
        h = np.tanh(scale * (matrix(graph) @ (scale * h) + scale * h))
    return h


@pytest.mark.parametrize("hops", [0, 1, 2, 3])
def test_a_model_gives_the_full_graphs_outputs_on_a_neighborhood(graph, hops):
    nodes = [40, 299, 9, 40]
    ball, inside, original = neighborhood(graph, nodes, hops)
    assert original[inside].tolist() == nodes
    assert ball.names(inside).tolist() == ["n40", "n299", "n9", "n40"]
    np.testing.assert_allclose(gcn(ball, hops)[inside], gcn(graph, hops)[nodes], rtol=1e-6)


def test_a_neighborhood_is_the_ball_with_an_empty_rim(graph):
    step = (matrix(graph) > 0) | np.eye(300, dtype=bool)
    ball, _, original = neighborhood(graph, [9], 2)
    np.testing.assert_array_equal(original, np.flatnonzero((step @ step)[9]))
    np.testing.assert_array_equal(np.diff(ball.indptr), (graph.degrees * step[9])[original])
    np.testing.assert_array_equal(ball.degrees, graph.degrees[original])


def test_an_induced_graph_keeps_nothing_of_the_other_nodes(graph):
    keep = np.random.default_rng(1).random(300) < 0.6
    part, expected = induced(graph, keep), matrix(graph)[keep][:, keep]
    np.testing.assert_array_equal(matrix(part), expected)
    np.testing.assert_array_equal(part.degrees, (expected > 0).sum(axis=1))
    np.testing.assert_array_equal(part.x, graph.x[keep])
    np.testing.assert_array_equal(part.y, graph.y[keep])
    assert part.names(part.splits["test"]).tolist() == [f"n{v}" for v in range(0, 300, 7) if keep[v]]
