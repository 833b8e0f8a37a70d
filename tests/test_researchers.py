"""An encoder, a loss and a callback of one's own."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, InputError, load_dataset
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.gnn import module_encoder
from ocgnn_scale.presets import PRESETS
from tests.commands import finish, start, torchrun
from tests.samples import default_with_example_detector, edge_index_of, quick, random_graph, same_state, state

GRAPH, NORMALS = random_graph(600, 900), np.arange(0, 600, 2)


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.nn")


class Sums(torch.nn.Module):
    """Two layers in plain torch, with dropout."""

    def __init__(self, inputs=5, dropout=0.1):
        super().__init__()
        self.dropout = dropout
        generator = torch.Generator().manual_seed(0)
        self.weights = torch.nn.ParameterList(
            torch.randn(shape, generator=generator) / 4 for shape in ((inputs, 8), (8, 4))
        )

    def forward(self, x, edge_index):
        for weight in self.weights:
            x = torch.nn.functional.dropout(x, self.dropout, self.training)
            x = (x.index_add(0, edge_index[1], x[edge_index[0]] / 4) @ weight).tanh()
        return x


@pytest.mark.slow
def test_pygs_graphsage_finds_coras_other_classes(pyg, shared_data):
    graph, found = load_dataset(shared_data / "cora.npz"), []
    for seed in range(2):
        protocol = choose_protocol(graph, normal_class=2, seed=seed)
        encoder = pyg.GraphSAGE(-1, 64, 2, 32, bias=False)
        scores = (
            OCGNN(recipe="paper", encoder=encoder, seed=seed).fit(graph, protocol=protocol).decision_scores_
        )
        found.append(ranking_metrics(scores[protocol.test], protocol.truth)["auroc"])
    assert np.mean(found) >= 0.95


@pytest.mark.parametrize("message_values", [1 << 28, 4000], ids=["in one call", "in chunks"])
@pytest.mark.parametrize("kind", ["GraphSAGE", "GCN", "GAT", "plain"])
def test_scoring_equals_the_module_on_the_whole_graph(pyg, monkeypatch, kind, message_values):
    module = Sums() if kind == "plain" else getattr(pyg, kind)(5, 8, 2, 4, bias=False)
    detector = quick(encoder=module, scaling="none", steps=3).fit(GRAPH)
    expected = detector.encoder_(torch.tensor(GRAPH.x), edge_index_of(GRAPH)).detach()
    monkeypatch.setattr(module_encoder, "_MESSAGE_VALUES", message_values)
    np.testing.assert_allclose(detector.embed(GRAPH), expected, atol=1e-5)
    np.testing.assert_allclose(detector.embed(GRAPH, [300, 7]), expected[[300, 7]], atol=1e-5)


@pytest.mark.parametrize(("recipe", "inputs"), [("paper", 5), ("default", 11)])
def test_only_weights_are_saved_and_loading_takes_the_module(tmp_path, recipe, inputs):
    module, random_state = Sums(inputs), torch.get_rng_state()
    detector = quick(encoder=module, recipe=recipe).fit(GRAPH, NORMALS)
    assert same_state(module.state_dict(), Sums(inputs).state_dict()) and random_state.equal(
        torch.get_rng_state()
    )
    assert not same_state(module.state_dict(), detector.encoder_.state_dict())
    detector.save(tmp_path)
    loaded = OCGNN.load(tmp_path, encoder=module, device="cpu")
    np.testing.assert_array_equal(loaded.decision_function(GRAPH), detector.decision_scores_)
    assert loaded.explain(GRAPH, [int(detector.decision_scores_.argmax())])[0].features
    with pytest.raises(InputError, match="encoder=module"):
        OCGNN.load(tmp_path)
    other = Sums(inputs)
    other.extra = torch.nn.Linear(1, 1)
    with pytest.raises(InputError, match=r"not those of this encoder.*extra"):
        OCGNN.load(tmp_path, encoder=other)


def test_a_module_of_the_wrong_width_is_told_the_right_one():
    with pytest.raises(InputError, match="the 11 prepared features"):
        OCGNN(encoder=Sums(5)).fit(GRAPH)


@pytest.mark.parametrize("reduce", [torch.mean, torch.clone], ids=["a scalar", "a value a node"])
def test_the_papers_loss_written_by_hand_trains_as_the_built_in_one(reduce):
    by_hand = quick(batch_size=100, loss=lambda d, radius2: reduce(radius2 + (d - radius2).relu() / 0.1))
    losses = [detector.fit(GRAPH, NORMALS).history_.loss for detector in (by_hand, quick(batch_size=100))]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert quick(batch_size=100, loss=lambda d, _: d).fit(GRAPH, NORMALS).history_.loss[0] < losses[0][0]


def test_a_loss_that_ignores_the_distances_is_refused():
    with pytest.raises(InputError, match="computed from the distances"):
        quick(loss=lambda d, radius2: radius2).fit(GRAPH)


def stop_at(step):
    def callback(metrics):
        if metrics["step"] == step:
            raise StopIteration

    return callback


def test_a_module_resumes_from_a_checkpoint_to_the_unbroken_result(tmp_path):
    detector, steps = quick(encoder=Sums(), steps=8), []
    detector.fit(GRAPH, NORMALS, callback=stop_at(3), checkpoint=tmp_path / "checkpoint")
    detector.fit(
        GRAPH, NORMALS, callback=lambda at: steps.append(at["step"]), checkpoint=tmp_path / "checkpoint"
    )
    assert steps == [4, 5, 6, 7, 8]
    assert same_state(state(detector), state(quick(encoder=Sums(), steps=8).fit(GRAPH, NORMALS)))


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_a_callback_scores_the_model_as_it_stands_and_stops_the_training(recipe):
    detector, seen = quick(recipe=recipe, batch_size=1024), []

    def callback(metrics):
        seen.append((detector.decision_function(GRAPH), detector.threshold_))
        stop_at(3)(metrics)

    detector.fit(GRAPH, NORMALS, callback=callback)
    assert len(seen) == detector.history_.steps == 3
    for steps in (2, 3):
        shorter = quick(recipe=recipe, batch_size=1024, steps=steps).fit(GRAPH, NORMALS)
        np.testing.assert_array_equal(seen[steps - 1][0], shorter.decision_scores_)
        assert seen[steps - 1][1] == shorter.threshold_
    np.testing.assert_array_equal(detector.decision_scores_, seen[-1][0])


@pytest.mark.slow
def test_two_ranks_train_a_module_a_loss_and_an_added_detector_as_one_does(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np\n"
        "from ocgnn_scale.ranks import join_ranks\n"
        "from tests.test_researchers import on_ranks\n"
        "with join_ranks('cpu') as ranks:\n"
        "    np.save(f'{sys.argv[1]}/{ranks.rank}.npy', on_ranks(ranks=ranks))\n"
    )
    root = str(Path(__file__).parents[1])
    finish(start(*torchrun(2)[:-2], script, tmp_path, env={"PYTHONPATH": root}))
    for rank in (0, 1):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), on_ranks(), atol=2e-3)


def on_ranks(**options):
    """Only rank 0 asks to stop. Nothing is dropped, since a module draws its own random numbers."""
    module = Sums(11, dropout=0)
    detector = quick(
        recipe="default", encoder=module, fanout=(-1, -1), batch_size=239, loss=lambda d, _: d.sqrt().mean()
    )
    callback = stop_at(6 if not options or options["ranks"].rank == 0 else -1)
    with patch.dict(PRESETS, default=default_with_example_detector()):
        return detector.fit(GRAPH, NORMALS, callback=callback, **options).decision_scores_


@pytest.mark.parametrize("context", ["float64", "inference_mode", "autocast"])
def test_the_callers_torch_settings_change_no_score(context, tmp_path, request):
    expected = quick(recipe="default").fit(GRAPH, NORMALS).decision_scores_
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64 if context == "float64" else torch.float32)
    with (
        torch.inference_mode(context == "inference_mode"),
        torch.autocast("cpu", enabled=context == "autocast"),
    ):
        quick(recipe="default").fit(GRAPH, NORMALS).save(tmp_path)
        loaded = OCGNN.load(tmp_path, device="cpu")
        np.testing.assert_array_equal(loaded.decision_function(GRAPH), expected)
        assert loaded.explain(GRAPH, [int(expected.argmax())])[0].reasons
    assert (torch.get_default_dtype() == torch.float64) == (context == "float64")
