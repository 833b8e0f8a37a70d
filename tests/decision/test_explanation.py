import json

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, Graph
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.sampling import BlockSampler
from tests.commands import run_here
from tests.samples import KEY

ODD, MISLINKED, STRANGERS = 10, 20, [501, 601, 701, 801]


def two_communities(width, **options):
    """Node 10 has an extreme feature 3. Node 20 is linked to four nodes of the other community."""
    rng, side = np.random.default_rng(0), np.arange(1000) % 2
    x = rng.standard_normal((2, width))[side] + 0.5 * rng.standard_normal((1000, width))
    x[ODD, 3] += 25
    source = np.arange(1000).repeat(2)
    edges = np.stack([source, (source + 2 * rng.integers(1, 6, 2000)) % 1000])
    return Graph.from_edges(np.hstack([edges, [[MISLINKED] * 4, STRANGERS]]), x, **options)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("width", [12, 150])
def test_an_extreme_feature_is_named_first_among_the_features(recipe, width):
    graph = two_communities(width, feature_names=tuple(f"f{j}" for j in range(width)))
    detector = OCGNN(recipe=recipe, steps=50).fit(graph, np.arange(100, 400))
    [found] = detector.explain(graph, [ODD])
    feature = next(entry for entry in found.features if entry["name"] in graph.feature_names)
    assert feature["name"] == "f3"
    assert feature["deviation"] > 5
    assert found.flagged
    assert any(f"f3 is {graph.x[ODD, 3]:.3g} (typical: " in reason for reason in found.reasons)
    assert found.score == pytest.approx(detector.decision_scores_[ODD], rel=1e-3)


@pytest.mark.parametrize("named", [False, True])
def test_foreign_neighbors_are_named_by_the_users_ids(named):
    ids = [f"n{i}" if named else i for i in range(1000)]
    graph = two_communities(12, ids=ids if named else None)
    detector = OCGNN(steps=50).fit(graph, ids[100::3])
    calmest = ids[detector.decision_scores_.argmin()]
    found, ordinary = detector.explain(graph, [ids[MISLINKED], calmest])
    assert found.node == ids[MISLINKED]
    assert {entry["node"] for entry in found.neighbors[:4]} == {ids[i] for i in STRANGERS}
    assert any(reason.startswith("It is unlike its neighbours") for reason in found.reasons)
    assert sum(found.views.values()) == pytest.approx(found.score)
    assert not ordinary.reasons


@pytest.mark.parametrize("encoder", ["sage", "gcn", "gat", "mlp"])
def test_gradients_predict_how_the_exact_distance_moves(encoder):
    graph = two_communities(12)
    model = OCGNN(recipe="paper", encoder=encoder, steps=3).fit(graph).model_
    network = model.network
    data, center = network.inputs(model.executor(graph)), network.sphere.center
    batch = BlockSampler(data.neighbors, data.x, [-1 * bool(k) for k in network.encoder.fanout])(
        torch.tensor([MISLINKED]), KEY
    )
    rows, gradient = network.encoder.input_gradient(batch, center)
    with torch.no_grad():
        before = network.encoder.infer(data, center)[MISLINKED]
        data.x[rows] += 1e-3 * gradient / gradient.norm()
        change = network.encoder.infer(data, center)[MISLINKED] - before
    assert float(change) == pytest.approx(1e-3 * float(gradient.norm()), rel=0.05)


def test_a_model_for_another_objective_says_that_it_cannot_explain():
    graph = two_communities(12)
    with pytest.raises(InputError, match="only one-class"):
        OCGNN(objective="similarity", steps=1).fit(graph).explain(graph, [0])


@pytest.mark.slow
def test_the_command_prints_text_and_json(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph = two_communities(12)
    edges = np.stack([graph.indices, np.arange(1000).repeat(graph.degrees)])
    np.savez(tmp_path / "graph.npz", x=graph.x, edge_index=edges)
    OCGNN(steps=20).fit(graph, np.arange(100, 400)).save(tmp_path / "model")
    (tmp_path / "nodes.txt").write_text("20\n10\n")
    command = ["explain", "model", "--dataset", "graph.npz", "--nodes", "nodes.txt"]
    text, as_json = (run_here(capsys, *command, *flags).out for flags in ([], ["--json"]))
    assert text.startswith("Node 20: score")
    assert "beyond the range of the others: feature 3 is 2" in text
    assert [found["node"] for found in json.loads(as_json)] == [20, 10]
