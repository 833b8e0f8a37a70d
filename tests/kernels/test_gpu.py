"""What is particular to the GPU back ends: the cutting of hubs, masked rows, and the CUDA kernel's limits."""

import pytest
import torch

from ocgnn_scale.kernels import aggregate_distance
from ocgnn_scale.kernels.parity import random_rows, random_values, with_factors
from tests.kernels.test_aggregation import SOURCES, arguments, attention, hub, sampled

pytest.importorskip("triton")
from ocgnn_scale.kernels.gpu import distance, pieces

gpu_back_ends = pytest.mark.parametrize(
    "backend",
    [
        *(pytest.param((name, "cpu"), id=name) for name in ("triton", "emulated")),
        *(
            pytest.param((name, "cuda"), id=f"{name}_gpu", marks=pytest.mark.gpu)
            for name in ("triton", "cuda")
        ),
    ],
    indirect=True,
)


def test_a_hub_of_a_million_edges_is_cut_into_short_pieces_that_cover_it_once():
    rows = hub(1_000_000)
    cut = pieces.cut(rows)
    assert cut.neighbors.count.max() == pieces.LONGEST
    piece, places = cut.neighbors.entries()
    assert torch.equal(places.sort().values, rows.entries()[1])
    assert torch.equal(cut.row[piece], rows.entries()[0][places])
    assert torch.equal(cut.row[cut.merge.indices], cut.merge.entries()[0])


@gpu_back_ends
@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize("op", ["aggregate", "aggregate_distance"])
def test_pieces_of_pieces_are_merged_in_turn(backend, op, reduce, monkeypatch):
    monkeypatch.setattr(pieces, "LONGEST", 3)
    rows = (hub(40) if reduce == "max" else with_factors(hub(40))).select(torch.tensor([0, 1, -1, 2, 1]))
    backend.assert_matches(op, *arguments(op, rows, reduce))


@gpu_back_ends
def test_attention_merges_pieces_of_pieces(backend, monkeypatch):
    monkeypatch.setattr(pieces, "LONGEST", 3)
    backend.assert_matches("attend", *attention(hub(40).select(torch.tensor([0, 1, -1, 2]))))


@gpu_back_ends
def test_the_backward_pass_reads_nothing_for_a_row_without_a_gradient(backend):
    rows = random_rows([1, 1], 4)._replace(indices=torch.tensor([2, 3], dtype=torch.int32)).to(backend.device)
    x = torch.tensor([[1.0], [torch.nan], [2], [torch.nan]], device=backend.device, requires_grad=True)
    weight = torch.ones(1, 1, device=backend.device, requires_grad=True)
    aggregate_distance(x, rows, x.new_zeros(1), weight, own_weight=weight)[0].backward()
    assert x.grad.flatten().tolist() == [6, 0, 6, 0]
    assert weight.grad.item() == 18


@gpu_back_ends
def test_rows_that_start_off_a_vector_boundary_are_read(backend):
    x = random_values(SOURCES * 8 + 1, seed=1).detach().to(backend.device)[1:].view(SOURCES, 8)
    rows = sampled().to(backend.device)
    torch.testing.assert_close(aggregate_distance(x, rows, x[0]), aggregate_distance(x.clone(), rows, x[0]))


@gpu_back_ends
@pytest.mark.parametrize("width", [1536, 1540])
def test_rows_at_and_past_the_limit_of_shared_memory_match(backend, width):
    case = arguments("aggregate_distance", random_rows([2, 0, 1, 1], 5), width=width, out=None, own=None)
    backend.assert_matches("aggregate_distance", *case)


@gpu_back_ends
def test_where_triton_cannot_compile_the_fused_op_the_distance_comes_from_the_layer(backend, monkeypatch):
    monkeypatch.setattr(distance, "compiles_for", lambda tensor: False)
    monkeypatch.setattr(distance, "_distance", None)
    for rows in (sampled(), hub(300)):
        backend.assert_matches("aggregate_distance", *arguments("aggregate_distance", rows))
