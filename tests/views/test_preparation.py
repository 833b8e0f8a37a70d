import networkx as nx
import numpy as np
import pytest
import torch

from ocgnn_scale import Graph
from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.ranks import SOLO
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory
from ocgnn_scale.views.passes import Passes
from ocgnn_scale.views.preparation import COMPONENTS, profile
from ocgnn_scale.views.triangles import HUB_DEGREE, shared_neighbors

ALL = slice(None)


def random_graph(width, nodes=300, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((nodes, width), np.float32) * 0.97 ** np.arange(width, dtype=np.float32) + 5
    return Graph.from_edges(rng.integers(nodes - 3, size=(2, 8 * nodes)), x, **options)  # 3 nodes are alone


def dense(graph):
    matrix = np.zeros((graph.num_nodes,) * 2)
    rows = np.arange(graph.num_nodes).repeat(graph.degrees)
    matrix[rows, graph.indices] = 1 if graph.weights is None else graph.weights
    return matrix


def standardized(values):
    return (values - values.mean(0)) / values.std(0)


def test_shared_neighbors_are_twice_the_triangles_over_the_degree():
    other = nx.powerlaw_cluster_graph(5000, 3, 0.6, seed=0)
    other.remove_nodes_from([node for node, degree in other.degree if degree > HUB_DEGREE])
    other = nx.convert_node_labels_to_integers(other)
    graph = Graph.from_edges(np.array(other.edges), num_nodes=len(other))
    expected = [2 * count / max(other.degree[node], 1) for node, count in sorted(nx.triangles(other).items())]
    np.testing.assert_allclose(shared_neighbors(Passes(graph, SOLO)), expected, rtol=1e-6)


def test_a_hub_is_passed_over_as_a_neighbor():
    wheel = nx.wheel_graph(HUB_DEGREE + 2)  # a rim node shares 2 nodes with the hub, and 1 with the next
    shared = shared_neighbors(Passes(Graph.from_edges(np.array(wheel.edges)), SOLO))
    assert shared.tolist() == [2] + [1] * (HUB_DEGREE + 1)


@pytest.mark.parametrize("weighted", [False, True])
def test_prepared_rows_follow_their_formulas(weighted):
    graph = random_graph(7, weights=np.linspace(0.5, 3, 2400) if weighted else None)
    found, matrix = profile(graph, Settings(), Statistics(), SOLO), dense(graph)
    mean, links = matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-9), np.sign(matrix)
    x, degree = standardized(graph.x.astype(float)), np.log1p(graph.degrees)
    norm = np.linalg.norm(x, axis=1)
    unit = x / norm[:, None]
    around = mean @ unit
    shared = (links @ links * links).sum(1) / np.maximum(graph.degrees, 1)
    columns = degree, (unit * around).sum(1), np.linalg.norm(around, axis=1), np.log(norm + 1e-3)
    structure = np.stack([*columns, mean @ degree, np.log1p(shared)], 1)
    np.testing.assert_allclose(found.x, np.hstack([x, standardized(structure)]), atol=1e-3)


def test_wide_features_keep_their_leading_components_and_the_length_of_the_rest():
    graph, statistics = random_graph(200), Statistics()
    found = profile(graph, Settings(), statistics, SOLO)
    centred = (graph.x - graph.x.mean(0)) * statistics["feature_scale"].numpy()
    kept = found.features(ALL).square().sum(1)
    best = np.square(np.linalg.svd(centred, compute_uv=False)[:COMPONENTS]).sum()
    assert float(kept.sum()) == pytest.approx(best, rel=1e-3)
    assert float(kept.mean()) == pytest.approx(COMPONENTS, rel=1e-3)
    np.testing.assert_allclose(kept + found.residual.square(), np.square(centred).sum(1), rtol=1e-3)


@pytest.mark.parametrize("width", [7, 200])
def test_a_new_graph_is_put_on_the_old_scale(width):
    graph, statistics = random_graph(width), Statistics()
    before = profile(graph, Settings(), statistics, SOLO)
    saved = {name: tensor.clone() for name, tensor in statistics.items()}
    x = graph.x.copy()
    x[100:] += 50
    after = profile(Graph(graph.indptr, graph.indices, x), Settings(), statistics, SOLO)
    torch.testing.assert_close(after.features(ALL)[:100], before.features(ALL)[:100])
    torch.testing.assert_close(dict(statistics), saved, rtol=0, atol=0)


def test_the_size_of_chunks_changes_nothing(monkeypatch):
    graph, statistics = random_graph(200), Statistics()
    whole = profile(graph, Settings(), statistics, SOLO)
    monkeypatch.setattr(memory, "CHUNK_BYTES", 20_000)
    torch.testing.assert_close(profile(graph, Settings(), statistics, SOLO).x, whole.x, rtol=1e-4, atol=1e-4)
