"""Offsets past 2³¹, in sparse files that take no room on the disk."""

import numpy as np
import pytest
import torch

from ocgnn_scale.kernels import Neighbors, aggregate, aggregate_distance, attend, sample_neighbors


@pytest.fixture
def zeros(backend, tmp_path):
    if backend.name == "pyg":
        pytest.skip("it copies its operands")

    def make(shape, dtype):
        if backend.device.type == "cuda":
            return torch.zeros(shape, dtype=getattr(torch, dtype), device=backend.device)
        array = np.memmap(tmp_path / "sparse", dtype, "w+", shape=shape)
        (tmp_path / "sparse").unlink()
        return torch.from_numpy(array)

    return make


def test_a_feature_row_past_element_2_to_the_31_is_read(backend, zeros):
    far = 2**24 + 5
    x = zeros((far + 1, 128), "float16")
    x[far] = 3
    rows = Neighbors.from_csr(torch.tensor([0, 2]), torch.tensor([far, 1], dtype=torch.int32), None, far + 1)
    rows = rows._replace(own=rows.indices[:1]).to(backend.device)
    identity = torch.eye(128, device=backend.device)
    assert aggregate(x, rows, own_weight=identity).unique().tolist() == [4.5]
    assert aggregate_distance(x, rows, 0 * identity[0], own_weight=identity).tolist() == [128 * 4.5**2]
    assert attend(x, rows, 0 * identity[:1], 0 * identity[:1]).unique().tolist() == pytest.approx([2])


def test_a_neighbour_list_past_edge_2_to_the_31_is_sampled_and_aggregated(backend, zeros):
    far = 2**31 + 7
    indices = zeros((far + 3,), "int32")
    indices[far:] = torch.tensor([1, 2, 3])
    graph = Neighbors.from_csr(torch.tensor([far, far + 3], device=backend.device), indices, num_sources=4)
    x = torch.tensor([[0.0], [1], [10], [100]], device=backend.device)
    picks = set(sample_neighbors(graph, graph.own, 2, key=1).indices.tolist())
    assert len(picks) == 2
    assert picks < {1, 2, 3}
    assert aggregate(x, graph, reduce="sum").tolist() == [[111]]
    assert aggregate_distance(x, graph, x[1], reduce="sum").tolist() == [110**2]
