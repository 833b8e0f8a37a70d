"""The temporal sampler and the numbering of trees, on every back end."""

import pytest
import torch

from ocgnn_scale.kernels import Neighbors, number_new, sample_before
from ocgnn_scale.kernels.backends import BACKENDS
from ocgnn_scale.kernels.parity import random_rows, with_times

DEGREES = [3, 0, 1, 700, 2, 40, 5, 4, 16, 17, 15, 33, 0, 64, 65]
NODES = [3, -1, 0, 3, *range(4, 15), 1, 2] * 5


def moments(count):
    """Numbers of edges: some are in the row itself, and some lie beyond either end."""
    numbers = torch.randint(40 * len(DEGREES), (count,), generator=torch.Generator().manual_seed(0))
    numbers[:5] = torch.tensor([2**40, 5, -1, 301 * len(DEGREES) + 3, len(DEGREES) + 4])
    return numbers


@pytest.mark.parametrize(
    ("fanout", "latest", "index"),
    [(0, False, torch.int32), (3, False, torch.int64), (16, False, torch.int32), (5, True, torch.int32)],
)
def test_the_temporal_sampler_draws_the_very_samples_of_the_reference(backend, fanout, latest, index):
    if not (BACKENDS[backend.name].same_draws or latest):
        pytest.skip("it has a generator of its own")
    rows, nodes = with_times(random_rows(DEGREES, 1000, index)), torch.tensor(NODES, dtype=index)
    arguments = rows, nodes, moments(len(nodes)), fanout, latest, torch.tensor([-77]), 4
    backend.assert_matches("sample_before", *arguments, tolerance=0)


@pytest.mark.parametrize(("fanout", "latest"), [(-1, False), (4, False), (4, True)])
def test_a_sample_holds_distinct_entries_from_strictly_before_its_time(backend, fanout, latest):
    rows, before = with_times(random_rows(DEGREES, 1000)), moments(len(NODES))
    given = (part.to(backend.device) for part in (rows, torch.tensor(NODES), before))
    sample = sample_before(*given, fanout, key=1, latest=latest)
    found, edges, graph = sample.neighbors.to("cpu"), sample.edges.cpu(), rows.neighbors
    place_of = {edge: place for place, edge in enumerate(rows.edges.tolist())}
    for i, node in enumerate(NODES):
        row = range(graph.start[node], graph.start[node] + graph.count[node]) if node >= 0 else ()
        eligible = [place for place in row if rows.edges[place] < before[i]]
        taken = slice(found.start[i], found.start[i] + found.count[i])
        places = [place_of[edge] for edge in edges[taken].tolist()]
        assert sample.eligible[i] == len(eligible)
        assert torch.equal(found.indices[taken], graph.indices[places])
        if fanout == -1 or latest:
            assert places == (eligible[-fanout:] if latest else eligible)
        else:
            assert len(set(places) & set(eligible)) == len(places) == min(fanout, len(eligible))


def test_each_repeat_of_a_node_draws_uniformly_from_its_past(backend):
    draws = 3_000
    rows = with_times(Neighbors.from_csr(torch.tensor([0, 9]), torch.arange(9).int(), num_sources=9))
    given = rows, torch.zeros(draws).int(), torch.full((draws,), 4)
    picks = sample_before(*(part.to(backend.device) for part in given), 2, key=1).neighbors.indices
    subsets, counts = (1 << picks.view(draws, 2)).sum(1).unique(return_counts=True)
    assert subsets.tolist() == [3, 5, 6, 9, 10, 12]
    assert (counts / draws - 1 / 6).abs().max() < 0.03


@pytest.mark.parametrize(("degrees", "nodes"), [([1, 2], []), ([0, 0], [1, 0, -1])])
def test_the_temporal_sampler_takes_no_nodes_and_no_edges(backend, degrees, nodes):
    rows, nodes = with_times(random_rows(degrees, 2)), torch.tensor(nodes, dtype=torch.int32)
    backend.assert_matches("sample_before", rows, nodes, nodes.long() + 9, 3, False, torch.tensor([5]), 0)


def test_a_time_in_place_of_an_edges_number_is_refused():
    rows = with_times(random_rows([1, 2], 2))
    with pytest.raises(ValueError, match=r"before must be int64 \[2\]"):
        sample_before(rows, rows.neighbors.own, torch.zeros(2), 1, key=0)


def test_new_values_are_numbered_in_the_order_met_after_the_known(backend):
    known, met = (
        torch.tensor(part, device=backend.device) for part in ([7, -1, 2**40, 7], [9, 7, -1, 3, 9, 2**40])
    )
    assert [part.tolist() for part in number_new(known, met)] == [[0, 3], [4, 0, -1, 5, 4, 2]]
    assert [part.tolist() for part in number_new(known[:0], met[:0])] == [[], []]
    values = torch.randint(-1, 3000, (5000,), generator=torch.Generator().manual_seed(0))
    backend.assert_matches("number_new", values[:900], values[900:])
