"""The benchmark's PyG contenders do our work, where their packages are installed."""

from importlib import import_module

import pytest

from bench.speed.contenders import ours
from bench.speed.turns import CONTENDERS, TOLERANCE, difference
from bench.speed.work import EMBEDDING, Work
from ocgnn_scale.datasets import prepare_dataset
from ocgnn_scale.features.structure import STRUCTURE

pytest.importorskip("pyg_lib")
pytest.importorskip("torch_sparse")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    prepare_dataset("synthetic:300,700,70", folder / "store", data_dir=folder)
    return str(folder / "store")


def gap(name, work):
    _, module, form, *_ = CONTENDERS[name]
    tasks = import_module(f"bench.speed.contenders.{module}").task(work, form), ours.task(work, "")
    found = difference(*([part.detach().numpy() for part in task.outputs()] for task in tasks))
    tasks[0].run()
    return found


@pytest.mark.parametrize("encoder", ["sage", "sage-max", "gcn", "gat", "gin"])
@pytest.mark.parametrize("name", ["PyG, torch-sparse", "PyG, torch CSR", "plain PyG"])
def test_a_peers_step_has_our_distances_and_gradients(store, name, encoder):
    assert gap(name, Work("step", store, encoder, (-1, -1))) < TOLERANCE


@pytest.mark.parametrize("kind", ["sample", "score", "fused"])
@pytest.mark.parametrize("name", ["PyG, torch-sparse", "torch embedding_bag"])
def test_a_peers_other_work_has_our_results(store, name, kind):
    assert gap(name, Work(kind, store, fanout=(-1, -1))) < TOLERANCE


def test_a_peers_default_step_has_our_distances_and_gradients(store):
    work = Work("default step", store, fanout=(-1, -1), batch=32, extra_columns=len(STRUCTURE))
    assert gap("PyG, torch-sparse", work) < TOLERANCE


@pytest.mark.parametrize("name", ["PyG, torch-sparse", "PyG, torch CSR"])
def test_a_peers_step_on_a_typed_graph_has_our_distances_and_gradients(tmp_path, name):
    prepare_dataset("synthetic:mag-small", tmp_path / "store", data_dir=tmp_path)
    assert gap(name, Work("typed step", str(tmp_path / "store"), fanout=(-1, -1), batch=32)) < TOLERANCE


def test_pygod_scores_as_we_do_given_our_weights(store):
    pytest.importorskip("pygod")
    assert gap("PyGOD", Work("score", store, fanout=(-1, -1), hidden=EMBEDDING)) < TOLERANCE
