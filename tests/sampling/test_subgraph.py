"""A batch as one graph: PyG's layout, and PyG's rule of sampling each node once."""

import numpy as np
import pytest
import torch

from ocgnn_scale import Graph, NeighborLoader
from ocgnn_scale.gnn.sampling import BlockSampler
from ocgnn_scale.graph.normalization import adjacency, as_tensor
from ocgnn_scale.kernels import use_backend

KEY = torch.tensor([3])


@pytest.fixture(scope="module")
def graph():
    rng = np.random.default_rng(0)
    edges, x = rng.integers(300, size=(2, 1500)), rng.normal(size=(300, 5))
    return Graph.from_edges(edges, x, y=np.arange(300) % 7, weights=rng.random(1500) + 0.5, directed=True)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("fanout", [(3,), (4, 2, 3), (-1, 2), (2, -1), (0, 3, 0, 2, 0)])
def test_each_node_is_sampled_once_at_the_hop_that_first_meets_it(graph, fanout, backend):
    seeds = [7, -1, 250, 3, -1]
    with use_backend(backend):
        batch = BlockSampler(adjacency(graph), as_tensor(graph.x), fanout)(torch.tensor(seeds), KEY)
    subgraph = batch.subgraph()
    nodes, fanout = subgraph.n_id.tolist(), [size for size in fanout if size]
    assert nodes[: subgraph.batch_size] == seeds
    assert len(set(nodes)) == len(nodes) - 1  # the two paddings
    assert subgraph.gather(batch.x)[1].count_nonzero() == 0

    hop = np.repeat(np.arange(len(fanout) + 1), subgraph.num_sampled_nodes)
    source, target = subgraph.edge_index.numpy()
    assert np.bincount(hop[target]).tolist() == subgraph.num_sampled_edges
    for place, node in enumerate(nodes):
        row = graph.neighbors(node).tolist() if node >= 0 else []
        most = [*fanout, 0][hop[place]]
        found = [nodes[i] for i in source[target == place]]
        assert len(set(found)) == len(found) == (len(row) if most == -1 else min(len(row), most))
        weights = [graph.weights[graph.indptr[node] + row.index(neighbor)] for neighbor in found]
        assert subgraph.edge_weight[target == place].tolist() == weights
        if hop[place]:
            assert hop[target[source == place]].min() == hop[place] - 1


def test_a_pyg_model_gives_the_seeds_what_it_gives_them_on_the_whole_graph(graph):
    model = pytest.importorskip("torch_geometric.nn").GraphSAGE(5, 8, num_layers=2)
    targets = np.repeat(np.arange(300), graph.degrees)
    expected = model(as_tensor(graph.x), torch.from_numpy(np.stack([graph.indices, targets])))
    seeds = [9, 200, 9, 41]
    data = next(iter(NeighborLoader(graph, seeds, (-1, -1), shuffle=False))).to_pyg()
    assert data.validate()
    assert data.y[: data.batch_size].tolist() == [seed % 7 for seed in seeds]
    trimming = {
        "num_sampled_nodes_per_hop": data.num_sampled_nodes,
        "num_sampled_edges_per_hop": data.num_sampled_edges,
    }
    for options in ({}, trimming):
        torch.testing.assert_close(model(data.x, data.edge_index, **options)[:4], expected[seeds])
