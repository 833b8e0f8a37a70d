"""pyg-lib, torch-sparse and torch-scatter as oracles of our kernels, and the `pyg` back end in use."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, Graph, NeighborLoader, load_dataset
from ocgnn_scale.kernels import (
    Neighbors,
    aggregate,
    aggregate_distance,
    attend,
    sample_neighbors,
    use_backend,
)
from ocgnn_scale.kernels.parity import random_values
from tests.sampling.timed_graphs import STEPS, timed_graph

pyg_lib = pytest.importorskip("pyg_lib")
torch_scatter = pytest.importorskip("torch_scatter")
torch_sparse = pytest.importorskip("torch_sparse")

NODES = 300


@pytest.fixture(scope="module")
def graph():
    """Heavy-tailed, and its last nodes have no edges."""
    rng = np.random.default_rng(0)
    edges = (rng.random((2, 1500)) ** 2 * (NODES - 5)).astype(np.int64)
    return Graph.from_edges(edges, rng.standard_normal((NODES, 9), np.float32))


@pytest.fixture(scope="module")
def csr(graph):
    return torch.tensor(graph.indptr), torch.tensor(graph.indices).long()


@pytest.fixture(scope="module")
def rows(csr):
    return Neighbors.from_csr(csr[0], csr[1].int())


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    upstream = random_values(*ours.shape, seed=7).detach()
    gradients = (torch.autograd.grad(result, inputs, upstream) for result in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_aggregating_equals_torch_sparse(csr, rows, reduce):
    x = random_values(NODES, 9, seed=1)
    matrix = torch_sparse.SparseTensor(rowptr=csr[0], col=csr[1], sparse_sizes=(NODES, NODES))
    assert_same_with_gradients(aggregate(x, rows, reduce=reduce), matrix.matmul(x, reduce), [x])


def test_the_fused_op_equals_torch_scatter_and_then_a_distance(csr, rows):
    x, weight, center = random_values(NODES, 9, seed=1), random_values(9, 4, seed=2), torch.ones(4)
    z = torch_scatter.segment_csr(x[csr[1]], csr[0], reduce="mean") @ weight
    ours = aggregate_distance(x, rows, center, weight)
    assert_same_with_gradients(ours, (z - center).square().sum(1), [x, weight])


def test_attention_equals_pyg_libs_softmax(csr, rows):
    x, source, target = (random_values(size, 6, seed=seed) for seed, size in enumerate([NODES, 1, 1]))
    looped = torch_sparse.SparseTensor(rowptr=csr[0], col=csr[1], sparse_sizes=(NODES, NODES)).set_diag()
    (indptr, column, _), row = looped.csr(), looped.storage.row()
    logits = torch.nn.functional.leaky_relu((x @ source.T)[column] + (x @ target.T)[row], 0.2)
    theirs = torch_scatter.segment_csr(pyg_lib.ops.softmax_csr(logits, indptr) * x[column], indptr)
    assert_same_with_gradients(attend(x, rows, source, target), theirs, [x, source, target])


def test_whole_neighbourhoods_hold_the_edges_that_pyg_lib_finds(graph, csr):
    seeds = torch.tensor([8, 2, NODES - 1, 5])
    row, column, nodes, *_ = pyg_lib.sampler.neighbor_sample(*csr, seeds, [-1, -1])
    block = next(iter(NeighborLoader(graph, seeds, (-1, -1)))).blocks[0]
    own, places = block.entries()
    ours = zip(block.own[own].tolist(), block.indices[places].tolist(), strict=True)
    assert sorted(ours) == sorted(zip(nodes[row].tolist(), nodes[column].tolist(), strict=True))


def test_a_sample_is_as_large_as_pyg_libs(csr, rows):
    row = pyg_lib.sampler.neighbor_sample(*csr, torch.arange(NODES), [5])[0]
    assert torch.equal(sample_neighbors(rows, rows.own, 5, key=0).count.long(), row.bincount(minlength=NODES))


def test_the_back_ends_sample_follows_key_and_stream_and_leaves_torchs_generator_alone(rows):
    state = torch.get_rng_state()
    with use_backend("pyg"):
        draws = [
            tuple(sample_neighbors(rows, rows.own, 3, key, stream).indices.tolist())
            for key, stream in [(1, 0), (1, 0), (2, 0), (1, 1), (1 + 2**32, 0)]
        ]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4
    assert torch.equal(state, torch.get_rng_state())


def test_the_back_end_samples_repeated_nodes_from_their_own_rows_with_their_weights(rows):
    weighted, nodes = rows._replace(weight=torch.arange(len(rows.indices)).float()), [0, -1, 7, 0, NODES - 1]
    with use_backend("pyg"):
        sample = sample_neighbors(weighted, torch.tensor(nodes), 4, key=3)
    row, entries = sample.entries()
    places, whole = sample.weight[entries].long(), rows.select(torch.tensor(nodes))
    assert sample.count.tolist() == [4, 0, 4, 4, 0]
    assert torch.equal(sample.indices[entries], rows.indices[places])
    assert ((whole.start[row] <= places) & (places < (whole.start + whole.count)[row])).all()


@pytest.mark.parametrize("encoder", ["sage", "sage-max", "gcn", "gat", "gin"])
def test_the_back_end_trains_the_same_model_when_no_neighbour_is_left_out(graph, encoder):
    settings = {"recipe": "paper", "encoder": encoder, "fanout": (-1, -1), "steps": 3, "dropout": 0.1}
    theirs, ours = (
        OCGNN(backend=name, **settings).fit(graph).decision_function(graph) for name in ("pyg", "auto")
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-2 * ours.std())


def test_the_back_end_finds_the_demos_anomalies():
    from sklearn.metrics import roc_auc_score

    demo = load_dataset("demo")
    known = (demo.y == 0) & (np.arange(demo.num_nodes) % 3 == 0)
    for recipe, least in [("default", 0.97), ("paper", 0.78)]:  # the paper's score is the network's alone
        detector = OCGNN(backend="pyg", recipe=recipe, steps=60).fit(demo, normals=known)
        assert roc_auc_score(demo.y[~known], detector.decision_function(demo)[~known]) > least


def test_a_data_with_a_sparse_tensor_scores_as_its_graph_does(graph, csr):
    from torch_geometric.data import Data

    adj_t = torch_sparse.SparseTensor(rowptr=csr[0], col=csr[1], sparse_sizes=(NODES, NODES))
    scores = [
        OCGNN(recipe="paper", steps=3).fit(given).decision_function(given)
        for given in (graph, Data(torch.tensor(graph.x), adj_t=adj_t))
    ]
    np.testing.assert_array_equal(*scores)


def eligible_edges(batch, edges):
    return sorted(zip(batch.tolist(), edges.tolist(), strict=True))


@pytest.mark.parametrize("backend", ["auto", "pyg"])
@pytest.mark.parametrize(
    ("strategy", "fanout"), [("uniform", [-1, -1]), ("uniform", [999, 999]), ("last", [4, 3, 2])]
)
@pytest.mark.parametrize("timed", ["edge_time", "node_time"])
def test_temporal_sampling_finds_the_edges_that_pyg_lib_finds(timed, strategy, fanout, backend):
    """pyg-lib takes what is at or before a time, and we what is before it: its times are a step earlier."""
    rng = np.random.default_rng(1)
    graph = timed_graph(NODES, 1500, directed=True)
    (events,) = graph.events
    if timed == "edge_time":
        kept = np.flatnonzero(events.sources != events.targets)
        sources, targets, times = events.sources[kept], events.targets[kept], events.times[kept]
        names = events.row_numbers[kept]
    else:
        graph = replace(graph, events=(), node_times=rng.integers(STEPS, size=NODES).astype(float))
        sources, targets = graph.indices, np.arange(NODES).repeat(graph.degrees)
        names, times = np.arange(len(sources)), graph.node_times[sources]
    order = np.lexsort((times, targets))
    indptr = torch.tensor(np.r_[0, np.bincount(targets, minlength=NODES).cumsum()])
    stamps = torch.tensor(times[order] if timed == "edge_time" else graph.node_times).long()
    seeds, moments = torch.tensor(rng.integers(40, size=30)), torch.tensor(rng.integers(STEPS, size=30))

    def theirs(seed_time):
        row, _, nodes, places, *_ = pyg_lib.sampler.neighbor_sample(
            *(indptr, torch.tensor(sources[order]).long(), seeds, fanout),
            **{timed: stamps, "seed_time": seed_time, "disjoint": True, "temporal_strategy": strategy},
        )
        return eligible_edges(nodes[row, 0], names[order][places])

    with use_backend(backend):
        loader = NeighborLoader(
            graph, seeds, fanout, times=moments, temporal_strategy=strategy, shuffle=False
        )
        found = next(iter(loader)).subgraph()
    ours = eligible_edges(found.batch[found.edge_index[1]], found.e_id)
    assert len(ours) > 300
    assert ours == theirs(moments - 1)
    assert ours != theirs(moments)
