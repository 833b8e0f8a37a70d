from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgnn_scale import Graph
from ocgnn_scale.features.projection import COMPONENTS
from ocgnn_scale.features.tails import Tails
from ocgnn_scale.system import memory
from tests.samples import unfitted


def random_graph(width, nodes=300, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((nodes, width), np.float32) * 0.97 ** np.arange(width, dtype=np.float32) + 5
    return Graph.from_edges(rng.integers(nodes - 3, size=(2, 8 * nodes)), x, **options)  # 3 nodes are alone


def dense(graph):
    matrix = np.zeros((graph.num_nodes,) * 2)
    rows = np.arange(graph.num_nodes).repeat(graph.degrees)
    matrix[rows, graph.indices] = 1 if graph.weights is None else graph.weights
    return matrix


def standardized(values):
    return (values - values.mean(0)) / values.std(0)


def scaled(column):
    graph = Graph.from_edges([[0], [1]], np.asarray(column, np.float32))
    return unfitted(graph)[1]["scaled"][:, 0].numpy()


@pytest.mark.parametrize("weighted", [False, True])
def test_prepared_rows_follow_their_formulas(weighted):
    graph = random_graph(7, weights=np.linspace(0.5, 3, 2400) if weighted else None)
    run, matrix = unfitted(graph)[1], dense(graph)
    mean, links = matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-9), np.sign(matrix)
    x, degree = standardized(graph.x.astype(float)), np.log1p(graph.degrees)
    norm = np.linalg.norm(x, axis=1)
    unit = x / norm[:, None]
    around = mean @ unit
    shared = (links @ links * links).sum(1) / np.maximum(graph.degrees, 1)
    columns = degree, (unit * around).sum(1), np.linalg.norm(around, axis=1), np.log(norm + 1e-3)
    structure = np.stack([*columns, mean @ degree, np.log1p(shared)], 1)
    np.testing.assert_allclose(run["unscaled_structure"], structure, atol=1e-4)
    found = run["structure_columns"].numpy()
    np.testing.assert_allclose(standardized(found), standardized(structure), atol=1e-3)
    np.testing.assert_allclose(found[:, :2].std(0), 1, atol=1e-3)
    np.testing.assert_allclose(run["x"], np.arcsinh(np.hstack([x, found])), atol=1e-3)


@pytest.mark.parametrize("strays", [[99999], [-1e30, 3e38], [300, 2000, 15_000, 100_000]], ids=str)
def test_outliers_move_neither_the_mean_nor_the_scale(strays):
    ordinary = np.random.default_rng(0).normal(50, 5, 1000)
    np.testing.assert_allclose(scaled([*ordinary, *strays])[:1000], standardized(ordinary), atol=1e-3)


@pytest.mark.parametrize("ones", [1, 5, 50])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_step_in_a_sparse_column_counts_for_four_however_rare_it_is(ones, unit):
    assert np.ptp(scaled(unit * (np.arange(1000) < ones))) == pytest.approx(4, rel=1e-4)


def test_a_fence_lies_farther_out_under_a_heavy_tail():
    rng = np.random.default_rng(0)
    rows = np.stack([rng.normal(size=20_000), rng.lognormal(0, 1.5, 20_000), rng.pareto(1.5, 20_000)], 1)
    tails = Tails.of(torch.from_numpy(rows))
    assert tails.fence[:, 0].tolist() == pytest.approx([7.7, 7.7], abs=0.8)
    assert ((rows > (tails.median + tails.fence[1]).numpy()).mean(0) < 5e-4).all()


def test_wide_features_keep_their_leading_components_and_the_length_of_the_rest():
    graph = random_graph(200, nodes=6000)
    model, run = unfitted(graph, scaling="center")
    kept, gain = run["reduced"].square().sum(1), float(model.operators["reduced"].gain)
    centred = run["scaled"].numpy() * gain
    best = np.square(np.linalg.svd(centred, compute_uv=False)[:COMPONENTS]).sum()
    assert float(kept.sum()) == pytest.approx(best, rel=5e-3)  # the minor directions are random
    assert float(kept.mean()) == pytest.approx(COMPONENTS, rel=1e-2)  # the gain is fitted on clipped rows
    np.testing.assert_allclose(kept + run["residual"].square(), np.square(centred).sum(1), rtol=1e-3)


def test_new_nodes_leave_as_much_out_of_the_projection_as_the_old():
    """With 128 plain principal components, the new nodes' residual is a quarter longer."""
    model, run = unfitted(random_graph(400, nodes=800))
    old, new = run["residual"].mean(), model.executor(random_graph(400, nodes=800, seed=1))["residual"].mean()
    assert float(new / old) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("width", [7, 200])
def test_a_new_graph_is_put_on_the_old_scale(width):
    graph = random_graph(width)
    model, run = unfitted(graph)
    before = run["x"]
    saved = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    x = graph.x.copy()
    x[100:] += 50
    after = model.executor(replace(graph, x=x))["x"]
    torch.testing.assert_close(after[:100, :-6], before[:100, :-6])
    torch.testing.assert_close(dict(model.state_dict()), saved, rtol=0, atol=0)


def test_the_size_of_chunks_changes_nothing(monkeypatch):
    graph = random_graph(200)
    model, run = unfitted(graph)
    whole = run["x"]
    monkeypatch.setattr(memory, "CHUNK_BYTES", 20_000)
    torch.testing.assert_close(model.executor(graph)["x"], whole, rtol=1e-4, atol=1e-4)
