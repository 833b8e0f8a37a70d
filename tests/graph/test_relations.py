from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale.datasets import load_dataset
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph, induced, neighborhood, open_store, save_store
from ocgnn_scale.system.limits import MAX_RELATIONS, MAX_TYPES

SIZES = {"customer": 60, "device": 25, "branch": 4, "auditor": 3}
KEYS = [
    ("customer", "pays", "customer"),
    ("customer", "calls", "customer"),
    ("customer", "uses", "device"),
    ("branch", "owns", "device"),
]


def arrays():
    rng = np.random.default_rng(0)
    nodes = SIZES | {"customer": rng.standard_normal((60, 3)), "branch": {"ids": list("abcd")}}
    edges = {key: np.stack([rng.integers(SIZES[name], size=50) for name in key[::2]]) for key in KEYS}
    return nodes, edges | {KEYS[2]: (edges[KEYS[2]], rng.random(50) + 0.5)}


def dense(rows, sources):
    matrix = np.zeros((len(rows.indptr) - 1, sources), np.float32)
    targets = np.repeat(np.arange(len(matrix)), np.diff(rows.indptr))
    matrix[targets, rows.indices] = 1 if rows.weights is None else rows.weights
    return matrix


def matrices(graph):
    return {one.key: dense(one, graph.types[one.source].num_nodes) for one in graph.relations}


@pytest.mark.parametrize("directed", [False, True])
def test_every_relation_is_held_in_both_directions(directed):
    nodes, edges = arrays()
    graph = Graph.from_relations(nodes, edges, directed=directed)
    expected = {}
    for (source, name, target), given in edges.items():
        (senders, receivers), weights = given if isinstance(given, tuple) else (given, None)
        matrix = np.zeros((SIZES[target], SIZES[source]))
        np.add.at(matrix, (receivers, senders), 1 if weights is None else weights)
        matrix = matrix.clip(max=1) if weights is None else matrix
        if source == target:
            np.fill_diagonal(matrix, 0)
        if source == target and not directed:
            expected[source, name, target] = np.maximum(matrix, matrix.T)
        else:
            expected |= {(source, name, target): matrix, (target, f"rev_{name}", source): matrix.T}
    found = matrices(graph)
    assert list(found) == sorted(expected)
    for key, matrix in expected.items():
        np.testing.assert_allclose(found[key], matrix, rtol=1e-6)
    np.testing.assert_array_equal(dense(graph, 60), np.maximum(expected[KEYS[0]], expected[KEYS[1]]))


def test_one_type_with_one_relation_is_the_plain_graph():
    nodes, edges = arrays()
    graph = Graph.from_relations({"customer": nodes["customer"]}, {KEYS[0]: edges[KEYS[0]]})
    plain = Graph.from_edges(edges[KEYS[0]], nodes["customer"])
    assert not graph.is_typed
    np.testing.assert_array_equal(dense(graph, 60), dense(plain, 60))


def test_the_entity_is_the_type_with_labels_unless_one_is_named():
    nodes, edges = arrays()
    graph = Graph.from_relations(nodes | {"device": {"y": np.arange(25) % 2}}, edges)
    assert (graph.node_type, graph.num_nodes, graph.num_edges) == ("device", 25, 0)
    turned = graph.with_entity("customer")
    assert turned.num_features == 3 and list(turned.other_types) == ["auditor", "branch", "device"]
    with pytest.raises(InputError, match="'client' is no node type; choose one of device, "):
        graph.with_entity("client")


def test_relation_columns_find_a_shared_device():
    graph = Graph.from_relations({"customer": 5}, {KEYS[2]: [[0, 1, 2, 2, 3], [0, 0, 0, 1, 2]]})
    expected = [[1, 3, 3], [1, 3, 3], [2, 2, 3], [1, 1, 1], [0, 0, 0]]
    np.testing.assert_allclose(np.expm1(graph.relation_columns("customer")), expected, rtol=1e-6)


def test_a_relation_that_leaves_its_types_is_refused():
    nodes, edges = arrays()
    with pytest.raises(InputError, match=r"'uses', 'device'\): edge 0 names node 25"):
        Graph.from_relations(nodes, edges | {KEYS[2]: [[0], [25]]})
    graph = Graph.from_relations(nodes, edges)
    first, *rest = graph.relations
    for change, message in [
        ({"indices": first.indices + 100}, "indices holds node"),
        ({"indices": first.indices - 100}, "indices holds node"),
        ({"indptr": np.append(first.indptr, first.indptr[-1])}, "indptr must be"),
        ({"weights": np.ones(1, np.float32)}, "weights must be"),
        ({"source": "bank"}, "no node type 'bank'"),
    ]:
        with pytest.raises(InputError, match=message):
            replace(graph, relations=(replace(first, **change), *rest))


def test_a_relation_that_is_only_named_as_a_reversed_copy_is_refused():
    nodes, edges = arrays()
    with pytest.raises(InputError, match="'rev_uses' is named as the reverse of 'uses', but has 1 edges"):
        Graph.from_relations(nodes, edges | {("device", "rev_uses", "customer"): [[0], [1]]})


def test_too_many_types_or_relations_are_refused():
    with pytest.raises(InputError, match=f"node types, and the limit is {MAX_TYPES}"):
        Graph.from_relations({str(number): 2 for number in range(MAX_TYPES + 1)}, {})
    with pytest.raises(InputError, match=f"relations, and the limit is {MAX_RELATIONS}"):
        Graph.from_relations({"a": 2}, {("a", str(number), "a"): [] for number in range(MAX_RELATIONS + 1)})


def walk(graph, hops):
    """Numbers for each entity that depend on all that a model may read within `hops`."""
    values = {
        name: graph.relation_columns(name).sum(1) + part.x.sum(1) + part.degrees
        for name, part in graph.types.items()
    }
    steps = matrices(graph)
    for _ in range(hops):
        values = {
            name: own
            + sum(steps[one.key] @ values[one.source] + one.strengths for one in graph.incoming(name))
            for name, own in values.items()
        }
    return values[graph.node_type]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("hops", [0, 1, 2])
def test_a_neighborhood_gives_what_the_whole_graph_gives(hops, directed):
    graph = Graph.from_relations(*arrays(), directed=directed)
    part, rows, ball = neighborhood(graph, [7, 3], hops)
    assert part.num_nodes < graph.num_nodes and ball[rows].tolist() == [7, 3]
    np.testing.assert_allclose(walk(part, hops)[rows], walk(graph, hops)[[7, 3]], rtol=1e-5)


def test_an_induced_graph_drops_entities_from_every_relation():
    graph, kept = Graph.from_relations(*arrays()), np.arange(60) % 3 > 0
    found = matrices(induced(graph, kept))
    for (source, name, target), matrix in matrices(graph).items():
        matrix = matrix[kept] if target == "customer" else matrix
        np.testing.assert_array_equal(
            found[source, name, target], matrix[:, kept] if source == "customer" else matrix
        )


def assert_same(found, graph):
    assert list(found.types) == list(graph.types) and found.directed == graph.directed
    np.testing.assert_equal(matrices(found), matrices(graph))
    for name, part in graph.types.items():
        np.testing.assert_array_equal(found.types[name].x, part.x)
        np.testing.assert_array_equal(found.types[name].indices, part.indices)
        assert found.types[name].ids == part.ids


def test_a_store_keeps_types_and_relations(tmp_path):
    graph = Graph.from_relations(*arrays(), directed=True)
    for _ in range(2):  # the second replaces the first
        save_store(graph, tmp_path / "store")
    assert_same(open_store(tmp_path / "store"), graph)
    (tmp_path / "store" / "relation-1-indices.npy").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        open_store(tmp_path / "store")


def test_a_stored_neighborhood_keeps_its_counts(tmp_path):
    part = neighborhood(Graph.from_relations(*arrays()), [7, 3], 1)[0]
    save_store(part, tmp_path / "store")
    np.testing.assert_array_equal(walk(open_store(tmp_path / "store"), 1), walk(part, 1))


def test_the_committed_typed_store_opens():
    fixture = Path(__file__).parents[1] / "fixtures" / "store-v2"
    assert_same(open_store(fixture), Graph.from_relations(*arrays()))


def test_the_small_mag_has_four_types(tmp_path):
    graph = load_dataset("synthetic:mag-small", data_dir=tmp_path)
    assert list(graph.types) == ["paper", "author", "field_of_study", "institution"]
    assert len(graph.relations) == 7 and all(relation.num_edges for relation in graph.relations)
