"""The relational encoders, against PyG and against their own exact inference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import kernels
from ocgnn_scale.gnn.encoder import ENCODERS
from ocgnn_scale.graph.normalization import relation_adjacency
from tests.samples import KEY, unfitted
from tests.typed_samples import many_relations, shops


def untrained(graph, **settings):
    model, run = unfitted(
        graph, **{"recipe": "paper", "hidden": 8, "embedding_dim": 4, "heads": 2} | settings
    )
    run.compute(*model.network.gathers, *model.network.fits_on)
    return model.network.encoder, model.network.inputs(run)


def edge_index_of(relation):
    return torch.tensor(
        np.stack([relation.indices, np.repeat(np.arange(len(relation.degrees)), relation.degrees)])
    )


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize(
    ("name", "depth", "directed"), [("sage", 2, False), ("sage", 3, True), ("sage-max", 2, True)]
)
def test_the_layers_equal_pygs_heteroconv_of_sageconv_in_values_and_gradients(name, depth, directed):
    pyg = pytest.importorskip("torch_geometric.nn")
    graph, seeds = shops(directed=directed), torch.tensor([5, 0, 47, 9, 21])
    encoder, inputs = untrained(graph, encoder=name, fanout=[-1] * depth, precompute="off")
    torch.manual_seed(0)  # prepared columns may be 0, and there PyG's maximum loses part of the gradient
    tables = {name: torch.randn_like(x).requires_grad_() for name, x in inputs.tables.items()}
    center, batch = torch.linspace(-1, 1, 4), inputs.sampler(encoder.fanout)(seeds, KEY)._replace(x=tables)

    h, pairs = tables, [(x, x) for x in tables.values()]
    for level in encoder.levels:
        layers = {}
        for key, stage in level.relations.items():
            own = level.own[key[2]].weight  # PyG has one for each relation, and ours is their sum
            layer = pyg.SAGEConv((len(stage.weight), len(own)), level.width, level.reduce, bias=False)
            layer.lin_l.weight.data = stage.weight.detach().T.clone()
            layer.lin_r.weight.data = own.detach().T / len(level.keys_into(key[2]))
            layers[key] = layer
            pairs += [(stage.weight, layer.lin_l.weight), (own, layer.lin_r.weight)]
        edges = {relation.key: edge_index_of(relation) for relation in graph.relations}
        h = {name: z.relu() if level.relu else z for name, z in pyg.HeteroConv(layers)(h, edges).items()}
    assert set(encoder.levels[-1].keys) == {relation.key for relation in graph.incoming("user")}
    assert set(encoder.levels[0].keys) >= {r.key for r in graph.relations if r.target != "city"}

    expected = (h["user"][seeds] - center).square().sum(1)
    found = encoder.distance(batch, center)
    torch.testing.assert_close(encoder(batch), h["user"][seeds])
    torch.testing.assert_close(found, expected)
    ours, theirs = zip(*pairs, strict=True)
    gradients = torch.autograd.grad(found.sum(), ours), torch.autograd.grad(expected.sum(), theirs)
    for place, (a, b) in enumerate(zip(*gradients, strict=True)):
        assert b.abs().max() > 0
        torch.testing.assert_close(a, b if place < len(tables) else b.T, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("precompute", ["auto", "off"])
@pytest.mark.parametrize("name", ENCODERS)
def test_layerwise_inference_equals_batches_of_whole_neighbourhoods(name, precompute):
    encoder, inputs = untrained(shops(weighted=True), encoder=name, fanout=(-1, -1), precompute=precompute)
    assert bool(inputs.first_hops) == (precompute == "auto" and name not in ("gat", "mlp"))
    seeds, center = torch.tensor([3, -1, *range(48)]), torch.ones(4)
    with torch.no_grad():
        batch = inputs.sampler(encoder.fanout)(seeds, KEY)
        torch.testing.assert_close(encoder(batch)[2:], encoder.infer(inputs))
        torch.testing.assert_close(encoder.distance(batch, center)[2:], encoder.infer(inputs, center))


def test_each_layer_computes_only_the_types_that_the_entity_needs():
    encoder, inputs = untrained(shops(), fanout=(3, 3, 3))
    targets = [set(level.targets) for level in encoder.levels]
    assert targets == [{"user", "shop", "device", "city"}, {"user", "shop", "device"}, {"user"}]
    assert set(untrained(shops(), fanout=(3,))[1].tables) == {"user", "shop", "device"}
    assert ("shop", "rev_buys", "user") in inputs.precomputed
    assert ("shop", "rev_returns", "user") not in inputs.precomputed  # too sparse to be worth its memory


@pytest.mark.parametrize(
    ("kind", "left", "right"), [("none", 0, 0), ("random-walk", -1, 0), ("symmetric", -0.5, -0.5)]
)
def test_a_relation_is_normalised_by_its_own_degrees(kind, left, right):
    graph, key = shops(weighted=True), ("shop", "rev_buys", "user")
    (relation,) = (relation for relation in graph.relations if relation.key == key)
    matrix = torch.zeros(48, 9).index_put_(
        tuple(edge_index_of(relation).flip(0)), torch.tensor(relation.weights)
    )
    expected = matrix.sum(1, keepdim=True).clamp(min=1e-9) ** left * matrix * matrix.sum(0) ** right
    torch.testing.assert_close(
        kernels.aggregate(torch.eye(9), relation_adjacency(graph, key, kind)), expected
    )


def test_with_ten_times_the_relations_and_edges_nothing_grows_more_than_tenfold():
    def sizes(relations):
        encoder, inputs = untrained(many_relations(relations, 4_000, 20_000 * relations), fanout=(10, 5))
        batch = inputs.sampler(encoder.fanout, precomputed=False)(torch.arange(8), KEY)
        weights = sum(weight.numel() for weight in encoder.parameters())
        products = len(batch.blocks[0].nodes["n"]) * encoder.levels[0].joined_width("n")
        held = sum(part.nbytes for part in inputs.parts() if isinstance(part, torch.Tensor))
        return np.array([weights, int(batch.sampled_edges), products, held])

    assert (sizes(30) <= 10 * sizes(3)).tolist() == [True] * 4


@pytest.mark.parametrize("name", ["sage", "sage-max"])
def test_many_relations_are_projected_alike_in_batches_in_first_hops_and_in_scoring(name):
    encoder, inputs = untrained(many_relations(12, 50, 300, features=40), encoder=name, fanout=(-1, -1))
    assert inputs.first_hops["n"].shape == (50, 12 * (512 // 12))
    with torch.no_grad():
        expected = encoder.infer(inputs)
        assert torch.equal(encoder.infer(replace(inputs, first_hops={})), expected)
        for precomputed in (False, True):
            batch = inputs.sampler(encoder.fanout, precomputed=precomputed)(torch.arange(50), KEY)
            torch.testing.assert_close(encoder(batch), expected)
