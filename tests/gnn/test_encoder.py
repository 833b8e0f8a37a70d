from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import InputError
from ocgnn_scale.gnn import inference
from ocgnn_scale.gnn.encoder import ENCODERS, Encoder
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.graph.normalization import adjacency, as_tensor
from ocgnn_scale.kernels import aggregate
from ocgnn_scale.ranks import SOLO
from ocgnn_scale.settings import Settings
from tests.samples import edge_index_of, random_graph, sample

every_encoder = pytest.mark.parametrize("name", ENCODERS)


def whole(name, depth=2, features=5, **settings):
    return Encoder(Settings(encoder=name, fanout=(-1,) * depth, hidden=8, **settings), features, 6).eval()


def prepared(encoder, graph):
    neighbors = adjacency(graph, encoder.normalization, encoder.self_loops)
    return Inputs(as_tensor(graph.x), neighbors, None, SOLO)


def pyg_layer(name, stages):
    """PyG's layer, and its parameters as functions of ours."""
    from torch_geometric import nn

    first, (inputs, width) = stages[0], stages[0].weight.shape
    if name.startswith("sage"):
        layer = nn.SAGEConv(inputs, width, aggr="mean" if name == "sage" else "max", bias=False)
        return layer, {"lin_l.weight": first.weight.T, "lin_r.weight": first.own_weight.T}
    if name == "gcn":
        return nn.GCNConv(inputs, width, bias=False), {"lin.weight": first.weight.T}
    if name == "gin":
        linear = torch.nn.Linear(inputs, width, False), torch.nn.ReLU(), torch.nn.Linear(width, width, False)
        weights = {"nn.0.weight": first.weight.T, "nn.2.weight": stages[1].weight.T}
        return nn.GINConv(torch.nn.Sequential(*linear)), weights
    heads, each = stages[1].source.shape
    weights = {
        "lin.weight": first.weight.T,
        "att_src": stages[1].source[None],
        "att_dst": stages[1].target[None],
    }
    return nn.GATConv(inputs, each, heads, bias=False), weights


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", ["sage", "sage-max", "gcn", "weighted gcn", "gin", "gat"])
def test_encoder_equals_pygs_layers_forward_and_backward(name, directed, depth):
    pytest.importorskip("torch_geometric")
    graph, name = random_graph(weighted=name.startswith("weighted"), directed=directed), name.split()[-1]
    encoder = whole(name, depth, normalization="none" if name == "gin" else None)
    edges = (edge_index_of(graph), *([] if graph.weights is None else [torch.tensor(graph.weights)]))

    expected, each = torch.tensor(graph.x), len(encoder.stages) // depth
    for layer in range(depth):
        module, weights = pyg_layer(name, encoder.stages[layer * each : (layer + 1) * each])
        expected = torch.func.functional_call(
            module, weights, (expected.relu() if layer else expected, *edges)
        )
    found = encoder(sample(encoder, graph))

    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(z.sin().sum(), list(encoder.parameters())) for z in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_unlimited_fanout_equals_a_dense_gcn_at_any_batch_size(batch_size):
    graph, encoder = random_graph(), whole("gcn")
    a = torch.eye(60).index_put(tuple(edge_index_of(graph)), torch.ones(()))
    a = a / (a.sum(1) * a.sum(1, keepdim=True)).sqrt()
    expected = a @ (a @ torch.tensor(graph.x) @ encoder.stages[0].weight).relu() @ encoder.stages[1].weight
    found = torch.cat(
        [encoder(sample(encoder, graph, seeds)) for seeds in torch.arange(60).split(batch_size)]
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("normalization", ["symmetric", "random-walk", "none"])
def test_a_sampled_layer_averages_to_the_full_one(normalization):
    graph, options = random_graph(weighted=True), {"encoder": "gcn", "normalization": normalization}
    exact, sampled = (Encoder(Settings(fanout=(k,), **options), 5, 6) for k in (-1, 3))
    with torch.no_grad():
        draws = torch.stack([sampled(sample(sampled, graph, key=torch.tensor([k]))) for k in range(1000)])
        error = (draws.mean(0) - exact(sample(exact, graph))).abs()
    assert draws.std(0).max() > 0.05
    assert (error < 5 * draws.std(0) / 1000**0.5 + 1e-4).all()


@every_encoder
@pytest.mark.parametrize("write_cost", [0, 10**9], ids=["projecting first", "aggregating first"])
@pytest.mark.parametrize("features", [5, 40])
@torch.no_grad()
def test_layerwise_inference_equals_whole_neighbourhoods(name, features, write_cost, monkeypatch):
    monkeypatch.setattr(inference, "_WRITE_COST", write_cost)
    graph, encoder, center = random_graph(features=features), whole(name, 3, features), torch.ones(6)
    batch, data = sample(encoder, graph), prepared(encoder, graph)
    torch.testing.assert_close(encoder.infer(data), encoder(batch))
    torch.testing.assert_close(encoder.infer(data, center), encoder.distance(batch, center))
    torch.testing.assert_close(encoder.distance(batch, center), (encoder(batch) - center).square().sum(1))


@pytest.mark.parametrize("name", ["sage", "sage-max", "gcn", "gin"])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_precomputed_first_hop_equals_taking_every_neighbour(name, dropout):
    graph, encoder = random_graph(), whole(name, dropout=dropout).train()
    data = prepared(encoder, graph)
    first_hop = aggregate(data.x, data.neighbors, reduce=encoder.first_reduce)
    torch.testing.assert_close(
        encoder(sample(encoder, graph, first_hop=first_hop)), encoder(sample(encoder, graph))
    )


@every_encoder
def test_dropout_follows_the_node_and_not_its_batch(name):
    graph, encoder = random_graph(), whole(name, dropout=0.5).train()
    together = encoder(sample(encoder, graph))
    torch.testing.assert_close(encoder(sample(encoder, graph, [9, 4, 9])), together[[9, 4, 9]])
    assert not torch.allclose(together, encoder(sample(encoder, graph, key=torch.tensor([8]))))
    assert not torch.allclose(together, encoder.eval()(sample(encoder, graph)))


@every_encoder
def test_no_encoder_has_an_additive_term(name):
    graph, encoder = replace(random_graph(), x=np.zeros((60, 5), np.float32)), whole(name)
    with torch.no_grad():
        for weight in encoder.parameters():  # whatever training makes of them
            weight += 1
    assert not np.any(encoder(sample(encoder, graph)).detach().numpy())


def test_an_encoder_with_no_use_for_a_normalization_refuses_one():
    with pytest.raises(InputError, match="gat encoder takes no normalization"):
        whole("gat", normalization="symmetric")
