"""What a release wrote must open in every later one. The files are never written again.

`run-v1` holds `graph.npz` and what `SETTINGS` made of it: a model after 20 steps, with that graph's
`scores.npy`, and the checkpoint after 10. `tables-v1` holds two tables and their model.
`run-v2` holds the same for format 2, on those tables, with known normals and cases, and so with trees.
The stores of graphs without times are tested in `graph/`.

The others come from the tables in `shop`. `run-v2-typed` and `store-v2-tables` are of the release that had no
windows, and only the early columns of behaviour. `run-v2-window` saw the 14 days before 21 January,
and has the features and the scores of the last 14. `store-v3` holds the tables, and `store-v3-appended` got
them in three exports, with some logins late. `store-v3-arrays` has four edges and four nodes with years.
`encoding-v2-ages` was fitted on the transfers before 21 January, and keeps a `lag` for the customers' ages.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ocgnn_scale import OCGNN, InputError, load_dataset, load_tables
from ocgnn_scale.datasets import append_export
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.fitting import fit
from ocgnn_scale.storage.tensorfile import read_tensors, write_tensors
from tests.timed_samples import assert_same_graph, write_schema

RUN = Path(__file__).parent / "fixtures" / "run-v1"
SHOP = RUN.with_name("shop") / "shop.toml"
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


def test_the_second_model_format_and_table_encoding_give_the_scores_that_they_gave():
    folder, tables = RUN.with_name("run-v2"), RUN.with_name("tables-v1")
    detector = OCGNN.load(folder, device="cpu")
    graph = load_tables(tables / "edges.csv", tables / "nodes.csv", encoding=detector.encoding_)
    np.testing.assert_allclose(detector.decision_function(graph), np.load(folder / "scores.npy"), atol=1e-4)


def assert_goes_on_to_its_network(folder, scratch, graph, first_case, **settings):
    """The trees are grown after the last checkpoint, and follow the version of scikit-learn."""
    known = graph.names(np.arange(30)), graph.names(first_case + np.arange(8))
    checkpoint = shutil.copy(folder / "checkpoint.safetensors", scratch)
    resumed = OCGNN(**SETTINGS, **settings).fit(graph, *known, checkpoint=checkpoint)
    history = read_tensors(folder / "checkpoint.safetensors")[0]["history"]
    assert resumed.history_.loss[:10] == history["loss"].tolist()
    expected = OCGNN.load(folder, device="cpu").encoder_.state_dict()
    torch.testing.assert_close(resumed.encoder_.state_dict(), expected, rtol=1e-3, atol=1e-4)


def test_the_second_checkpoint_format_goes_on_to_that_network(tmp_path):
    tables = RUN.with_name("tables-v1")
    graph = load_tables(tables / "edges.csv", tables / "nodes.csv")
    assert_goes_on_to_its_network(RUN.with_name("run-v2"), tmp_path, graph, 52)


@pytest.mark.parametrize("data", [SHOP, RUN.with_name("store-v2-tables"), RUN.with_name("store-v3-appended")])
def test_a_model_from_before_windows_gives_the_scores_that_it_gave(data):
    detector = OCGNN.load(folder := RUN.with_name("run-v2-typed"), device="cpu")
    scores = detector.decision_function(load_dataset(data, encoding=detector.encoding_))
    np.testing.assert_allclose(scores, np.load(folder / "scores.npy"), atol=1e-4)


def test_a_checkpoint_from_before_the_later_columns_of_behaviour_goes_on_without_them(tmp_path):
    assert_goes_on_to_its_network(RUN.with_name("run-v2-typed"), tmp_path, load_dataset(SHOP), 52)


@pytest.mark.parametrize("data", [SHOP, RUN.with_name("store-v3"), RUN.with_name("store-v3-appended")])
def test_a_model_with_a_window_gives_the_features_and_the_scores_that_it_gave(data):
    detector = OCGNN.load(folder := RUN.with_name("run-v2-window"), device="cpu")
    graph = load_dataset(data, encoding=detector.encoding_)
    assert (detector.window, graph.window) == ("14d", 14 * 86_400)
    for name, expected in np.load(folder / "features.npz").items():
        np.testing.assert_allclose(graph.types[name].x, expected, atol=1e-6)
    np.testing.assert_allclose(detector.decision_function(graph), np.load(folder / "scores.npy"), atol=1e-4)


def test_an_encoding_with_lagging_ages_gives_the_features_that_it_gave():
    folder = RUN.with_name("encoding-v2-ages")
    encoding = json.loads((folder / "encoding.json").read_text())
    graph = load_tables(SHOP.with_name("transfers.csv"), SHOP.with_name("customers.csv"), encoding=encoding)
    np.testing.assert_allclose(graph.x, np.load(folder / "features.npy"), atol=1e-6)


def test_a_checkpoint_with_a_window_goes_on_to_that_network(tmp_path):
    graph = load_dataset(SHOP, until="2026-01-21", window="14d")
    assert_goes_on_to_its_network(RUN.with_name("run-v2-window"), tmp_path, graph, 44, window="14d")


@pytest.mark.parametrize("name", ["store-v3", "store-v3-appended"])
def test_a_store_with_times_has_every_row_and_takes_a_further_export(tmp_path, name):
    store, rows = (
        shutil.copytree(RUN.with_name(name), tmp_path / "store"),
        pd.read_csv(SHOP.with_name("transfers.csv")),
    )
    graph = load_dataset(store)
    events = graph.events[0]
    found = [
        events.ids.to_pylist(),
        graph.names(events.sources),
        graph.names(events.targets),
        events.amount.values,
    ]
    np.testing.assert_equal(
        list(map(list, found)), rows[["transaction_id", "payer", "payee", "amount"]].T.values.tolist()
    )
    np.testing.assert_array_equal(events.times, rows.time.to_numpy("datetime64[s]").astype(np.int64))

    later = pd.concat([rows[-5:], rows[:7].assign(time="2026-02-01 00:00:00")])
    assert append_export(store, write_schema(tmp_path / "later", {"transfers": later})).edges == 7
    assert_same_graph(
        load_dataset(store, until="2026-02-01", encoding=graph.encoding),
        load_dataset(SHOP, encoding=graph.encoding),
    )


def test_a_store_of_arrays_has_the_times_of_its_edges_and_its_nodes():
    graph = load_dataset(RUN.with_name("store-v3-arrays"))
    assert (graph.events[0].row_numbers.tolist(), graph.events[0].times.tolist()) == (
        [3, 1, 2, 0],
        [2000, 2001, 2002, 2003],
    )
    earlier = load_dataset(graph.store, until=2002)
    assert (earlier.num_nodes, earlier.strengths.tolist()) == (3, [4, 6, 2])


def test_a_newer_checkpoint_is_refused_by_name_and_kept(tmp_path):
    sections, header = read_tensors(RUN / "checkpoint.safetensors")
    write_tensors(path := tmp_path / "checkpoint", sections, json.dumps(header | {"format_version": 99}))
    with pytest.raises(InputError, match="checkpoint: has format version 99"):
        resume(path)
    assert read_tensors(path)[1]["format_version"] == 99
