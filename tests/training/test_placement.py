"""Training and scoring on a GPU, real or pretended, follow the CPU's run wherever the data lives."""

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, Graph, presets, progress
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.engine import passes, placement
from ocgnn_scale.fitting import fit
from ocgnn_scale.kernels import backends
from ocgnn_scale.settings import Settings
from tests.pretend_gpu import PretendGPU
from tests.samples import default_with_example_detector
from tests.typed_samples import shops, two_types

pytest.importorskip("triton")

NODES = 48
SMALL = {"recipe": "paper", "fanout": (3, 2), "hidden": 8, "embedding_dim": 4, "batch_size": 16, "steps": 6}
REPLAYED, NOT_CAPTURED = "steps are replayed as a CUDA graph", "could not be captured"


@pytest.fixture(scope="module")
def graph():
    random = np.random.default_rng(0)
    edges, x = random.integers(NODES - 2, size=(2, 130)), random.normal(size=(NODES, 6)).astype(np.float32)
    return Graph.from_edges(edges, x, y=np.arange(NODES) % 3)


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """Makes sure of a `cuda:0`, and returns a function that sets how many bytes it has room for."""
    if (request.param == "real") != torch.cuda.is_available():
        pytest.skip("there is no CUDA device" if request.param == "real" else "there is a real GPU")

    def leave_room(size):
        monkeypatch.setattr(placement, "_USABLE", 1)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (size, size))
        monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)

    monkeypatch.setattr(progress, "_shown", True)
    if request.param == "real":
        yield leave_room
        return
    monkeypatch.setenv("OCGNN_CUDA_LIBRARY", "none")  # an installed library would look for a real device
    with PretendGPU(monkeypatch):
        yield leave_room
    for function in (backends.resolve_backend, backends._find, backends._trusted):
        function.cache_clear()


def assert_follows_the_cpu(graph, backend="triton", device="cuda", tolerance=2e-4, **changes):
    """For a few steps only: rounding differences grow as training goes on."""
    settings = SMALL | changes
    normals = None if "objective" in settings else np.arange(40)  # so that an epoch's last batch is short
    found = OCGNN(**settings, device=device, backend=backend).fit(graph, normals)
    expected = OCGNN(**settings, device="cpu", backend="numba").fit(graph, normals)
    assert found.history_.loss == pytest.approx(expected.history_.loss, rel=tolerance)
    assert found.history_.sampled_edges == expected.history_.sampled_edges
    np.testing.assert_allclose(found.decision_scores_, expected.decision_scores_, 10 * tolerance, tolerance)
    return found, expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, Triton's interpreter is off")
def test_training_in_the_interpreter_follows_the_numba_losses(graph):
    assert_follows_the_cpu(graph, device="cpu", precompute="off", dropout=0.2)


@pytest.mark.parametrize(
    "changes",
    [
        {"precompute": "off"},
        {"encoder": "gcn", "precision": "bf16", "tolerance": 5e-3},  # the first hop is rounded to bf16
        {"encoder": "gat", "heads": 2, "fanout": (3,)},
        {"encoder": "sage-max", "objective": "classify", "fanout": (3,)},
        {"encoder": "gin", "objective": "similarity", "node_vectors": True, "embedding_dim": 16},
        {"recipe": "default", "tolerance": 1e-3},
    ],
    ids=lambda changes: "-".join(map(str, list(changes.values())[:2])),
)
def test_a_step_is_captured_without_a_wait_and_its_replays_follow_the_cpu(gpu, graph, changes, capsys):
    assert_follows_the_cpu(graph, **changes)
    said = capsys.readouterr().err
    assert "Whole-graph passes run on cuda:0 with the triton back end" in said
    assert REPLAYED in said and NOT_CAPTURED not in said


def test_every_pass_of_the_default_preset_and_of_an_added_detector_runs_on_the_gpu(gpu, graph, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "default", default_with_example_detector())
    devices, fill = [], passes.fill

    def watched(ranks, description, outputs, *rest):
        devices.extend(out.device.type for out in outputs)
        fill(ranks, description, outputs, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passes, "fill", watched)
        found = OCGNN(**SMALL | {"recipe": "default"}, device="cuda", backend="torch").fit(
            graph, np.arange(30)
        )
    assert len(devices) > 10 and set(devices) == {"cuda"}
    assert "neighbor_residual" in found.explain(graph, [3])[0].views


def test_a_model_trained_on_the_gpu_is_saved_and_scores_on_either_device(gpu, graph, tmp_path):
    found, expected = assert_follows_the_cpu(graph, backend="torch", recipe="default", tolerance=1e-3)
    found.save(tmp_path)
    for device in ("cpu", "cuda"):
        model = OCGNN.load(tmp_path, device=device, backend="torch")
        np.testing.assert_allclose(model.decision_function(graph), found.decision_scores_, atol=1e-3)
        np.testing.assert_allclose(model.embed(graph, [4, 2]), expected.embed(graph, [4, 2]), atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", ["real"], indirect=True)
def test_auto_takes_the_cuda_library_and_replays_it(gpu, graph, capsys):
    if reason := backends.obstacle("cuda", torch.device("cuda")):
        pytest.skip(reason)
    assert_follows_the_cpu(graph, backend="auto")
    said = capsys.readouterr().err
    assert "with the cuda back end" in said
    assert REPLAYED in said and NOT_CAPTURED not in said


def test_a_replayed_run_resumes_from_its_checkpoint(gpu, graph, tmp_path):
    def losses(device, backend, **options):
        settings = Settings(**SMALL | {"steps": 8}, device=device, backend=backend, checkpoint_every=1)
        return fit(settings, graph, choose_protocol(graph, reveal_labels=False), **options).history.loss

    def stop(metrics):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        losses("cuda", "triton", checkpoint_path=tmp_path / "checkpoint", on_epoch=stop)
    resumed = losses("cuda", "triton", checkpoint_path=tmp_path / "checkpoint")
    assert resumed == pytest.approx(losses("cpu", "numba"), rel=1e-3)


def test_where_only_the_layers_do_not_fit_the_gpu_trains_and_the_host_scores(gpu, graph, capsys):
    gpu(6_000)  # the graph, the features and the first hop take 4 KB, and the layers 4.6 KB
    assert_follows_the_cpu(graph)
    said = capsys.readouterr().err
    assert "Whole-graph passes run on the host" in said
    assert REPLAYED in said and NOT_CAPTURED not in said


@pytest.mark.parametrize(
    "changes",
    [{"dropout": 0.2}, {"encoder": "gcn", "precompute": "off", "fanout": (2, -1)}],
    ids=["sage", "gcn"],
)
def test_features_that_do_not_fit_are_sent_a_batch_at_a_time(gpu, graph, changes, capsys):
    gpu(1_000)
    assert_follows_the_cpu(graph, **changes)
    assert "sends each batch's rows through pinned memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"fanout": (-1, 2)}, "a fan-out of -1"),
        ({"backend": "torch"}, "the torch back end"),
        ({}, "OCGNN_CUDA_GRAPH"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_op_by_op(gpu, graph, changes, reason, capsys, monkeypatch):
    monkeypatch.setenv("OCGNN_CUDA_GRAPH", "1" if changes else "0")
    assert_follows_the_cpu(graph, steps=4, **changes)
    assert f"launched op by op, since {reason}" in capsys.readouterr().err


TYPED = {"fanout": (2, 2), "steps": 5}


@pytest.mark.parametrize(
    "changes", [{"precompute": "off"}, {"recipe": "default", "tolerance": 1e-3}], ids=["paper", "default"]
)
def test_a_step_on_a_typed_graph_is_replayed(gpu, changes, capsys):
    assert_follows_the_cpu(two_types(), **TYPED | changes)
    said = capsys.readouterr().err
    assert "Whole-graph passes run on cuda:0 with the triton back end" in said
    assert REPLAYED in said and NOT_CAPTURED not in said


@pytest.mark.parametrize(
    "changes", [{"encoder": "gcn", "dropout": 0.2}, {"encoder": "gat", "heads": 2}], ids=["gcn", "gat"]
)
def test_a_typed_graph_that_does_not_fit_is_sent_a_batch_at_a_time(gpu, changes, capsys):
    gpu(1_000)
    assert_follows_the_cpu(shops(weighted=True), backend="torch", **TYPED | changes)
    assert "sends each batch's rows through pinned memory" in capsys.readouterr().err


@pytest.mark.parametrize("gpu", ["pretend"], indirect=True)
def test_the_pretended_gpu_refuses_what_a_real_one_would(gpu):
    values = torch.arange(3.0).to("cuda")
    with pytest.raises(RuntimeError, match="both the host and the GPU"):
        values + torch.ones(3)
    with pytest.raises(TypeError, match="numpy"):
        (values * 2).numpy()
    for wait in (
        lambda: float(values[0]),
        lambda: values[values > 0],
        values.nonzero,
        values.cpu,
        values.tolist,
    ):
        with pytest.raises(RuntimeError, match=r"waits|copy"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            wait()
