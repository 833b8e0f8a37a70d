import numpy as np
import pytest
import torch

from ocgnn_scale import Graph, InputError, NeighborLoader
from tests.samples import random_graph


def drawn(loader):
    return [torch.cat([batch.seeds, *(block.indices for block in batch.blocks)]).tolist() for batch in loader]


@pytest.mark.parametrize("seeds", [None, np.ones(10, bool), list(range(10))])
def test_an_epoch_yields_each_node_once(seeds):
    loader = NeighborLoader(random_graph(10, 12), seeds, batch_size=4)
    epochs = [torch.cat([batch.seeds for batch in loader]).tolist() for _ in range(2)]
    assert len(loader) == 3
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("seed", [-1, 10])
def test_a_seed_that_is_no_node_is_refused(seed):
    with pytest.raises(InputError, match=str(seed)):
        NeighborLoader(random_graph(10, 12), [0, seed])


def test_batches_report_the_seeds_that_were_asked_for():
    ring = Graph.from_edges([np.arange(10), np.arange(1, 11) % 10], np.arange(10.0)[:, None])
    batches = list(NeighborLoader(ring, [8, 2, 5], batch_size=2, shuffle=False))
    assert [batch.seeds.tolist() for batch in batches] == [[8, 2], [5]]
    outer, inner = batches[0].blocks
    assert batches[0].x[outer.own][inner.own].ravel().tolist() == [8, 2]


def test_a_batch_holds_no_more_nodes_than_its_fanouts_allow():
    batch = next(iter(NeighborLoader(random_graph(200_000, 2_000_000, 2), fanout=(5, 3), batch_size=256)))
    outer, inner = batch.blocks
    assert inner.num_rows == 256 < outer.num_rows <= 256 * 6
    assert batch.sampled_edges == outer.count.sum() + inner.count.sum() <= 256 * (5 + 6 * 3)


def test_batches_depend_on_the_seed_and_the_epoch_but_not_on_threads():
    graph, before, found = random_graph(100_000, 1_000_000, 1), torch.get_num_threads(), []
    try:
        for threads, seed in [(1, 0), (2, 0), (2, 1)]:
            torch.set_num_threads(threads)
            loader = NeighborLoader(graph, np.arange(4096), seed=seed, shuffle=False)
            found.append([drawn(loader), drawn(loader)])
    finally:
        torch.set_num_threads(before)
    assert found[0] == found[1] != found[2]
    assert found[0][0] != found[0][1]
