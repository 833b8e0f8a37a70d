import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from ocgnn_scale import Graph, InputError
from ocgnn_scale.graph import csr


def matrix(graph):
    """Dense, with entry (v, u) the weight that v receives from u."""
    weights = np.ones(graph.num_edges) if graph.weights is None else graph.weights
    return sparse.csr_array((weights, graph.indices, graph.indptr), shape=(graph.num_nodes,) * 2).toarray()


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("run_edges", [64, csr.RUN_EDGES])
def test_random_edges_give_the_dense_result(monkeypatch, directed, weighted, run_edges):
    monkeypatch.setattr(csr, "RUN_EDGES", run_edges)
    monkeypatch.setattr(csr, "_SAMPLES_PER_RUN", 8)
    rng = np.random.default_rng(0)
    for nodes, count in [(1, 3), (5, 0), (3, 500), (300, 40), (200, 3000)]:
        edges = (rng.random((2, count)) ** 4 * nodes).astype(np.int64)  # hubs, loops and repeats
        weights = rng.integers(1, 9, count) if weighted else None
        graph = Graph.from_edges(edges, weights=weights, num_nodes=nodes, directed=directed)

        expected = np.zeros((nodes, nodes))
        np.add.at(expected, (edges[1], edges[0]), weights if weighted else 1)
        np.fill_diagonal(expected, 0)
        expected = expected if directed else np.maximum(expected, expected.T)
        expected = expected if weighted else np.minimum(expected, 1)
        np.testing.assert_array_equal(matrix(graph), expected)
        np.testing.assert_array_equal(graph.indices, expected.nonzero()[1])  # sorted, and without repeats
        np.testing.assert_array_equal(graph.degrees, (expected > 0).sum(axis=1))
        np.testing.assert_array_equal(graph.strengths, expected.sum(axis=1))


def test_mirroring_lists_each_edge_once_and_a_second_time_changes_nothing():
    loop, repeated, both_ways = [(2, 2)], [(0, 1), (0, 1)], [(1, 2), (2, 1)]
    graph = Graph.from_edges(loop + repeated + both_ways, weights=[9, 1, 2, 4, 5])
    assert graph.degrees.tolist() == [1, 2, 1]
    assert matrix(graph).tolist() == [[0, 3, 0], [3, 0, 5], [0, 5, 0]]
    targets = np.repeat(np.arange(3), graph.degrees)
    again = Graph.from_edges([graph.indices, targets], weights=graph.weights)
    np.testing.assert_array_equal(matrix(again), matrix(graph))


@pytest.mark.parametrize(
    "convert",
    [np.array, torch.tensor, pd.DataFrame, np.float32, np.uint64, np.int8, lambda pairs: np.array(pairs).T],
)
def test_edges_may_come_in_any_container_type_and_orientation(convert):
    graph = Graph.from_edges(convert([[0, 1], [1, 2], [3, 1]]), directed=True)
    assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 0, 2, 3, 3], [0, 3, 1])


@pytest.mark.parametrize(
    "convert",
    [
        np.uint16,
        np.float16,
        np.asfortranarray,
        sparse.coo_matrix,
        pd.DataFrame,
        lambda x: torch.tensor(x, requires_grad=True),
        lambda x: torch.tensor(x).bfloat16(),
        lambda x: torch.tensor(x).to_sparse(),
    ],
)
def test_features_may_come_in_any_container_and_type(convert):
    x = np.arange(6.0).reshape(3, 2)
    graph = Graph.from_edges([[0], [1]], convert(x))
    assert graph.x.dtype == np.float32
    np.testing.assert_array_equal(graph.x, x)


def test_the_callers_arrays_are_left_alone():
    given = {"edge_index": np.array([[2, 1, 1], [0, 1, 0]]), "x": np.ones((3, 2), np.float32)}
    given |= {"weights": np.float32([3, 2, 1]), "y": np.array([0, np.nan, 1])}
    before = {name: array.copy() for name, array in given.items()}
    graph = Graph.from_edges(**given)
    np.testing.assert_equal(given, before)
    assert given["x"].flags.writeable and not graph.x.flags.writeable


@pytest.mark.parametrize(("dtype", "kind"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_narrow_features_round_as_torch_does(dtype, kind):
    x = torch.randn(500, 7, generator=torch.Generator().manual_seed(0))
    x[0, :2] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8])  # ties
    graph = Graph.from_edges([], x, dtype=dtype)
    assert graph.x.itemsize == 2
    np.testing.assert_array_equal(graph.rows(slice(None)), x.to(kind).float())
    np.testing.assert_array_equal(graph.rows(np.array([4, 1, 4])), x.to(kind).float()[[4, 1, 4]])


@pytest.mark.parametrize(
    ("given", "labels", "names"),
    [
        ([[0], [np.nan], [-1]], [0, -1, -1], None),
        ([[True, False, True]], [1, 0, 1], None),
        (pd.Series([2, None, 0], dtype="Int64"), [2, -1, 0], None),
        (pd.Series(["ok", None, "bad"]), [1, -1, 0], ("bad", "ok")),
        ([[0, 1], [1, 1], [0, 0]], [[0, 1], [1, 1], [0, 0]], None),
    ],
)
def test_labels_become_int32_with_minus_one_for_none(given, labels, names):
    graph = Graph.from_edges([], y=given)
    assert (graph.y.tolist(), graph.y.dtype, graph.class_names) == (labels, np.int32, names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": [[0, 1, 2], [1, 10, 0]]}, "edge 1 names node 10,"),
        ({"edge_index": [[0, 1, -1], [1, 2, 0]]}, "edge 2 names node -1,"),
        ({"edge_index": [[0.5], [1]]}, "edge 0 names node 0.5,"),
        ({"edge_index": [[np.nan], [1]], "x": None}, "edge 0 names node nan,"),
        ({"edge_index": [["a"], ["b"]]}, "not numbers"),
        ({"edge_index": [[0, 1], [2]]}, "different lengths"),
        ({"edge_index": np.zeros((3, 4))}, r"shape \[3, 4\]"),
        ({"edge_index": [[0], [10**9]], "x": None}, "names node 1,000,000,000 but has only 1 edges"),
        ({"edge_index": [], "x": None}, "has 0 nodes"),
        ({"x": None, "num_nodes": 2**31}, "has 2,147,483,648 nodes"),
        ({"x": [[0, 0], [0, np.nan]]}, "feature 1 of node 1 is nan"),
        ({"x": np.float32([[0, 0], [-np.inf, 0]])}, "feature 0 of node 1 is -inf"),
        ({"x": [[0], [1e300]]}, "too large for fp32"),
        ({"x": [[0], [7e4]], "dtype": "fp16"}, "too large for fp16"),
        ({"x": sparse.csr_array((10**6, 10**6))}, "1,000,000 features a node"),
        ({"weights": [0]}, "edge 0 has weight 0"),
        ({"weights": [np.nan]}, "edge 0 has weight nan"),
        ({"weights": [1, 2]}, "for 1 edges"),
        ({"edge_index": [[0, 0, 0], [1, 1, 1]], "weights": [3e38] * 3}, "add up past"),
        ({"y": [0, 1]}, "features 10, labels 2"),
        ({"y": [0.5] * 10}, "node 0 has label 0.5"),
        ({"ids": list("abcdefghia")}, "'a' is given to several nodes"),
        ({"splits": {"train": [10]}}, "node 10 is not in the graph"),
    ],
)
def test_bad_input_gives_one_line_naming_the_source_and_place(arguments, message):
    with pytest.raises(InputError, match=f"^mine.npz: .*{message}") as caught:
        Graph.from_edges(
            **{"edge_index": [[0], [1]], "x": np.zeros((10, 2)), "origin": "mine.npz"} | arguments
        )
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "change",
    [
        {"indices": np.int32([1, 3])},
        {"indices": np.int32([-1, 0])},
        {"indices": np.float32([1, 0])},
        {"indptr": np.array([0, 2, 1, 2])},
        {"indptr": np.array([0, 1, 2, 3])},
        {"indptr": np.array([-1, 1, 2, 2])},
        {"x": np.zeros((2, 4), np.float32)},
        {"x": np.zeros((4, 3), np.float32).T},
        {"weights": np.float32([1])},
        {"splits": {"test": np.array([3])}},
    ],
)
def test_a_graph_of_raw_arrays_cannot_lead_a_kernel_out_of_bounds(change):
    graph = Graph(np.array([0, 1, 2, 2]), np.int32([1, 0]), np.zeros((3, 4), np.float32))
    with pytest.raises(InputError, match=next(iter(change)).rstrip("s")):
        replace(graph, **change)


def test_loading_a_graph_imports_no_heavy_library():
    heavy = {"torch", "numba", "scipy", "pyarrow", "pandas", "duckdb", "ogb"}
    code = f"import sys, ocgnn_scale; ocgnn_scale.load_dataset('demo'); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
