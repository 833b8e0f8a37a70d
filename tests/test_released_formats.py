"""What a release wrote must open in every later one. The files are never written again.

`run-v1` holds `graph.npz` and what `SETTINGS` made of it: a model after 20 steps, with that graph's
`scores.npy`, and the checkpoint after 10. `tables-v1` holds two tables and their model.
`run-v2` holds the same for format 2, on those tables, with known normals and cases, and so with trees.
The store is tested in `graph/test_store.py`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from ocgnn_scale import OCGNN, InputError, load_dataset, load_tables
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.fitting import fit
from ocgnn_scale.storage.tensorfile import read_tensors, write_tensors

RUN = Path(__file__).parent / "fixtures" / "run-v1"
SETTINGS = {"hidden": 8, "embedding_dim": 4, "batch_size": 32, "steps": 20, "device": "cpu"}


def resume(checkpoint):
    graph = load_dataset(RUN / "graph.npz")
    protocol = choose_protocol(graph, normals=np.arange(150))
    return fit(OCGNN(**SETTINGS), graph, protocol, checkpoint_path=checkpoint)


def test_the_first_model_format_gives_the_scores_that_it_gave():
    detector, graph = OCGNN.load(RUN, device="cpu"), load_dataset(RUN / "graph.npz")
    np.testing.assert_allclose(detector.decision_function(graph), np.load(RUN / "scores.npy"), atol=1e-4)
    assert detector.threshold_ == json.loads((RUN / "config.json").read_text())["threshold"]


def test_the_first_table_encoding_reads_its_tables_as_it_did():
    folder = RUN.with_name("tables-v1")
    detector = OCGNN.load(folder, device="cpu")
    graph = load_tables(folder / "edges.csv", folder / "nodes.csv", encoding=detector.encoding_)
    np.testing.assert_allclose(detector.decision_function(graph), np.load(folder / "scores.npy"), atol=1e-4)


def test_the_first_checkpoint_format_goes_on_to_that_model(tmp_path):
    resumed = resume(Path(shutil.copy(RUN / "checkpoint.safetensors", tmp_path)))
    assert resumed.resumed_from_step == 10
    np.testing.assert_allclose(resumed.columns["score"], np.load(RUN / "scores.npy"), atol=1e-3)


def fit_format_2(steps, checkpoint):
    tables = RUN.with_name("tables-v1")
    graph = load_tables(tables / "edges.csv", tables / "nodes.csv")
    normals, cases = graph.names(np.arange(30)), graph.names(np.arange(52, 60))
    return OCGNN(**SETTINGS | {"steps": steps}).fit(graph, normals, cases, checkpoint=checkpoint)


def test_the_second_model_format_and_table_encoding_give_the_scores_that_they_gave():
    folder, tables = RUN.with_name("run-v2"), RUN.with_name("tables-v1")
    detector = OCGNN.load(folder, device="cpu")
    graph = load_tables(tables / "edges.csv", tables / "nodes.csv", encoding=detector.encoding_)
    np.testing.assert_allclose(detector.decision_function(graph), np.load(folder / "scores.npy"), atol=1e-4)


def test_the_second_checkpoint_format_goes_on_to_that_network(tmp_path):
    """The trees are grown after the last checkpoint, and follow the version of scikit-learn."""
    folder = RUN.with_name("run-v2")
    resumed = fit_format_2(20, shutil.copy(folder / "checkpoint.safetensors", tmp_path))
    assert (
        resumed.history_.loss[:10]
        == read_tensors(folder / "checkpoint.safetensors")[0]["history"]["loss"].tolist()
    )
    expected = OCGNN.load(folder, device="cpu").encoder_.state_dict()
    torch.testing.assert_close(resumed.encoder_.state_dict(), expected, rtol=1e-3, atol=1e-4)


def test_a_newer_checkpoint_is_refused_by_name_and_kept(tmp_path):
    sections, header = read_tensors(RUN / "checkpoint.safetensors")
    write_tensors(path := tmp_path / "checkpoint", sections, json.dumps(header | {"format_version": 99}))
    with pytest.raises(InputError, match="checkpoint: has format version 99"):
        resume(path)
    assert read_tensors(path)[1]["format_version"] == 99
