"""`NeighborLoader(times=)`: each seed sees the graph as it was before its own time."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import Graph, InputError, NeighborLoader, kernels
from ocgnn_scale.graph.events import Events
from tests.sampling.timed_graphs import BUYS, PAYS, STEPS, USES, timed_graph, typed_timed_graph

SEEDS, TIMES = [0, 3, 0, 7, 21, 1], [25, 12, 6, STEPS, 0, 18.5]


def first_batch(graph, fanout, **options):
    return next(iter(NeighborLoader(graph, SEEDS, fanout, times=TIMES, shuffle=False, **options)))


def counts_before(graph, relation, time):
    """[targets, sources] the weight of the edges before a time, counted one by one."""
    source, name, target = relation
    matrix = np.zeros((graph.types[target].num_nodes, graph.types[source].num_nodes))
    for events in graph.events:
        past = events.between(-np.inf, time)
        weights = 1 if past.weights is None else past.weights
        if name == events.key[1]:
            np.add.at(matrix, (past.targets, past.sources), weights)
        if name == f"rev_{events.key[1]}" or (
            name == events.key[1] and source == target and not graph.directed
        ):
            np.add.at(matrix, (past.sources, past.targets), weights)
    if name.endswith("uses"):
        rows = next(one for one in graph.relations if one.key == relation)
        matrix[np.arange(len(matrix)).repeat(rows.degrees), rows.indices] = 1
    if source == target:
        np.fill_diagonal(matrix, 0)
    return matrix


def power(degrees, exponent):
    return np.where(degrees > 0, np.maximum(degrees, 1e-9) ** exponent, exponent == 0)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("fanout", [(-1, -1), (99, 99)])
@pytest.mark.parametrize(
    ("normalization", "left", "right", "loops"),
    [("random-walk", -1, 0, False), ("none", 0, 0, False), ("symmetric", -0.5, -0.5, True)],
)
def test_two_layers_equal_dense_products_on_each_seeds_past(
    directed, fanout, normalization, left, right, loops
):
    graph = timed_graph(40, 200, directed, weighted=not directed)
    batch = first_batch(graph, fanout, normalization=normalization, self_loops=loops)
    found = kernels.aggregate(kernels.aggregate(batch.x, batch.blocks[0]), batch.blocks[1])
    for row, seed, time in zip(found, SEEDS, TIMES, strict=True):
        matrix = counts_before(graph, ("node", "edges", "node"), time) + loops * np.eye(40)
        matrix = power(matrix.sum(1), left)[:, None] * matrix * power(matrix.sum(1), right)
        np.testing.assert_allclose(row, (matrix @ matrix @ graph.x)[seed], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(
    ("normalization", "left", "right"), [("random-walk", -1, 0), ("symmetric", -0.5, -0.5)]
)
def test_two_layers_over_relations_equal_dense_products_on_each_seeds_past(
    directed, normalization, left, right
):
    graph = typed_timed_graph(directed)
    batch = first_batch(graph, (-1, 99), normalization=normalization)
    x = batch.x
    for block in batch.blocks:
        terms = {name: [kernels.Term(x[name], rows, torch.eye(4))] for name, rows in block.own.items()}
        for (source, _, target), rows in block.relations.items():
            terms[target].append(kernels.Term(x[source], rows, torch.eye(4)))
        x = {name: kernels.aggregate_relations(parts) for name, parts in terms.items()}
    for row, seed, time in zip(x["user"], SEEDS, TIMES, strict=True):
        dense = {name: part.x for name, part in graph.types.items()}
        for _ in range(2):
            inputs = dict(dense)
            for relation in graph.relations:
                matrix = counts_before(graph, relation.key, time)
                matrix = power(matrix.sum(1), left)[:, None] * matrix * power(matrix.sum(0), right)
                dense[relation.target] = dense[relation.target] + matrix @ inputs[relation.source]
        np.testing.assert_allclose(row, dense["user"][seed], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_each_sampled_edge_is_named_and_is_earlier_than_its_own_seed_at_every_hop(strategy):
    graph = timed_graph(40, 400)
    (events,), batch = graph.events, first_batch(graph, (3, 2, 2), temporal_strategy=strategy)
    for depth, block in enumerate(batch.blocks):
        row, places = block.entries()
        edges, trees, read = batch.edges[depth][places], batch.trees[depth][row], block.indices[places]
        assert len(edges) > 10
        assert (batch.edge_table.time[edges] < batch.seed_time[trees]).all()
        if depth:
            assert torch.equal(batch.trees[depth - 1][read], trees)
            read = batch.nodes[depth - 1][read]
        ends = np.sort([read, batch.nodes[depth][row]], 0)
        np.testing.assert_array_equal(ends, np.sort([events.sources[edges], events.targets[edges]], 0))


def test_edges_from_the_seeds_time_on_change_no_batch():
    graph = timed_graph(40, 400)
    cut = replace(graph, events=(graph.events[0].between(-np.inf, 20),))
    whole, past = (
        next(iter(NeighborLoader(one, SEEDS, (3, 2), times=20, normalization="symmetric")))
        for one in (graph, cut)
    )
    for ours, theirs in zip(whole.blocks, past.blocks, strict=True):
        assert torch.equal(ours.indices, theirs.indices)
        assert torch.equal(ours.weight, theirs.weight)


def test_the_last_edges_are_the_latest_and_dates_may_be_text():
    days = np.arange("2026-03-01", "2026-03-07", dtype="datetime64[D]")
    sources, targets = np.arange(1, 7, dtype=np.int32), np.zeros(6, np.int32)
    events = Events(("node", "edges", "node"), sources, targets, days.astype("datetime64[s]").astype(float))
    graph = replace(Graph.from_edges([sources, targets]), events=(events,))
    for times in (["2026-03-05", "2026-03-02T00:01"], days[[4, 2]]):
        loader = NeighborLoader(graph, [0, 0], (3,), times=times, temporal_strategy="last", shuffle=False)
        assert next(iter(loader)).blocks[0].indices.tolist() == [2, 3, 4, 1, 2, -1]


def test_a_neighbour_with_a_time_of_its_own_is_hidden_until_after_it():
    years = np.random.default_rng(0).integers(STEPS, size=40).astype(float)
    graph = replace(timed_graph(40, 200), node_times=years)
    for given in (graph, replace(graph, events=())):
        found = first_batch(given, (-1,)).subgraph()
        for tree, (seed, time) in enumerate(zip(SEEDS, TIMES, strict=True)):
            linked = (
                counts_before(graph, ("node", "edges", "node"), time if given.events else np.inf)[seed] > 0
            )
            met = found.n_id[found.edge_index[0, found.edge_index[1] == tree]]
            assert set(met.tolist()) == set(np.flatnonzero(linked & (years < time)))


def test_shuffled_seeds_keep_their_times_and_say_where_they_stood():
    batches = list(NeighborLoader(timed_graph(40, 200), SEEDS, (2,), 4, times=TIMES, seed=1))
    places = torch.cat([batch.input_id for batch in batches]).tolist()
    assert sorted(places) == list(range(6)) != places
    assert torch.cat([batch.seeds for batch in batches]).tolist() == [SEEDS[place] for place in places]
    assert torch.cat([batch.seed_time for batch in batches]).tolist() == [TIMES[place] for place in places]


def test_pygs_layers_on_the_disjoint_graph_give_what_the_blocks_give():
    nn = pytest.importorskip("torch_geometric.nn")
    graph = timed_graph(40, 200, directed=True)
    batch, (events,), mean = first_batch(graph, (-1, -1)), graph.events, nn.SimpleConv("mean")
    data = batch.to_pyg()
    ours = kernels.aggregate(kernels.aggregate(batch.x, batch.blocks[0]), batch.blocks[1])
    torch.testing.assert_close(mean(mean(data.x, data.edge_index), data.edge_index)[: data.batch_size], ours)
    assert torch.equal(*data.batch[data.edge_index])
    assert len(set(zip(data.batch.tolist(), data.n_id.tolist(), strict=True))) == data.num_nodes
    table = np.stack([events.sources, events.targets, events.times])[:, events.row_numbers.argsort()]
    np.testing.assert_array_equal(
        table[:, data.e_id], np.vstack([data.n_id[data.edge_index], data.edge_time])
    )
    assert data.seed_time.tolist() == TIMES


def test_a_typed_batch_becomes_disjoint_heterodata_with_its_edges_named():
    pytest.importorskip("torch_geometric")
    graph = typed_timed_graph(directed=True)
    data = first_batch(graph, (3, 2), temporal_strategy="last").to_pyg()
    for key, events in zip((PAYS, BUYS), graph.events, strict=True):
        (source, target), edges = data[key].edge_index, data[key].edge_number
        assert len(edges)
        assert torch.equal(data[key[0]].batch[source], data[key[2]].batch[target])
        assert (data[key].edge_time < data["user"].seed_time[data[key[2]].batch[target]]).all()
        np.testing.assert_array_equal(data[key[0]].n_id[source], events.sources[edges])
        np.testing.assert_array_equal(data[key[2]].n_id[target], events.targets[edges])
    assert len(data[USES].e_id)
    assert "edge_time" not in data[USES]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 2]}, "give one for each of the 6 seeds"),
        ({"times": np.nan}, "a seed's time is missing"),
        ({"times": "2026-03-01"}, "the times are step numbers"),
        ({"times": 1, "temporal_strategy": "first"}, "must be uniform or last"),
        ({"temporal_strategy": "last"}, "give `times` too"),
        ({"times": 1, "graph": Graph.from_edges([[0], [30]])}, "the graph has none"),
    ],
)
def test_times_that_cannot_be_used_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        NeighborLoader(**{"graph": timed_graph(40, 200), "seeds": SEEDS} | options)
