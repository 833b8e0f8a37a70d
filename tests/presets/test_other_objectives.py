from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ocgnn_scale import OCGNN, Graph, InputError, load_dataset
from tests.samples import quick, random_graph

HALVES = np.arange(400) // 200


@pytest.fixture(scope="module")
def cora(shared_data):
    return load_dataset(shared_data / "native" / "cora")


def two_communities():
    """Nothing but who links to whom tells them apart."""
    edges = np.random.default_rng(0).integers(200, size=(2, 2000))
    return Graph.from_edges(edges + 200 * (np.arange(2000) % 2), y=HALVES)


def probe(rows, labels, train, test):
    return LogisticRegression(max_iter=1000).fit(rows[train], labels[train]).score(rows[test], labels[test])


@pytest.mark.slow
def test_gcn_classifies_coras_standard_split(cora):
    found = [OCGNN(objective="classify", encoder="gcn", seed=seed).fit(cora).labels_ for seed in range(3)]
    assert (np.array(found) == cora.y)[:, cora.splits["test"]].mean() >= 0.805


@pytest.mark.slow
def test_similarity_embeddings_are_easier_to_classify_than_the_features(cora):
    embeddings, split = OCGNN(objective="similarity").fit(cora).embed(cora), cora.splits
    raw, learned = (probe(rows, cora.y, split["train"], split["test"]) for rows in (cora.x, embeddings))
    assert learned > raw + 0.05


def test_test_labels_do_not_reach_the_classifier():
    splits = {"train": np.arange(30), "test": np.arange(30, 60)}
    graph = random_graph(y=np.arange(60) % 3, splits=splits)
    other = replace(graph, y=np.where(np.arange(60) < 30, graph.y, 7).astype(np.int32))
    assert np.array_equal(*(quick(objective="classify").fit(g).decision_scores_ for g in (graph, other)))


def test_node_vectors_classify_a_graph_with_no_features(tmp_path):
    graph = two_communities()
    detector = quick(objective="classify", node_vectors=True, steps=60).fit(graph)
    assert (detector.labels_ == HALVES).mean() > 0.98
    detector.save(tmp_path)
    assert np.array_equal(
        OCGNN.load(tmp_path).decision_function(graph, [5, 300]), detector.decision_scores_[[5, 300]]
    )
    with pytest.raises(InputError, match="vector for each node"):
        detector.predict(random_graph(400, features=0))


def test_node_vectors_embed_a_graph_with_no_features():
    graph = two_communities()
    embeddings = quick(objective="similarity", node_vectors=True, steps=60).fit(graph).embed(graph)
    assert probe(embeddings, HALVES, np.arange(0, 400, 2), np.arange(1, 400, 2)) > 0.95
