"""The public ops under torch.compile, autocast, inference mode and a default type of float64."""

from contextlib import contextmanager

import pytest
import torch

from ocgnn_scale import kernels
from ocgnn_scale.kernels import backends, parity, traced
from ocgnn_scale.kernels.buckets import BUCKETS
from ocgnn_scale.kernels.parity import random_rows, random_values, with_factors

GRAPH = with_factors(random_rows([3, 0, 1, 7, 2, 0, 5, 4, 1, 6], 10))
KEY = torch.tensor([5])


def leaves(dtype=torch.float32):
    shapes = [(10, 6), (6, 8), (6, 8), (2, 4), (8, 3), (3,)]
    return [random_values(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def network(x, weight, own_weight, vector, last, center, rows=GRAPH):
    hidden = kernels.aggregate(x, rows, weight, own_weight=own_weight, relu=True)
    hidden = kernels.attend(hidden, rows, vector, vector)
    if hidden.dtype == torch.float32:
        hidden = kernels.dropout(hidden, rows.own, 0.25, KEY)
    return kernels.aggregate_distance(hidden, rows, center, last)


def outcome(function):
    inputs = leaves()
    distances = function(*inputs)
    return distances, *torch.autograd.grad(distances.sum(), inputs)


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def test_layers_and_their_loss_compile_to_one_graph_with_the_eager_gradients():
    def loss(*inputs):
        distances, counts = network(*inputs), torch.zeros(BUCKETS, dtype=torch.float64)
        return (distances - kernels.running_quantile(counts, kernels.histogram(distances), 0.5)).relu()

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(outcome(compiled), outcome(loss))


def test_every_op_has_a_traced_form():
    assert [op for op in parity.OPS if not hasattr(traced, op)] == []


def test_a_compiled_function_may_sample():
    def sampled(x):
        sources, rows = kernels.relabel(kernels.sample_neighbors(GRAPH, torch.tensor([3, 9]), 2, KEY))
        return kernels.aggregate(x[sources], rows) + kernels.shared_neighbors(GRAPH).sum()

    x = leaves()[0].detach()
    torch.testing.assert_close(torch.compile(sampled, backend="aot_eager")(x), sampled(x))


@pytest.mark.parametrize(
    "mode", [lambda: torch.autocast("cpu"), default_float64], ids=["autocast", "float64"]
)
def test_results_and_gradients_stay_in_float32(mode):
    expected = outcome(network)
    with mode():
        found = outcome(network)
        assert {backends.examine("numba", op, torch.device("cpu")) for op in parity.OPS} == {None}
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_operands_that_autocast_made_are_taken():
    x, weight, *_ = leaves()
    with torch.autocast("cpu"):
        half, square = x @ weight, weight.T @ weight
        found = kernels.aggregate(kernels.dropout(half, GRAPH.own, 0.5, KEY), GRAPH, square)
    expected = kernels.aggregate(kernels.dropout(half.float(), GRAPH.own, 0.5, KEY), GRAPH, square.float())
    assert torch.equal(found, expected)


def test_inference_mode_gives_the_same_results():
    with torch.inference_mode():
        found = network(*leaves())
    assert torch.equal(found, network(*leaves()))


def test_float64_operands_pass_a_numerical_check_of_the_gradients():
    assert torch.autograd.gradcheck(network, leaves(torch.float64), fast_mode=True)
