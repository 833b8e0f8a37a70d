"""The sampler, relabelling, dropout and the histogram, on every back end."""

import math

import pytest
import torch

from ocgnn_scale.kernels import (
    Neighbors,
    dropout,
    histogram,
    random_key,
    reference,
    relabel,
    sample_neighbors,
)
from ocgnn_scale.kernels.backends import BACKENDS
from ocgnn_scale.kernels.buckets import BUCKETS, running_quantile
from ocgnn_scale.kernels.parity import random_rows, random_values, with_factors

DEGREES = [3, 0, 1, 700, 2, 40, 5, 4, 16, 17, 15, 33, 0, 64, 65]
NODES = [3, -1, 0, 3, *range(4, 15), 1, 2]
index_types = pytest.mark.parametrize("index", [torch.int32, torch.int64])


@index_types
@pytest.mark.parametrize("fanout", [0, 1, 3, 16, 33])
def test_the_sampler_draws_the_very_samples_of_the_reference(backend, index, fanout):
    if not BACKENDS[backend.name].same_draws:
        pytest.skip("it has a generator of its own")
    graph = random_rows(DEGREES, 1000, index)
    graph = with_factors(graph) if fanout % 2 else graph
    key = torch.tensor([random_key(seed=fanout * 2**27, step=fanout)])
    nodes = torch.tensor(NODES, dtype=index)
    backend.assert_matches("sample_neighbors", graph, nodes, fanout, key, fanout // 2, tolerance=0)


@pytest.mark.parametrize(("degrees", "nodes"), [([1, 2], []), ([0, 0], [1, 0, -1])])
def test_the_sampler_takes_no_nodes_and_no_edges(backend, degrees, nodes):
    nodes = torch.tensor(nodes, dtype=torch.int32)
    backend.assert_matches("sample_neighbors", random_rows(degrees, 2), nodes, 3, torch.tensor([5]), 0)


@pytest.mark.parametrize(("degree", "fanout"), [(4, 2), (5, 4)])
def test_every_subset_of_neighbours_is_equally_likely(backend, degree, fanout):
    draws = 6_000 if backend.interpreted else 60_000
    graph = Neighbors.from_csr(torch.arange(draws + 1) * degree, torch.arange(degree).repeat(draws).int())
    graph = graph.to(backend.device)
    picks = sample_neighbors(graph, graph.own, fanout, key=1).indices.view(draws, fanout).sort().values
    assert (picks.diff() > 0).all()
    subsets, counts = (1 << picks).sum(1).unique(return_counts=True)
    assert len(subsets) == math.comb(degree, fanout)
    assert (counts / draws - 1 / len(subsets)).abs().max() < 0.01 * math.sqrt(60_000 / draws)


def test_a_sample_changes_with_the_key_and_the_stream_but_not_with_the_batch(backend):
    if not BACKENDS[backend.name].same_draws:
        pytest.skip("it has a generator of its own")
    graph = random_rows(DEGREES, 1000).to(backend.device)

    def first_row(nodes, key, stream):
        nodes = torch.tensor(nodes, device=backend.device)
        return tuple(sample_neighbors(graph, nodes, 5, key, stream).indices[-5:].tolist())

    assert first_row([3], 1, 0) == first_row([5, 0, 3], 1, 0)
    assert len({first_row([3], 1, 0), first_row([3], 2, 0), first_row([3], 1, 1)}) == 3


@index_types
@pytest.mark.parametrize(
    ("rows", "entries", "sources"), [(0, 0, 5), (4, 0, 5), (9, 40, 6), (300, 2500, 2000)]
)
def test_relabelling_lists_each_new_source_once_and_clears_its_table(backend, index, rows, entries, sources):
    ids = torch.randint(
        -1, sources, (rows + entries,), generator=torch.Generator().manual_seed(0), dtype=index
    )
    backend.assert_matches("relabel", ids[:rows], ids[rows:], torch.full((sources,), -1, dtype=torch.int32))


@pytest.mark.parametrize("fanout", [4, -1])
def test_relabelled_rows_name_the_same_nodes(backend, fanout):
    graph = random_rows(DEGREES, 50).to(backend.device)
    rows = sample_neighbors(graph, torch.tensor(NODES, device=backend.device), fanout, key=3)
    sources, local = relabel(rows)
    assert sources[: len(NODES)].tolist() == NODES
    assert torch.equal(sources[local.indices[local.entries()[1]]], rows.indices[rows.entries()[1]])


@pytest.mark.parametrize(("rows", "width", "rate"), [(0, 3, 0.5), (15, 1, 0.1), (15, 130, 0.9)])
def test_dropout_draws_the_masks_of_the_reference(backend, rows, width, rate):
    x, nodes = random_values(rows, width, seed=1).detach(), torch.tensor(NODES[:rows], dtype=torch.int32)
    backend.assert_matches("dropout", x, nodes, rate, torch.tensor([random_key(3, 4)]), 1, tolerance=1e-7)


def test_dropout_keeps_the_mean_and_masks_the_gradient_alike(backend):
    x = torch.ones(200, 100, device=backend.device, requires_grad=True)
    kept = dropout(x, torch.arange(200, device=backend.device), 0.25, key=1)
    kept.sum().backward()
    assert (kept == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert kept.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(x.grad, kept)


def test_the_histogram_counts_each_finite_value_between_its_edges(backend):
    values = torch.cat(
        [(random_values(3000, seed=1).detach() * 8).exp(), torch.tensor([0, -0.0, 1, 1, 3e38])]
    )
    left_out = torch.tensor([-1, math.inf, -math.inf, math.nan])
    edges = reference.bucket_edge(torch.arange(BUCKETS + 1))
    expected = torch.bucketize(values.double(), edges, right=True).sub(1).bincount(minlength=BUCKETS)
    assert torch.equal(histogram(torch.cat([values, left_out]).to(backend.device)).cpu(), expected)
    assert histogram(torch.empty(0, device=backend.device)).sum() == 0


@pytest.mark.parametrize("q", [0, 0.3, 0.9, 1])
def test_a_running_quantile_fades_its_counts_and_follows_the_reference(backend, q):
    counts, expected = torch.zeros(2, BUCKETS, dtype=torch.float64)
    counts = counts.to(backend.device)
    for size, scale in [(0, 1), (1, 1e-30), (7, 1), (500, 1e30), (0, 1), (3000, 1e-3)]:
        added = reference.histogram(random_values(size, seed=size).detach().abs() * scale, BUCKETS)
        found = running_quantile(counts, added.to(backend.device), q, horizon=128).cpu()
        value = reference.running_quantile(expected, added, q, 128)
        torch.testing.assert_close(found, value, rtol=1e-6, atol=0, equal_nan=True)
        torch.testing.assert_close(counts.cpu(), expected)
    assert counts.sum().item() == pytest.approx(3000)
