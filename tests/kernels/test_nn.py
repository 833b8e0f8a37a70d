"""`SAGEConv` and `GCNConv` against PyG's, with PyG's weights."""

import pytest
import torch

from ocgnn_scale import nn
from ocgnn_scale.kernels.parity import random_values

pyg = pytest.importorskip("torch_geometric.nn")

EDGES = torch.randint(25, (2, 120), generator=torch.Generator().manual_seed(0))  # with loops and repeats
WEIGHTS = 0.5 + (EDGES[0] * 7 + EDGES[1]) % 5 / 4  # repeated loops agree, since PyG keeps any one of them


def assert_same(name, channels, options, x, *more):
    theirs, ours = (getattr(module, name)(*channels, **options) for module in (pyg, nn))
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = random_values(*parameter.shape, seed=seed).detach()
    ours.load_state_dict(theirs.state_dict())
    found = []
    for layer in (theirs, ours):
        out = layer(x, *more)
        inputs = [part for part in (x if isinstance(x, tuple) else [x]) if part is not None]
        inputs += [parameter for _, parameter in sorted(layer.named_parameters())]
        upstream = random_values(*out.shape, seed=9)
        found.append([out, *torch.autograd.grad(out, inputs, upstream, materialize_grads=True)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "max"},
        {"aggr": "add", "bias": False},
        {"root_weight": False, "normalize": True},
        {"project": True},
    ],
    ids=str,
)
def test_sage_gives_what_pyg_gives(options):
    assert_same("SAGEConv", (6, 4), options, random_values(30, 6, seed=1), EDGES)


@pytest.mark.parametrize(("sources", "targets"), [(30, 26), (26, 30)])
def test_sage_joins_two_sets_of_nodes(sources, targets):
    x = random_values(sources, 6, seed=1), random_values(targets, 3, seed=2)
    assert_same("SAGEConv", ((6, 3), 4), {}, x, EDGES)
    assert_same("SAGEConv", ((6, 3), 4), {}, (x[0], None), EDGES, (sources, targets))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "options",
    [{}, {"improved": True}, {"add_self_loops": False, "bias": False}, {"normalize": False}],
    ids=str,
)
def test_gcn_gives_what_pyg_gives(options, weights):
    for channels in ((6, 4), (6, 9)):
        assert_same("GCNConv", channels, options, random_values(30, 6, seed=1), EDGES, weights)


def test_a_cached_gcn_keeps_its_first_graph():
    layer, x = nn.GCNConv(6, 4, cached=True), random_values(30, 6, seed=1)
    assert torch.equal(layer(x, EDGES), layer(x, EDGES[:, :5]))


def test_an_edge_to_no_node_is_refused():
    for layer in (nn.SAGEConv(6, 4), nn.GCNConv(6, 4)):
        with pytest.raises(ValueError, match="holds 30, outside"):
            layer(torch.ones(30, 6), torch.tensor([[30], [30]]))
