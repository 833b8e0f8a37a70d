"""`shared_neighbors`, on every back end."""

import pytest
import torch

from ocgnn_scale.kernels import HUB_DEGREE, Neighbors, shared_neighbors, use_backend
from ocgnn_scale.kernels.parity import random_rows

DEGREES = [3, 0, 1, 300, 2, 40, 5, 4, 16, 17, 15, 33, 0, 64, 65, *[6] * 75]


def undirected(pairs, nodes):
    edges = torch.tensor(sorted({*pairs, *(pair[::-1] for pair in pairs)})).T
    return Neighbors.from_edges(edges, nodes)


@pytest.mark.parametrize(("index", "limit"), [(torch.int32, 1), (torch.int32, 4), (torch.int64, 2**31 - 1)])
def test_every_back_end_gives_the_very_values_of_the_reference(backend, index, limit):
    graph = random_rows(DEGREES, len(DEGREES), index)
    rows = graph.select(torch.tensor([-1, 3, *range(14 if backend.interpreted else 90)]))
    backend.assert_matches("shared_neighbors", graph, rows, graph.count < 50, limit, tolerance=0)


def test_no_rows_and_no_edges_are_taken(backend):
    graph = random_rows([0, 0], 2).to(backend.device)
    assert shared_neighbors(graph).tolist() == [0, 0]
    assert shared_neighbors(graph, slice(0, 0)).tolist() == []


def test_the_mean_is_twice_the_triangles_over_the_degree():
    nx = pytest.importorskip("networkx")
    other = nx.gnm_random_graph(200, 1500, seed=0)
    expected = [2 * count / max(other.degree[node], 1) for node, count in sorted(nx.triangles(other).items())]
    with use_backend("torch"):
        assert shared_neighbors(undirected(list(other.edges), 200)).tolist() == pytest.approx(expected)


def test_hubs_are_left_out_unless_the_mask_admits_them():
    rim = range(1, HUB_DEGREE + 2)
    wheel = undirected([*((0, v) for v in rim), *((v, v % len(rim) + 1) for v in rim)], len(rim) + 1)
    assert shared_neighbors(wheel)[:2].tolist() == [2, 1]
    everyone = torch.ones(len(rim) + 1, dtype=torch.bool)
    assert shared_neighbors(wheel, torch.tensor([1]), everyone).item() == pytest.approx(4 / 3)


def test_an_estimate_does_not_change_when_other_nodes_are_put_in_between():
    pairs = torch.randint(60, (600, 2), generator=torch.Generator().manual_seed(0))
    alone = undirected([tuple(pair) for pair in pairs.tolist()], 60)
    among = undirected([tuple(pair) for pair in [*(3 * pairs + 1).tolist(), *(3 * pairs[::2]).tolist()]], 180)
    estimate, exact = shared_neighbors(alone, limit=4), shared_neighbors(alone)
    assert torch.equal(shared_neighbors(among, limit=4)[1::3], estimate)
    assert not torch.equal(estimate, exact)
    assert estimate.mean().item() == pytest.approx(exact.mean().item(), rel=0.05)
