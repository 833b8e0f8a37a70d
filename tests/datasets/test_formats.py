import gzip
import os
import pickle
import shutil
import zipfile
from collections import defaultdict

import numpy as np
import pytest
import torch
from scipy import io, sparse

from bench.ogb_layout import write_folder
from ocgnn_scale import Graph, InputError, load_dataset
from ocgnn_scale.datasets import prepare_dataset
from ocgnn_scale.datasets.generated import Size
from ocgnn_scale.system import memory
from tests.graph.test_store import FIXTURE, assert_same, leftovers

RNG = np.random.default_rng(0)
EDGES = np.unique(RNG.integers(20, size=(2, 60)), axis=1)
X, Y = RNG.integers(3, size=(20, 4)).astype(np.float32), np.arange(20) % 2
ADJACENCY = sparse.csr_matrix((np.ones(EDGES.shape[1]), tuple(EDGES)), shape=(20, 20))


def csr_parts(name, matrix):
    return {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


def npz(**arrays):
    return "g.npz", lambda path: np.savez(path, **arrays)


def write_planetoid(path):
    order = np.array([*range(15), 18, 15, 19, 17, 16])
    x, y, neighbors = sparse.csr_matrix(X[order]), np.eye(2, dtype=int)[Y[order]], defaultdict(list)
    for source, target in EDGES.T.tolist():
        neighbors[source].append(target)
    parts = {"allx": x[:15], "tx": x[15:], "y": y[:5], "ally": y[:15], "ty": y[15:], "graph": neighbors}
    for part, value in parts.items():
        path.with_suffix(f".{part}").write_bytes(pickle.dumps(value, protocol=2))
    np.savetxt(path.with_suffix(".test.index"), order[15:], fmt="%d")


def write_pyg(path):
    data = pytest.importorskip("torch_geometric.data")
    torch.save(data.Data(torch.tensor(X), torch.tensor(EDGES), y=torch.tensor(Y)), path)


def write_zipped_pyg(path):
    write_pyg(inner := path.with_suffix(""))
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(inner, inner.name)
    inner.unlink()


WRITERS = {
    "npz": npz(x=X, edge_index=EDGES, y=Y),
    "npz-fortran": npz(x=np.asfortranarray(X), edge_index=np.asfortranarray(EDGES), y=Y.astype(">i2")),
    "npz-pairs": npz(node_features=X, edges=EDGES.T.copy(), node_labels=Y),
    "npz-csr": npz(**csr_parts("adj", ADJACENCY), **csr_parts("attr", sparse.csr_matrix(X)), labels=Y),
    "npz-compressed": ("g.npz", lambda path: np.savez_compressed(path, x=X, edge_index=EDGES, y=Y)),
    "mat": ("g.mat", lambda path: io.savemat(path, {"Network": ADJACENCY, "Attributes": X, "Label": Y})),
    "mat-homo": (
        "g.mat",
        lambda path: io.savemat(
            path,
            {"homo": ADJACENCY.toarray(), "features": sparse.csc_matrix(X), "label": Y[:, None]},
            do_compression=True,
        ),
    ),
    "pt": ("g.pt", write_pyg),
    "pt-zip": ("g.pt.zip", write_zipped_pyg),
    "planetoid": ("ind.g.graph", write_planetoid),
}


def written(kind, folder):
    name, write = WRITERS[kind]
    write(folder / name)
    return folder / name


def assert_equal(graph, expected):
    for name in ("indptr", "indices", "x", "y", "weights"):
        np.testing.assert_array_equal(getattr(graph, name), getattr(expected, name), err_msg=name)


@pytest.mark.parametrize("chunk_bytes", [64, memory.CHUNK_BYTES], ids=["streamed", "whole"])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_graph(tmp_path, monkeypatch, kind, chunk_bytes):
    expected, path = Graph.from_edges(EDGES, X, y=Y, directed=True), written(kind, tmp_path)
    monkeypatch.setattr(memory, "CHUNK_BYTES", chunk_bytes)
    assert_equal(loaded := load_dataset(path, directed=True), expected)
    assert_same(prepare_dataset(path, tmp_path / "store", directed=True), loaded)


@pytest.mark.parametrize(
    ("native", "plain"),
    [
        ("cora", "cora"),
        ("disney/disney.pt", "disney"),
        ("disney/disney.pt.zip", "disney"),
        ("facebook/Facebook.mat", "facebook"),
        ("tolokers/tolokers.npz", "tolokers"),
    ],
)
def test_published_files_equal_their_plain_copies(shared_data, native, plain):
    assert_equal(load_dataset(shared_data / "native" / native), load_dataset(shared_data / f"{plain}.npz"))


def test_cora_is_downloaded_with_its_standard_split(shared_data, mirror, tmp_path):
    mirror.folder = shared_data / "native/cora"
    for _ in range(2):
        graph = load_dataset("cora", data_dir=tmp_path)
    spans = {name: (nodes[0], len(nodes)) for name, nodes in graph.splits.items()}
    assert spans == {"train": (0, 140), "valid": (140, 500), "test": (1708, 1000)}
    assert (graph.num_edges, len(mirror.requests)) == (10_556, 7)


def test_planetoid_nodes_without_a_row_have_no_label(tmp_path):
    path = written("planetoid", tmp_path)
    np.savetxt(path.with_suffix(".test.index"), [18, 15, 19, 17, 21], fmt="%d")
    path.write_bytes(pickle.dumps({node: [0] for node in range(22)}))
    graph = load_dataset(tmp_path)
    assert np.flatnonzero(graph.y == -1).tolist() == [16, 20] and not graph.x[[16, 20]].any()


def test_matlab_variables_that_are_not_matrices_are_skipped(tmp_path):
    others = {"title": "text", "cells": np.array([1, "a"], object), "info": {"year": 1}, "z": 1j}
    io.savemat(tmp_path / "g.mat", {**others, "A": ADJACENCY.astype(bool), "X": X, "gnd": Y})
    assert_equal(load_dataset(tmp_path / "g.mat"), Graph.from_edges(EDGES, X, y=Y))


def test_dgraph_has_lists_for_masks_and_background_classes(tmp_path):
    times = {"edge_type": EDGES[0], "edge_timestamp": EDGES[0]}
    np.savez(tmp_path / "d.npz", x=X, y=np.arange(20) % 4, edge_index=EDGES.T, train_mask=[0, 1, 5], **times)
    graph = load_dataset(tmp_path / "d.npz")
    assert (graph.y[:4].tolist(), graph.splits["train"].tolist()) == ([0, 1, -1, -1], [0, 1, 5])


def test_the_first_of_several_masks_is_the_split(tmp_path):
    np.savez(tmp_path / "h.npz", node_features=X, edges=EDGES.T, val_masks=np.eye(10, 20, 3, dtype=bool))
    assert load_dataset(tmp_path / "h.npz").splits["valid"].tolist() == [3]


@pytest.mark.parametrize(("name", "labels"), [("inj_g.pt", [0, 1, 1, 1]), ("g.pt", [0, 1, 2, 3])])
def test_only_injected_graphs_have_bit_codes(tmp_path, name, labels):
    torch.save({"edge_index": torch.tensor([[0], [1]]), "y": torch.arange(4)}, tmp_path / name)
    assert load_dataset(tmp_path / name).y.tolist() == labels


@pytest.mark.parametrize("name", ["g.npz", "g.pt", "ind.g.graph"])
def test_no_file_can_run_code(tmp_path, name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_planetoid(tmp_path / "ind.g.graph")
    (tmp_path / "ind.g.graph").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "g.npz", edge_index=EDGES, x=np.array([Trap()]))
    torch.save(Trap(), tmp_path / "g.pt")
    with pytest.raises(InputError, match=r"run code|not data"):
        load_dataset(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ogbn-arxv", "no such file or data set"),
        ("gone.npz", "no such file or data set"),
        ("edges.csv", "--edges"),
        ("other.npz", "no edges, only 'foo'"),
        ("hdf5.mat", "7.3"),
        (".", "not a store"),
    ],
)
def test_what_is_not_a_data_set_gets_advice(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").touch()
    (tmp_path / "hdf5.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM")
    np.savez("other.npz", foo=X)
    with pytest.raises(InputError, match=message):
        load_dataset(name)


def test_a_bad_edge_leaves_no_store(tmp_path):
    np.savez(tmp_path / "g.npz", x=X, edge_index=[[0], [20]])
    with pytest.raises(InputError, match=r"g\.npz: edge 0 names node 20"):
        prepare_dataset(tmp_path / "g.npz", tmp_path / "store")
    assert leftovers(tmp_path) == ["g.npz"]


def test_an_undirected_store_cannot_be_opened_as_directed(tmp_path):
    prepare_dataset("demo", tmp_path / "store")
    with pytest.raises(InputError, match="prepare it again with --directed"):
        load_dataset(tmp_path / "store", directed=True)


def mutated(data, rng):
    data = bytearray(data)
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        if rng.random() < 0.15:
            del data[at : at + rng.integers(1, 200)]
        else:
            data[at : at + 1] = [rng.choice([0, 255, rng.integers(256), *b"9,\n-e"])]
    return bytes(data)


def spoil(file, whole, rng):
    """Half of the time the damage is inside the container, where no checksum catches it."""
    inside = rng.random() < 0.5
    if inside and file.suffix == ".gz":
        file.write_bytes(gzip.compress(mutated(gzip.decompress(whole), rng)))
    elif inside and file.suffix in (".npz", ".pt"):
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        chosen = rng.choice(list(members))
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, mutated(data, rng) if name == chosen else data)
    else:
        file.write_bytes(mutated(whole, rng))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [*WRITERS, "ogb", "store"])
def test_damaged_files_load_or_give_one_clear_line(tmp_path, kind):
    folder, rng, refused = tmp_path / "data", np.random.default_rng(0), 0
    if kind == "store":
        path = shutil.copytree(FIXTURE, folder)
    elif kind == "ogb":
        path = write_folder(folder, Size(20, 40, 3))
    else:
        folder.mkdir()
        path = written(kind, folder)
    originals = [(file, file.read_bytes()) for file in sorted(folder.rglob("*")) if file.is_file()]
    for attempt in range(int(os.environ.get("OCGNN_FUZZ_ROUNDS", 150))):
        file, whole = originals[attempt % len(originals)]
        spoil(file, whole, rng)
        try:
            load_dataset(path, data_dir=tmp_path)
        except InputError as error:
            assert "\n" not in str(error) and str(folder) in str(error)
            refused += 1
        file.write_bytes(whole)
    assert refused > 20
