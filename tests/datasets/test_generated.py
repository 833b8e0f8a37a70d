import numpy as np
import pytest

from ocgnn_scale import InputError, load_dataset
from ocgnn_scale.datasets import generated
from tests.graph.test_store import assert_same

NAME = "synthetic:20000,200000,16"


def test_the_demo_has_a_few_anomalies():
    graph = load_dataset("demo")
    assert np.bincount(graph.y).tolist() == [2880, 120]
    assert_same(graph, load_dataset("demo"))


def test_a_synthetic_graph_has_its_size_hubs_and_planted_classes():
    graph = load_dataset(NAME)
    assert graph.x.shape == (20_000, 16) and 0.97 * 400_000 < graph.num_edges <= 400_000
    assert graph.degrees.max() > 30 * np.median(graph.degrees)
    assert 0.55 < np.mean(np.repeat(graph.y, graph.degrees) == graph.y[graph.indices]) < 0.75
    means = np.stack([graph.x[graph.y == label].mean(axis=0) for label in range(10)])
    nearest = np.linalg.norm(graph.x[:, None] - means, axis=2).argmin(axis=1)
    assert 0.35 < np.mean(nearest == graph.y) < 0.8  # the features tell something, and not everything


def test_a_synthetic_graph_is_reproducible_and_cached(tmp_path, monkeypatch):
    first = load_dataset(NAME, data_dir=tmp_path)
    assert_same(first, load_dataset(NAME))
    assert load_dataset(NAME, data_dir=tmp_path, dtype="fp16").x.dtype == np.float16
    assert load_dataset(NAME, data_dir=tmp_path, directed=True).num_edges <= 200_000
    monkeypatch.delattr(generated, "synthetic")
    assert_same(first, load_dataset(NAME, data_dir=tmp_path))


@pytest.mark.parametrize(("nodes", "edges", "features"), [(2, 1, 1), (3, 0, 2), (257, 600, 0)])
def test_tiny_sizes_work(nodes, edges, features):
    assert load_dataset(f"synthetic:{nodes},{edges},{features}").x.shape == (nodes, features)


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("big", "NODES,EDGES,FEATURES"),
        ("10,-1,4", "NODES,EDGES,FEATURES"),
        ("0,0,4", "choose 2 to"),
        ("10,46,4", "only 45 pairs"),
        ("10,10,100000", "limit is 65,536"),
        ("2000000000,1000000000000000,8", "of disk"),
    ],
)
def test_impossible_sizes_are_refused_at_once(size, message):
    with pytest.raises(InputError, match=message):
        load_dataset(f"synthetic:{size}")
