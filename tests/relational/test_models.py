"""Every preset on a typed graph."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ocgnn_scale import OCGNN, Graph, InputError
from ocgnn_scale.features.peers import random_peers
from ocgnn_scale.system import memory
from tests.commands import run_here
from tests.samples import quick, same_state, state
from tests.typed_samples import many_relations, shops

NORMALS, NO_EDGES = np.arange(10, 48), np.empty((2, 0), int)
PRESETS = {
    "default": ({"recipe": "default"}, {}),
    "default with cases": (
        {"recipe": "default", "encoder": "gat"},
        {"normals": NORMALS, "anomalies": [1, 2, 3]},
    ),
    "default with normals": ({"recipe": "default", "precision": "bf16"}, {"normals": NORMALS}),
    "paper": ({"encoder": "gcn", "dropout": 0.2}, {"normals": NORMALS}),
    "inductive": ({"encoder": "sage-max", "inductive": True}, {"normals": NORMALS}),
    "classify": ({"objective": "classify", "encoder": "gin"}, {}),
    "similarity": ({"objective": "similarity"}, {}),
    "node vectors": ({"objective": "similarity", "node_vectors": True}, {}),
}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_saved_model_gives_the_fits_scores_for_the_whole_graph_and_for_some_nodes(tmp_path, preset):
    (settings, roles), graph = PRESETS[preset], shops(weighted=True, directed=preset == "paper")
    detector = quick(**settings, steps=6).fit(graph, **roles)
    detector.save(tmp_path)
    loaded, scores = OCGNN.load(tmp_path, device="cpu"), detector.decision_scores_
    assert np.isfinite(scores).all() and scores.std() > 0
    np.testing.assert_array_equal(loaded.decision_function(graph), scores)
    for nodes in ([44, 30], [47]):
        np.testing.assert_allclose(loaded.decision_function(graph, nodes), scores[nodes], 1e-3, 1e-4)


@pytest.mark.parametrize("settings", [{"recipe": "default"}, {"encoder": "gcn"}, {"objective": "similarity"}])
def test_scoring_some_nodes_reads_far_enough_along_a_chain_of_types(settings):
    random, ring = np.random.default_rng(0), np.arange(60)
    nodes = {name: random.standard_normal((60, 3), np.float32) for name in "ab"}
    edges = np.concatenate([[ring, ring], [ring, (ring + 1) % 60], [ring[::3], ring[::3] + 2]], 1)
    graph = Graph.from_relations(nodes, {("a", "to", "b"): edges})
    detector = quick(**settings, steps=3).fit(graph)
    np.testing.assert_allclose(detector.decision_function(graph, [30]), detector.decision_scores_[30], 1e-4)


def test_the_projections_of_many_relations_are_saved_with_the_model(tmp_path, monkeypatch):
    graph = many_relations(12, 50, 300, features=40)
    detector = quick(steps=3).fit(graph)
    detector.save(tmp_path)
    monkeypatch.setattr(torch, "randn", lambda *shape, generator: torch.rand(shape))  # another torch's draws
    np.testing.assert_array_equal(OCGNN.load(tmp_path).decision_function(graph), detector.decision_scores_)


def test_a_resumed_fit_is_bit_for_bit_the_unbroken_one(tmp_path):
    graph, path = shops(), tmp_path / "checkpoint"
    quick(recipe="default", steps=4).fit(graph, NORMALS, checkpoint=path)
    resumed, unbroken = (
        quick(recipe="default", steps=8).fit(graph, NORMALS, checkpoint=p) for p in (path, None)
    )
    assert same_state(state(resumed), state(unbroken))
    np.testing.assert_array_equal(resumed.decision_scores_, unbroken.decision_scores_)


def test_past_the_memory_budget_columns_spill_and_the_scores_stay(monkeypatch):
    graph, spilled, map_file = swapped_relations(merged=False, shops=400)[0], [], memory.map_file
    expected = quick(recipe="default", steps=4).fit(graph).decision_scores_

    def watched(file, shape, dtype):
        spilled.append(shape)
        return map_file(file, shape, dtype)

    monkeypatch.setattr(memory, "budget", lambda: 0)
    monkeypatch.setattr(memory, "map_file", watched)
    np.testing.assert_array_equal(quick(recipe="default", steps=4).fit(graph).decision_scores_, expected)
    assert (400 * 64 * 4,) in spilled  # the bytes of the shops' hidden rows


def test_a_relation_that_was_empty_in_training_has_no_untrained_weights_and_one_may_be_empty_in_scoring():
    empty, whole = shops(uses=NO_EDGES), shops()
    detector = quick().fit(empty)
    np.testing.assert_array_equal(detector.decision_function(empty), detector.decision_scores_)
    assert not any("uses" in key[1] for level in detector.encoder_.levels for key in level.keys)
    scores = quick(recipe="default").fit(whole).decision_function(empty)
    assert np.isfinite(scores).all()


def test_an_entity_without_any_relation_is_scored_by_its_features():
    x = np.random.default_rng(0).standard_normal((50, 4), np.float32)
    x[7] += 30
    graph = Graph.from_relations({"alone": x}, {("a", "to", "b"): [[0, 1, 2], [1, 0, 2]]}, entity="alone")
    assert quick(recipe="default").fit(graph).decision_scores_.argmax() == 7


def test_bench_times_a_typed_graph_whose_entity_has_no_edges_of_its_own(capsys):
    arguments = (
        "bench --dataset synthetic:mag-small --entity author --recipe paper --steps 2 --seconds 0.01 --json"
    )
    done = run_here(capsys, *arguments.split())
    assert done.status == 0 and json.loads(done.out)["sampled_edges_per_second"] > 0


def test_a_module_of_ones_own_is_refused():
    with pytest.raises(InputError, match="several relations or node types"):
        quick(encoder=torch.nn.Linear(2, 2)).fit(shops())


def test_the_networks_drivers_are_gradient_times_input_in_each_relation():
    graph, node = shops(), 20
    model = quick(fanout=(-1, -1), precompute="off").fit(graph).model_
    run, network = model.executor(graph), model.network
    inputs = network.inputs(run)
    tables = {name: x.clone().requires_grad_() for name, x in inputs.tables.items()}
    batch = inputs.sampler((-1, -1))(torch.tensor([node]), torch.tensor([0]))._replace(x=tables)
    network.encoder.distance(batch, network.sphere.center).backward()
    related = network.drivers(run.at([node]), torch.tensor(graph.neighbors(node)).long()).related
    assert sum(map(len, related.values())) > 4
    for relation in graph.incoming("user"):
        effects = (tables[relation.source].grad * tables[relation.source].detach()).sum(1)
        torch.testing.assert_close(related[relation.key], effects[relation.neighbors(node).tolist()])


def test_the_similarity_head_compares_a_node_with_the_peers_that_training_draws():
    graph = shops()
    model = quick(objective="similarity").fit(graph).model_
    run = model.executor(graph)
    peers = random_peers(graph, np.full(40_000, 20), np.random.default_rng(0))
    degree = sum(relation.degrees[20] for relation in graph.incoming("user"))
    embeddings = run["embeddings"]
    torch.testing.assert_close(
        run["peer_total"][20] / degree, embeddings[peers].mean(0), atol=0.02 * embeddings.std(), rtol=0
    )


def swapped_relations(merged, accounts=2_000, shops=200, anomalies=100):
    """Everyone buys from four shops of one kind and is refunded by four of the other. Anomalies swap the two.

    So every count, every degree and every feature is alike, and so is the merged graph.
    """
    random = np.random.default_rng(0)
    kind, account = np.arange(shops) % 2, np.repeat(np.arange(accounts), 4)
    x = random.standard_normal((shops, 8), np.float32) + 2 * kind[:, None]
    buys, refunds = (
        np.stack(
            [account, 2 * random.integers(shops // 2, size=len(account)) + (side ^ (account < anomalies))]
        )
        for side in (0, 1)
    )
    edges = {"any": np.hstack([buys, refunds])} if merged else {"buys": buys, "refunds": refunds}
    nodes = {"account": random.standard_normal((accounts, 8), np.float32), "shop": x}
    graph = Graph.from_relations(nodes, {("account", name, "shop"): pairs for name, pairs in edges.items()})
    return graph, np.arange(accounts) < anomalies


@pytest.mark.parametrize("known_normals", [0, 300])
def test_anomalies_that_differ_only_in_the_relation_of_their_edges_are_found_unless_it_is_merged(
    known_normals,
):
    def auroc(merged):
        graph, truth = swapped_relations(merged)
        rest = len(truth) - known_normals
        detector = OCGNN(device="cpu").fit(graph, np.arange(rest, len(truth)) if known_normals else None)
        return roc_auc_score(truth[:rest], detector.decision_scores_[:rest])

    found = auroc(merged=False), auroc(merged=True)
    assert found[0] >= 0.95 and abs(found[1] - 0.5) < 0.1
