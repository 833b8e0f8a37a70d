"""Sampling by relation, through the public loader."""

import numpy as np
import pytest
import torch

from ocgnn_scale import InputError, NeighborLoader, kernels
from ocgnn_scale.gnn.sampling.relations import relation_fanouts
from tests.typed_samples import shops

BUYS, BOUGHT, LIES_IN = (
    ("shop", "rev_buys", "user"),
    ("user", "buys", "shop"),
    ("city", "rev_lies_in", "shop"),
)


def edges_by_hop(batch):
    """For the seeds' hop and then the next: {(relation, source, target)} as positions in the graph."""
    first, last = batch.blocks
    found = []
    for block, sources in ((last, first.nodes), (first, None)):
        found.append(set())
        for key, rows in block.relations.items():
            row, places = rows.entries()
            source = rows.indices[places] if sources is None else sources[key[0]][rows.indices[places]]
            found[-1] |= {
                (key, *pair) for pair in zip(source.tolist(), block.nodes[key[2]][row].tolist(), strict=True)
            }
    return found


def first_batch(graph, seeds, fanout, **options):
    return next(iter(NeighborLoader(graph, seeds, fanout, shuffle=False, **options)))


def test_each_relation_gives_its_own_fanout_of_its_own_edges():
    graph = shops()
    batch = first_batch(graph, np.arange(20), {BUYS: [2, 0], BOUGHT: [0, 3], LIES_IN: [5, -1]})
    relations = {relation.key: relation for relation in graph.relations}
    assert [set(block.relations) for block in batch.blocks] == [{BOUGHT, LIES_IN}, {BUYS}]
    for block, key, most in [(1, BUYS, 2), (0, BOUGHT, 3), (0, LIES_IN, 99)]:
        degrees = relations[key].degrees[batch.blocks[block].nodes[key[2]]]
        assert batch.blocks[block].relations[key].count.tolist() == np.minimum(degrees, most).tolist()
    edges = edges_by_hop(batch)
    assert all(source in relations[key].neighbors(target) for key, source, target in set.union(*edges))
    assert int(batch.sampled_edges) == sum(map(len, edges))


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_samples_are_the_same_on_any_back_end_and_however_the_seeds_are_shared_out(backend):
    if reason := kernels.backends.obstacle(backend, torch.device("cpu")):
        pytest.skip(reason)
    graph = shops()
    with kernels.use_backend("numba"):
        expected = edges_by_hop(first_batch(graph, np.arange(8), (2, 2)))
    with kernels.use_backend(backend):
        halves = [edges_by_hop(first_batch(graph, np.arange(rank, 8, 2), (2, 2))) for rank in range(2)]
    assert [a | b for a, b in zip(*halves, strict=True)] == expected


def test_more_than_four_relations_into_a_type_share_four_fanouts():
    keys = [("a", f"r{i}", "a") for i in range(30)] + [("a", "to", "b"), ("b", "rev_to", "a")]
    first, second, third = relation_fanouts(keys, "a", (15, 10, -1))
    assert set(first.values()) == {1} and ("a", "to", "b") not in first
    assert second["a", "to", "b"] == 10 and set(third.values()) == {-1}


def test_to_pyg_gives_what_pygs_own_loader_gives():
    pytest.importorskip("torch_geometric")
    from torch_geometric.data import HeteroData
    from torch_geometric.nn import SAGEConv, to_hetero

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = SAGEConv((-1, -1), 5), SAGEConv((-1, -1), 3)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index).relu(), edge_index)

    graph, seeds = shops(weighted=True), np.array([30, 47, 41])
    data, whole = (first_batch(graph, nodes, [-1] * hops).to_pyg() for nodes, hops in ((seeds, 2), (None, 3)))
    assert isinstance(data, HeteroData) and data.validate() and data["user"].batch_size == 3
    assert data["user"].n_id[:3].tolist() == seeds.tolist() and data["user"].y[:3].tolist() == [0, 2, 2]
    assert data["user"].num_nodes == sum(data["user"].num_sampled_nodes) < 48
    assert len(data[BUYS].edge_weight) == data[BUYS].num_edges == sum(data[BUYS].num_sampled_edges)
    for relation in graph.relations:
        source, target = whole[relation.key].edge_index
        pairs = torch.stack([whole[relation.target].n_id[target], whole[relation.source].n_id[source]], 1)
        assert sorted(pairs.tolist()) == [
            [v, u] for v in range(len(relation.degrees)) for u in relation.neighbors(v)
        ]

    def embed(batch):
        x = {name: torch.nn.functional.pad(x, (0, 1), value=1) for name, x in batch.x_dict.items()}
        return network(x, {key: batch[key].edge_index for key in data.edge_types} | extra)["user"]

    extra = {("shop", "lies_in", "city"): torch.zeros(2, 0, dtype=torch.int64)}
    network = to_hetero(Network(), (data.node_types, [*data.edge_types, *extra]))
    torch.testing.assert_close(embed(data)[:3], embed(whole)[seeds])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanout": {("user", "likes", "user"): [2]}}, "no relation .*likes.*; it has"),
        ({"fanout": {BUYS: [2], BOUGHT: [2, 2]}}, "same length"),
        ({"fanout": {BUYS: [-2]}}, "a fanout of .*rev_buys"),
        ({"self_loops": True}, "no self loops"),
    ],
)
def test_a_mistake_in_the_loaders_arguments_is_named(options, message):
    with pytest.raises(InputError, match=message):
        NeighborLoader(shops(), **options)
