import numpy as np
import pytest
import torch
from scipy import sparse

from ocgnn_scale import Graph, kernels
from ocgnn_scale.graph.normalization import adjacency, laplacian
from tests.samples import random_graph

PATH = Graph.from_edges([[0, 1], [1, 2]], weights=[1.0, 3.0], num_nodes=4)  # 0 - 1 - 2, and 3 alone


@pytest.mark.parametrize("kind", ["combinatorial", "symmetric"])
def test_laplacian_equals_scipys(kind):
    graph = random_graph(weighted=True)
    matrix = sparse.csr_array((graph.weights, graph.indices, graph.indptr))
    matrix.resize(60, 60)
    expected = sparse.csgraph.laplacian(matrix.toarray(), normed=kind == "symmetric")
    np.testing.assert_allclose(laplacian(graph, kind).toarray(), expected, rtol=1e-5, atol=1e-6)


def test_random_walk_laplacian_equals_a_hand_worked_one():
    expected = [[1, -1, 0, 0], [-0.25, 1, -0.75, 0], [0, -1, 1, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(laplacian(PATH, "random-walk").toarray(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("normalization", "self_loops", "second_row"),
    [
        ("none", False, [1, 0, 3, 0]),
        ("none", True, [1, 1, 3, 0]),
        ("random-walk", False, [0.25, 0, 0.75, 0]),
        ("random-walk", True, [0.2, 0.2, 0.6, 0]),
        ("symmetric", False, [1 / 4**0.5, 0, 3 / 12**0.5, 0]),
        ("symmetric", True, [1 / 10**0.5, 0.2, 3 / 20**0.5, 0]),
    ],
)
def test_adjacency_equals_a_hand_worked_one(normalization, self_loops, second_row):
    matrix = kernels.aggregate(torch.eye(4), adjacency(PATH, normalization, self_loops))
    np.testing.assert_allclose(matrix[1], second_row, rtol=1e-6)
    np.testing.assert_allclose(matrix[3], [0, 0, 0, self_loops])
