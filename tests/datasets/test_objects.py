import networkx
import numpy as np
import pytest
import torch
from scipy import sparse

from ocgnn_scale import OCGNN, Graph, InputError, load_dataset
from ocgnn_scale.datasets import as_graph
from tests.graph.test_store import assert_same

EDGES, WEIGHTS, X = torch.tensor([[0, 0, 2], [1, 2, 1]]), torch.tensor([2.0, 3.0, 4.0]), torch.eye(4)


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.data")


def expected(x=None, **fields):
    return Graph.from_edges(EDGES, x, weights=WEIGHTS, num_nodes=4, directed=True, **fields)


def test_a_graph_passes_through():
    graph = expected()
    assert as_graph(graph) is graph


def test_pyg_data_keeps_its_weights_labels_and_masks(pyg):
    y = torch.tensor([0, 1, 0, 1])
    data = pyg.Data(
        X, EDGES, y=y, edge_weight=WEIGHTS, train_mask=y == 0, val_mask=y == 1, weights="unrelated"
    )
    assert_same(as_graph(data, directed=True), expected(X, y=y, splits={"train": [0, 2], "valid": [1, 3]}))


def test_pyg_data_without_features_keeps_its_isolated_nodes(pyg):
    assert_same(
        as_graph(pyg.Data(edge_index=EDGES, edge_weight=WEIGHTS, num_nodes=4), directed=True), expected()
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_rows_of_adj_t_are_targets(pyg, layout):
    adj_t = torch.sparse_coo_tensor(EDGES.flip(0), WEIGHTS, (4, 4)).coalesce().to_sparse(layout=layout)
    assert_same(as_graph(pyg.Data(X, adj_t=adj_t), directed=True), expected(X))


def test_a_sparse_tensor_is_read_as_adj_t(pyg):
    torch_sparse = pytest.importorskip("torch_sparse")
    adj_t = torch_sparse.SparseTensor(row=EDGES[1], col=EDGES[0], value=WEIGHTS, sparse_sizes=(4, 4))
    assert_same(as_graph(adj_t, directed=True), expected())
    assert_same(as_graph(pyg.Data(X, adj_t=adj_t), directed=True), expected(X))


@pytest.mark.parametrize("kind", [sparse.coo_matrix, sparse.csr_array, sparse.csc_matrix, sparse.dok_array])
def test_rows_of_a_scipy_matrix_are_sources_and_stored_zeros_are_no_edges(kind):
    matrix = sparse.coo_array(([2, 3, 4, 0], ([0, 0, 2, 3], [1, 2, 1, 0])), shape=(4, 4))
    assert_same(as_graph(kind(matrix), directed=True), expected())


def test_networkx_nodes_become_ids():
    graph = networkx.DiGraph()
    graph.add_nodes_from((name, {"x": row}) for name, row in zip(["a", 7, (1, 2), "d"], X, strict=True))
    graph.add_weighted_edges_from([("a", 7, 2), ("a", (1, 2), 3), ((1, 2), 7, 4)])
    graph.nodes[7]["y"] = 1
    assert_same(as_graph(graph, directed=True), expected(X, y=[-1, 1, -1, -1], ids=["a", "7", "(1, 2)", "d"]))


def test_undirected_networkx_edges_go_both_ways_and_parallel_ones_add_up():
    graph = networkx.MultiGraph([(0, 1, {"weight": 2}), (1, 0, {"weight": 3})])
    assert as_graph(graph, directed=True).weights.tolist() == [5, 5]


def test_other_things_get_advice(pyg):
    for thing, advice in [
        (np.eye(2), "from_edges"),
        (pyg.HeteroData(), "has no nodes"),
        (sparse.eye(2, 3), "N, N"),
    ]:
        with pytest.raises(InputError, match=advice):
            as_graph(thing)


def accounts(scale=1):
    graph = networkx.cycle_graph([f"n{at}" for at in range(30, 0, -1)])
    for at, name in enumerate(graph):
        graph.nodes[name].update(age=20 + at % 7, balance=scale * (9e6 if at == 17 else 100 + at % 5))
    return graph


def test_named_attributes_are_features_in_the_order_of_the_nodes():
    graph = accounts()
    found = as_graph(graph)
    assert found.feature_names == ("age", "balance") and found.ids.to_pylist() == list(graph)
    assert found.x[:, 1].argmax() == 17
    assert as_graph(graph, ignore_columns=["age"]).feature_names == ("balance",)
    networkx.set_edge_attributes(graph, {edge: at for at, edge in enumerate(graph.edges)}, "amount")
    assert "mean amount (out)" in as_graph(graph).feature_names


def test_a_model_reads_another_graphs_attributes_on_its_own_scale():
    detector = OCGNN(steps=5, device="cpu").fit(accounts())
    scores = detector.decision_function(accounts())
    assert scores.argmax() == 17
    assert np.median(detector.decision_function(accounts(scale=50))) > np.median(scores)


def test_edge_attr_follows_x_unless_the_model_was_trained_without_it(pyg, tmp_path):
    data = pyg.Data(X, EDGES, edge_attr=torch.tensor([[0.25, 1], [0.75, 2], [0.5, 3]]))
    torch.save(data, tmp_path / "g.pt")
    for graph in (as_graph(data), load_dataset(tmp_path / "g.pt")):
        assert (graph.x[:, :4] == X.numpy()).all()
        largest = graph.x[:, graph.feature_names.index("largest edge_attr[0] (in)")]
        assert largest[2] > largest[1]
        assert as_graph(graph, encoding={}).num_features == 4
    assert as_graph(data, encoding={}).num_features == 4
