"""The sum over relations, on every back end, against dense matrices in float64."""

import pytest
import torch

from ocgnn_scale import kernels
from ocgnn_scale.kernels import Neighbors, Term

ROWS, WIDTH = 19, 12
LAYOUTS = {  # the sources and the features of each relation, and then of the own term
    "one relation": [(30, 20), (ROWS + 2, 7)],
    "three relations": [(5, 3), (40, 20), (1, 6), (ROWS + 2, 7)],
    "widest own term": [(5, 3), (8, 4), (ROWS + 2, 33)],
}


def problem(layout, device):
    """Terms whose rows include padding and empty rows, and the same as (adjacency, x, weight) in float64."""
    generator, terms, dense = torch.Generator().manual_seed(0), [], []
    own = torch.randperm(ROWS + 2, generator=generator)[:ROWS].int().index_fill_(0, torch.tensor([4]), -1)
    for place, (sources, features) in enumerate(layout):
        if place == len(layout) - 1:
            matrix, rows = (own[:, None] == torch.arange(sources)).double(), None
        else:
            linked = (torch.rand(ROWS, sources, generator=generator) < 0.2) & (own >= 0)[:, None]
            count, indices = linked.sum(1), linked.nonzero()[:, 1].int()
            weight = torch.rand(len(indices), generator=generator) + 0.5
            rows = Neighbors(count.cumsum(0) - count, count.int(), indices, own, sources, weight=weight)
            matrix = linked.double().masked_scatter_(linked, weight.double()) / count.clamp(min=1)[:, None]
        x, weight = (
            torch.randn(shape, generator=generator) for shape in ((sources, features), (features, WIDTH))
        )
        dense.append((matrix, x.double().requires_grad_(), weight.double().requires_grad_()))
        rows = Neighbors.gathering(own.to(device), sources) if rows is None else rows.to(device)
        terms.append(Term(x.to(device).requires_grad_(), rows, weight.to(device).requires_grad_()))
    return terms, dense


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", ["aggregate", "aggregate_distance"])
def test_the_sum_over_relations_equals_dense_products_in_values_and_gradients(backend, op, layout):
    terms, dense = problem(LAYOUTS[layout], backend.device)
    z, center = sum(matrix @ x @ weight for matrix, x, weight in dense), torch.linspace(-1, 1, WIDTH)
    if op == "aggregate":
        found, expected = kernels.aggregate_relations(terms, relu=True), z.relu()
    else:
        found = kernels.aggregate_relations_distance(terms, center.to(backend.device))
        expected = (z - center).square().sum(1)
    upstream = torch.arange(found.numel()).view(found.shape) % 3.0  # some rows have no gradient
    ours = torch.autograd.grad(
        found, [part for term in terms for part in term[::2]], upstream.to(found.device)
    )
    theirs = torch.autograd.grad(expected, [part for term in dense for part in term[1:]], upstream.double())
    for a, b in zip((found, *ours), (expected, *theirs), strict=True):
        assert (a.cpu() - b).abs().max() <= 2e-5 * b.abs().max()


def test_terms_that_do_not_belong_together_are_refused():
    terms, _ = problem(LAYOUTS["one relation"], "cpu")
    first, own = terms
    for wrong, message in [
        ([], "at least one term"),
        ([first._replace(neighbors=first.neighbors.select(slice(3))), own], "same number of rows"),
        ([first, own._replace(x=own.x[:5])], "must be"),
        ([first._replace(neighbors=first.neighbors._replace(loop=torch.ones(ROWS))), own], "no loop"),
    ]:
        with pytest.raises(ValueError, match=message):
            kernels.aggregate_relations(wrong)
