"""The differentiable ops, on every back end, against the reference in float64."""

import pytest
import torch

from ocgnn_scale.kernels import (
    Masks,
    Neighbors,
    aggregate,
    aggregate_distance,
    aggregate_with_dropout,
    attend,
    backends,
    parity,
    sample_neighbors,
    use_backend,
)
from ocgnn_scale.kernels.cpu.codegen import MULTIPLIES_BF16
from ocgnn_scale.kernels.neighbors import Aggregation
from ocgnn_scale.kernels.parity import random_rows, random_values, with_factors

SOURCES = 30
DEGREES = [3, 0, 1, 7, 2, 0, 5, 4, 1, 6, 2, 3, 0, 4, 2, 1, 5, 3, 0]
both_ops = pytest.mark.parametrize("op", ["aggregate", "aggregate_distance"])


def whole(index=torch.int32):
    """CSR rows with isolated nodes, repeated edges and self loops."""
    rows = random_rows(DEGREES, SOURCES, index)
    rows.indices[:3] = torch.tensor([0, 4, 4])
    return rows


def sampled(graph=None):
    """A table with padding rows and a repeated seed."""
    with use_backend("torch"):
        return sample_neighbors(graph or whole(), torch.tensor([3, -1, 0, 3, *range(4, 19), -1]), 4, key=7)


def hub(degree):
    return random_rows([2, degree, 0, 3], SOURCES)


def arguments(op, rows, reduce="mean", width=6, out=5, own="x", dtype=torch.float32, relu=False):
    """`out` is None for no projection; `own` is "x", None or the width of other rows."""
    x = random_values(rows.num_sources, width, seed=1, dtype=dtype)
    weight = None if out is None else random_values(width, out, seed=2)
    own = x if own == "x" else own and random_values(rows.num_sources, own, seed=3, dtype=dtype)
    own_weight = None if own is None else random_values(own.shape[1], out or width, seed=4)
    last = relu if op == "aggregate" else random_values(out or width, seed=5)
    return Aggregation(x, rows, reduce, weight, own, own_weight), last


def attention(rows, heads=2, width=5, dtype=torch.float32):
    x = random_values(rows.num_sources, heads * width, seed=1, dtype=dtype)
    vectors = (random_values(heads, width, seed=seed).detach() / width**0.5 for seed in (2, 3))
    return x, rows, *(vector.requires_grad_() for vector in vectors)


@both_ops
@pytest.mark.parametrize(("width", "out"), [(1, 3), (3, 1), (33, 130), (100, 33), (130, 100), (256, 64)])
def test_any_width_matches(backend, op, width, out):
    backend.assert_matches(op, *arguments(op, sampled(), width=width, out=out, relu=True))


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_the_register_blocks_cover_every_width_on_the_cpu(reduce):
    rows, function = hub(300), backends._function("numba", "aggregate")
    for width in [*range(1, 70), 127, 128, 129, 143, 144, 257]:
        case = arguments("aggregate", rows, reduce, width, out=None, own=None)
        assert parity.error("aggregate", function, case, torch.device("cpu")) < 2e-5, width


def test_the_result_can_be_written_into_some_rows_of_a_table(backend):
    (x, rows, _, weight, _, _), _ = arguments("aggregate", whole())
    x, rows, weight = (part.to(backend.device) for part in (x, rows, weight))
    table = x.new_full((len(DEGREES) + 2, 5), torch.nan)
    with pytest.raises(ValueError, match="gradient"):
        aggregate(x, rows, weight, out=table[1:-1])
    with torch.no_grad():
        assert aggregate(x, rows, weight, out=table[1:-1]).data_ptr() == table[1].data_ptr()
        assert torch.equal(table[1:-1], aggregate(x, rows, weight))
    assert table[[0, -1]].isnan().all()


@pytest.mark.parametrize(("width", "own"), [(1, None), (33, None), (100, "x"), (64, 7)])
def test_a_bfloat16_product_is_off_by_no_more_than_its_rounding(width, own):
    (x, rows, _, weight, own, own_weight), _ = arguments(
        "aggregate", sampled(), width=width, out=40, own=own, dtype=torch.bfloat16
    )
    with use_backend("numba"):
        exact, rounded = (
            aggregate(x, rows, weight, own=own, own_weight=own_weight, bf16_product=allowed)
            for allowed in (False, True)
        )
    assert (rounded - exact).norm() < 2**-8 * exact.norm()
    assert torch.equal(rounded, exact) != MULTIPLIES_BF16


@both_ops
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("layout", [whole, sampled])
def test_each_reduction_matches_on_whole_and_sampled_rows(backend, op, reduce, layout):
    backend.assert_matches(op, *arguments(op, layout(), reduce))


@both_ops
@pytest.mark.parametrize(
    ("width", "out", "own"), [(6, None, None), (132, None, "x"), (6, None, 7), (6, 5, None), (8, 5, 7)]
)
def test_the_projection_and_the_own_term_are_optional(backend, op, width, out, own):
    backend.assert_matches(op, *arguments(op, sampled(), width=width, out=out, own=own, relu=True))


@both_ops
@pytest.mark.parametrize("factor", ["weight", "row_scale", "column_scale", "loop"])
def test_each_factor_applies(backend, op, factor):
    graph = whole()._replace(**{factor: getattr(with_factors(whole()), factor)})
    backend.assert_matches(op, *arguments(op, sampled(graph)))


@both_ops
def test_all_factors_apply_together_with_int64_indices(backend, op):
    backend.assert_matches(op, *arguments(op, with_factors(whole(torch.int64)), "sum"))


@both_ops
@pytest.mark.parametrize(
    ("dtype", "reduce", "width"), [(torch.float16, "mean", 8), (torch.bfloat16, "max", 7)]
)
def test_half_precision_rows_are_summed_in_fp32(backend, op, dtype, reduce, width):
    operands, last = arguments(op, sampled(), reduce, width, own=4, dtype=dtype)
    backend.assert_matches(op, operands, last)


@both_ops
def test_features_without_a_gradient_leave_the_weights_theirs(backend, op):
    operands, last = arguments(op, sampled())
    operands.x.requires_grad_(False)
    backend.assert_matches(op, operands, last)


@both_ops
def test_own_rows_may_differ_from_x_in_type_and_in_taking_a_gradient(backend, op):
    operands, last = arguments(op, sampled(), out=None, own=7)
    backend.assert_matches(op, operands._replace(own=operands.own.detach().bfloat16()), last)
    backend.assert_matches(op, operands._replace(x=operands.x.detach()), last)


@both_ops
@pytest.mark.parametrize("rows", [whole(), hub(300)], ids=["short", "hub"])
def test_ties_in_a_maximum_share_the_gradient_evenly(backend, op, rows):
    operands, last = arguments(op, rows, "max")
    operands.x.detach().round_().clamp_(max=0)
    backend.assert_matches(op, operands, last)


@pytest.mark.parametrize("degrees", [[], [0] * 32, [2] * 31 + [0]], ids=["no rows", "no edges", "last empty"])
@pytest.mark.parametrize("op", ["aggregate", "aggregate_distance", "attend"])
def test_rows_without_neighbours_give_finite_results_and_gradients(backend, op, degrees):
    rows = random_rows(degrees, 32)
    backend.assert_matches(op, *(attention(rows) if op == "attend" else arguments(op, rows)))


@pytest.mark.parametrize("op", ["aggregate", "aggregate_distance", "attend"])
def test_a_hub_of_a_million_edges_matches(backend, op):
    rows = hub(600 if backend.interpreted else 1_000_000)
    case = attention(rows, 1, 3) if op == "attend" else arguments(op, with_factors(rows), width=3)
    backend.assert_matches(op, *case, tolerance=2e-5 if backend.interpreted else 5e-3)  # long sums in fp32


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_sum_over_a_hub_does_not_stall(backend, dtype):
    degree = 2100 if backend.interpreted else 10_000  # in fp16, 2048 + 1 is 2048
    rows = Neighbors.from_csr(torch.tensor([0, degree]), torch.zeros(degree, dtype=torch.int32))
    rows, x = (
        rows.to(backend.device),
        torch.ones(1, 3, dtype=dtype, device=backend.device, requires_grad=True),
    )
    total = aggregate(x, rows, reduce="sum")
    total.sum().backward()
    assert total.tolist() == [[degree] * 3]
    assert torch.equal(x.grad, torch.full_like(x, degree))
    assert aggregate(x, rows)[0].tolist() == pytest.approx([1] * 3, rel=2e-4)


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 3), (2, 33), (1, 130)])
def test_attention_matches_at_any_width(backend, heads, width):
    backend.assert_matches("attend", *attention(sampled(), heads, width))


def test_attention_takes_half_precision_rows_and_int64_indices(backend):
    backend.assert_matches("attend", *attention(whole(torch.int64), dtype=torch.bfloat16))


def test_attention_survives_logits_that_would_overflow(backend):
    x, rows, source, target = attention(hub(300))
    backend.assert_matches("attend", x.detach() * 30, rows, source.detach(), target.detach(), tolerance=1e-4)


def test_repeated_seeds_each_get_the_score_of_the_node_alone(backend):
    graph, x = whole().to(backend.device), random_values(SOURCES, 6, seed=1).to(backend.device)

    def scores(*nodes):
        rows = sample_neighbors(graph, torch.tensor(nodes, device=backend.device), -1, key=0)
        return aggregate_distance(x, rows, x.new_ones(6)).tolist()

    assert scores(4, 9, 4) == pytest.approx(scores(4) + scores(9) + scores(4))


def test_the_reference_is_the_dense_formula():
    rows, x = with_factors(whole()), random_values(SOURCES, 6, seed=1)
    row, places = rows.entries()
    dense = torch.zeros(len(DEGREES), SOURCES).index_put(
        (row, rows.indices[places]), rows.weight, accumulate=True
    )
    dense = dense * rows.column_scale * (rows.row_scale / rows.count.clamp(min=1))[:, None]
    expected = dense @ x + rows.loop[:, None] * x[: len(DEGREES)]
    source, target = random_values(1, 6, seed=2), random_values(1, 6, seed=3)
    members = x[[0, 4, 4, 0]]  # row 0, then the node itself
    share = torch.nn.functional.leaky_relu(members @ source[0] + x[0] @ target[0], 0.2).softmax(0)
    with use_backend("torch"):
        torch.testing.assert_close(aggregate(x, rows), expected)
        torch.testing.assert_close(aggregate_distance(x, rows, x[0]), (expected - x[0]).square().sum(1))
        torch.testing.assert_close(attend(x, rows, source, target)[0], share @ members)


def test_a_large_result_is_recycled_only_when_its_last_view_is_gone():
    rows = Neighbors.gathering(torch.zeros(2**17, dtype=torch.int32), 1)

    def filled(value):
        with use_backend("numba"):
            return aggregate(torch.full((1, 64), value), rows)

    corner = filled(1.0)[:2].numpy()[:, :2]
    second = filled(2.0)
    assert (corner == 1).all()
    address = second.data_ptr()
    del second
    decoy = torch.empty(2**17 * 72)  # the system would hand freed pages to this
    assert filled(3.0).data_ptr() == address != decoy.data_ptr()


@pytest.mark.parametrize(("input_stream", "output_stream"), [(4, 9), (4, None), (None, 9)])
@pytest.mark.parametrize(("width", "own", "seeds"), [(6, "x", 19), (70, 33, 3), (33, None, 19)])
def test_fused_dropout_gives_what_separate_passes_give(input_stream, output_stream, width, own, seeds):
    (x, rows, _, weight, own, own_weight), _ = arguments("aggregate", sampled(), width=width, out=40, own=own)
    for table in (x, own):
        if table is not None:
            table.requires_grad_(input_stream is None)
    leaves = [part for part in (x, weight, own, own_weight) if part is not None and part.requires_grad]
    masks, found = Masks(rows.own, 0.3, torch.tensor([-5]), input_stream, output_stream), []
    for name in ("numba", "torch"):
        with use_backend(name):
            assert backends.fuses_dropout(x) == (name == "numba")
            z = aggregate_with_dropout(x, rows, weight, masks, own=own, own_weight=own_weight, relu=True)
        found.append([z, *torch.autograd.grad((z[:seeds] + 1).square().sum(), leaves)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)
