import numpy as np
import pytest
import torch
from scipy import io, sparse

from ocgnn_scale import OCGNN, Graph, load_dataset
from ocgnn_scale.datasets import as_graph
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_RELATIONS
from tests.graph.test_relations import KEYS, arrays, dense, matrices


@pytest.fixture
def hetero():
    data = pytest.importorskip("torch_geometric.data").HeteroData()
    nodes, edges = arrays()
    data["device"].num_nodes = 25
    data["customer"].x = torch.tensor(nodes["customer"]).float()
    data["customer"].y = torch.arange(60) % 2
    for key, edge_index in [(KEYS[0], edges[KEYS[0]]), (KEYS[2], edges[KEYS[2]][0])]:
        data[key].edge_index = torch.tensor(edge_index)
    return data


def test_hetero_data_reads_alike_however_pyg_has_transformed_it(hetero):
    from torch_geometric.transforms import ToUndirected

    expected = Graph.from_relations({"customer": hetero["customer"].x, "device": 25}, hetero.edge_index_dict)
    undirected = ToUndirected()(hetero.clone())
    for data in (hetero, undirected, hetero.to_homogeneous(), undirected.to_homogeneous()):
        graph = as_graph(data)
        assert graph.node_type == "customer" and graph.y.tolist() == hetero["customer"].y.tolist()
        assert graph.other_types["device"].x.shape == (25, 0)
        np.testing.assert_array_equal(graph.x, expected.x)
        np.testing.assert_equal(matrices(graph), matrices(expected))


def test_node_types_of_an_npz_keep_their_ids_and_splits(tmp_path):
    kinds, path = np.array(["shop", "user", "user", "shop", "user"]), tmp_path / "graph.npz"
    edges, x = [[1, 2, 4, 1], [0, 0, 3, 2]], np.arange(5.0)
    np.savez(path, edge_index=edges, x=x, node_type=kinds, train_idx=[0, 4], edge_weight=[1, 2, 3, 4])
    users = load_dataset(path, entity="user")
    assert users.names([0, 1, 2]).tolist() == ["1", "2", "4"] and users.x[:, 0].tolist() == [1, 2, 4]
    assert users.splits["train"].tolist() == [2]
    assert matrices(users)["user", "edge", "shop"].tolist() == [[1, 2, 0], [0, 0, 3]]
    assert load_dataset(path).node_type == "shop" and load_dataset(path, typed=False).num_nodes == 5


def test_edge_types_leave_the_merged_graph_as_it_was(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "graph.npz"
    edges, kinds, weights = rng.integers(30, size=(2, 400)), rng.integers(1, 4, 400), rng.random(400) + 1
    np.savez(path, edge_index=edges, edge_type=kinds, edge_weight=weights)
    graph = load_dataset(path)
    np.testing.assert_array_equal(dense(graph, 30), dense(Graph.from_edges(edges, weights=weights), 30))
    for kind in (1, 2, 3):
        alone = Graph.from_edges(edges[:, kinds == kind], weights=weights[kinds == kind], num_nodes=30)
        np.testing.assert_array_equal(matrices(graph)["node", str(kind), "node"], dense(alone, 30))

    np.savez(path, edge_index=edges, edge_type=np.arange(400))
    graph = load_dataset(path)
    assert not graph.is_typed and f"more than {MAX_RELATIONS} values" in graph.notes[0]


@pytest.mark.parametrize("has_merged", [True, False])
def test_the_matrices_of_a_mat_file_are_relations(tmp_path, has_merged):
    nets = {
        name: (sparse.random(20, 20, 0.1, random_state=len(name)) > 0) * 1.0 for name in ("net_a", "net_bb")
    }
    merged = {"homo": nets["net_a"]} if has_merged else {}
    io.savemat(tmp_path / "g.mat", nets | merged | {"features": np.eye(20), "label": np.arange(20) % 2})
    graph, alone = (
        load_dataset(tmp_path / "g.mat"),
        {name: dense(as_graph(net), 20) for name, net in nets.items()},
    )
    np.testing.assert_equal(matrices(graph), {("node", name, "node"): net for name, net in alone.items()})
    np.testing.assert_array_equal(
        dense(graph, 20), alone["net_a"] if has_merged else np.maximum(*alone.values())
    )


def test_a_model_of_a_plain_graph_scores_the_same_graph_with_relations_as_before():
    nodes, edges = arrays()
    graph = Graph.from_relations(nodes, edges)
    detector = OCGNN(steps=2).fit(graph.entity_alone())
    np.testing.assert_array_equal(detector.decision_function(graph), detector.decision_scores_)


def test_a_model_remembers_its_entity_and_its_relations(tmp_path):
    nodes, edges = arrays()
    edges["customer", "refers", "customer"] = []
    graph = Graph.from_relations(nodes, edges, entity="device")
    detector = OCGNN(steps=2, entity="customer").fit(graph)
    detector.save(tmp_path / "model")
    loaded, scores = OCGNN.load(tmp_path / "model"), detector.decision_scores_
    assert scores.shape == (60,)
    np.testing.assert_array_equal(loaded.decision_function(graph), scores)
    np.testing.assert_allclose(loaded.decision_function(graph, [5, 9]), scores[[5, 9]], atol=1e-4)

    emptied = loaded.decision_function(Graph.from_relations(nodes, edges | {KEYS[2]: []}))
    del edges[KEYS[2]], nodes["auditor"]
    with pytest.warns(UserWarning, match="lacks the relation .'customer', 'uses', 'device'"):
        np.testing.assert_array_equal(loaded.decision_function(Graph.from_relations(nodes, edges)), emptied)
    with pytest.raises(
        InputError, match=r"ranks the type 'customer' by the relations .* one type and relation"
    ):
        loaded.decision_function(Graph.from_edges(edges[KEYS[0]], nodes["customer"]))
    with pytest.raises(InputError, match="the type 'device' has 2 features, but the model takes 0"):
        loaded.decision_function(Graph.from_relations(nodes | {"device": np.ones((25, 2))}, edges))
