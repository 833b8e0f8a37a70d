import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone

from ocgnn_scale import OCGNN, Graph, InputError, load_dataset
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.gnn.encoder import ENCODERS
from ocgnn_scale.kernels.backends import obstacle
from tests.samples import edge_index_of, quick, random_graph, same_state, state

GRAPH, NORMALS = random_graph(600, 900), np.arange(0, 600, 2)
both_recipes = pytest.mark.parametrize("recipe", ["paper", "default"])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


@both_recipes
@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_loaded_model_gives_the_saved_models_scores(tmp_path, encoder, recipe):
    detector = quick(encoder=encoder, recipe=recipe).fit(GRAPH, NORMALS)
    detector.save(tmp_path)
    loaded = OCGNN.load(tmp_path, device="cpu")
    assert np.array_equal(loaded.decision_function(GRAPH), detector.decision_scores_)
    assert np.array_equal(loaded.predict(GRAPH), detector.labels_)
    assert np.array_equal(detector.labels_, detector.decision_scores_ > loaded.threshold_)


@both_recipes
def test_one_seed_gives_one_result(recipe):
    scores = [
        quick(recipe=recipe, seed=seed, dropout=0.2).fit(GRAPH, NORMALS).decision_scores_
        for seed in (3, 3, 4)
    ]
    assert np.array_equal(scores[0], scores[1]) and not np.array_equal(scores[0], scores[2])


@pytest.mark.parametrize("encoder", ENCODERS)
def test_renumbering_the_nodes_permutes_the_scores(encoder):
    detector, number = quick(encoder=encoder).fit(GRAPH), np.random.default_rng(0).permutation(600)
    renumbered = Graph.from_edges(number[edge_index_of(GRAPH)], GRAPH.x[number.argsort()])
    close(detector.decision_function(renumbered)[number], detector.decision_scores_)


@pytest.mark.parametrize(
    ("settings", "graph"),
    [({"encoder": encoder}, {}) for encoder in ENCODERS]
    + [
        ({"encoder": "gcn", "fanout": (4, 4, 4)}, {"weighted": True, "directed": True}),
        ({}, {"features": 0}),
        ({"recipe": "default"}, {"weighted": True}),
        ({"objective": "similarity"}, {}),
    ],
)
def test_a_few_nodes_get_the_scores_of_the_full_pass_in_the_order_asked(settings, graph):
    graph, nodes = random_graph(3000, 3000, **graph), [400, 9, 400, 2999]
    detector = quick(**settings).fit(graph)
    close(detector.decision_function(graph, nodes), detector.decision_scores_[nodes])
    close(detector.embed(graph, nodes), detector.embed(graph)[nodes])


@pytest.mark.parametrize("backend", ["numba", "torch", "triton", "pyg"])
def test_a_repeated_node_gets_its_own_score_twice_on_every_back_end(backend):
    if reason := obstacle(backend, torch.device("cpu")):
        pytest.skip(reason)
    graph = random_graph()
    detector = quick(fanout=(-1, -1)).fit(graph).set_params(backend=backend)
    close(detector.decision_function(graph, [4, 9, 4]), detector.decision_scores_[[4, 9, 4]])
    close(detector.decision_function(graph, [9]), detector.decision_scores_[[9]])


def test_scoring_a_few_nodes_reads_nothing_beyond_their_neighbourhoods():
    x = GRAPH.x[:100].copy()
    line = Graph.from_edges([np.arange(99), np.arange(1, 100)], x)
    detector = quick().fit(line)
    x[:48] = x[53:] = np.nan
    assert np.isnan(line.x).any()
    close(detector.decision_function(line, [50]), detector.decision_scores_[[50]])


@both_recipes
def test_scoring_a_new_graph_leaves_the_model_as_it_was(recipe):
    detector = quick(recipe=recipe).fit(GRAPH, NORMALS)
    before, new = state(detector), random_graph(10, 12, seed=1)
    shifted = detector.decision_function(replace(new, x=new.x + 5))
    assert shifted.shape == (10,) and np.isfinite(shifted).all()
    assert np.median(shifted) > np.median(detector.decision_function(new))  # on the old scale, not its own
    assert same_state(before, state(detector))
    assert np.array_equal(detector.decision_function(GRAPH), detector.decision_scores_)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"features": 4}, "has 4 features, but the model takes 5"),
        ({"directed": True}, "is directed, but the model is for undirected"),
        ({"weighted": True}, "is weighted, but the model is for unweighted"),
    ],
)
def test_a_graph_of_another_kind_is_refused(graph, message):
    with pytest.raises(InputError, match=message):
        quick().fit(GRAPH).decision_function(random_graph(**graph))


@both_recipes
def test_labels_change_no_score_flag_or_threshold(recipe):
    labels = [None, np.arange(600, dtype=np.int32) % 2, np.ones(600, np.int32)]
    fits = [quick(recipe=recipe).fit(replace(GRAPH, y=y), NORMALS) for y in labels]
    assert len({(d.decision_scores_.tobytes(), d.labels_.tobytes(), d.threshold_) for d in fits}) == 1


@both_recipes
@pytest.mark.parametrize("directed", [False, True])
def test_inductive_training_is_blind_to_the_evaluation_nodes(recipe, directed):
    graph = random_graph(600, 2000, y=np.arange(600) % 3, directed=directed)
    protocol = choose_protocol(graph)
    hidden, x = np.concatenate([protocol.validation, protocol.test]), graph.x.copy()
    x[hidden] += 3
    edges = np.concatenate(
        [edge_index_of(graph), [hidden, protocol.roles.normals[: len(hidden)].repeat(2)[: len(hidden)]]], 1
    )
    changed = Graph.from_edges(edges, x, directed=directed)
    for inductive in (True, False):
        fits = [quick(recipe=recipe, inductive=inductive).fit(g, protocol=protocol) for g in (graph, changed)]
        assert same_state(*map(state, fits)) == inductive
        assert len(fits[0].decision_scores_) == 600


@both_recipes
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_rows_give_nearly_the_same_scores(precision, recipe):
    full, half = (
        quick(recipe=recipe, precision=p).fit(GRAPH, NORMALS).decision_scores_ for p in ("fp32", precision)
    )
    assert not np.array_equal(full, half) and np.corrcoef(full, half)[0, 1] > 0.99


def test_features_that_overflow_fp16_are_refused():
    with pytest.raises(InputError, match="fp16 cannot hold"):
        quick(precision="fp16").fit(replace(GRAPH, x=GRAPH.x * 1e6))


@both_recipes
def test_the_callers_data_and_random_state_are_left_alone(recipe):
    pyg = pytest.importorskip("torch_geometric")
    data = pyg.data.Data(torch.tensor(GRAPH.x), edge_index_of(GRAPH))

    def snapshot():
        arrays = data.x, data.edge_index, torch.get_rng_state(), np.random.get_state()[1]
        return [np.asarray(array).tobytes() for array in arrays], random.getstate(), torch.get_num_threads()

    before, mask = snapshot(), torch.arange(600) % 2 == 0
    by_mask = quick(recipe=recipe, scaling="standardize").fit(data, normals=mask)
    assert snapshot() == before
    by_ids = quick(recipe=recipe, scaling="standardize").fit(GRAPH, normals=NORMALS.tolist())
    assert np.array_equal(by_mask.decision_scores_, by_ids.decision_scores_)


def test_a_mask_of_zeros_and_ones_is_not_taken_for_two_ids():
    with pytest.raises(InputError, match="give booleans"):
        quick().fit(GRAPH, normals=np.arange(600) % 2)


def test_a_callback_gets_each_epochs_metrics():
    epochs = []
    detector = quick(steps=None, epochs=3, batch_size=256).fit(GRAPH, callback=epochs.append)
    assert [(metrics["epoch"], metrics["step"]) for metrics in epochs] == [(1, 3), (2, 6), (3, 9)]
    assert epochs[1]["loss"] == pytest.approx(np.mean(detector.history_.loss[3:6]))


def test_scikit_learn_can_clone_it():
    detector = quick(fanout=[3, 2]).fit(GRAPH)
    copy = clone(detector)
    assert copy.get_params() == detector.get_params() and not hasattr(copy, "decision_scores_")
    assert copy.set_params(embedding_dim=7).fit(GRAPH).embed(GRAPH).shape == (600, 7)
    with pytest.raises(InputError, match="no model yet"):
        clone(detector).predict(GRAPH)


def test_a_batch_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match="a batch can need"):
        quick(batch_size=10**6, fanout=(1024,) * 8, hidden=8192).fit(random_graph(10**6, 10, 1))


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "newer", "emptied"])
def test_a_damaged_or_newer_model_is_refused_by_name(tmp_path, damage):
    quick().fit(GRAPH).save(tmp_path)
    weights, config = tmp_path / "model.safetensors", tmp_path / "config.json"
    content, settings = weights.read_bytes(), json.loads(config.read_text())
    if damage == "swapped":
        quick(seed=1).fit(GRAPH).save(tmp_path)
    weights.write_bytes({"cut": content[:-9], "flipped": content[:-9] + b"\xff" * 9}.get(damage, content))
    if damage in ("newer", "emptied"):
        config.write_text(
            json.dumps(settings | {"format_version": 99} if damage == "newer" else {"format_version": 1})
        )
    message = {"swapped": "different runs", "newer": "config.json: has format version 99"}.get(
        damage, "is damaged"
    )
    with pytest.raises(InputError, match=message):
        OCGNN.load(tmp_path)


def test_a_run_that_spills_to_disk_gives_the_same_scores(monkeypatch):
    graph = load_dataset("synthetic:40000,200000,16")
    in_memory = quick(recipe="default").fit(graph).decision_scores_
    monkeypatch.setenv("OCGNN_MEMORY_GIB", "0")
    assert np.array_equal(quick(recipe="default").fit(graph).decision_scores_, in_memory)
