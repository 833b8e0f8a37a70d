import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ocgnn_scale import Graph, InputError
from ocgnn_scale.graph import graph as graph_module
from ocgnn_scale.graph import integrity, open_store, save_store

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A store that counts as large."""
    monkeypatch.setattr(integrity, "_ALWAYS_READ_BYTES", 0)
    random = np.random.default_rng(0)
    edges, x = random.integers(300, size=(2, 2000)), random.normal(size=(300, 4))
    save_store(Graph.from_edges(edges, x, weights=random.uniform(1, 2, 2000)), tmp_path / "store")
    return tmp_path / "store"


def without_checksums(store):
    """As the first release wrote it."""
    manifest = json.loads((store / "store.json").read_text())
    for key in ("checksum", "checksums", "fingerprint"):
        del manifest[key]
    (store / "store.json").write_text(json.dumps(manifest))


def assert_opens_unread(store):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(integrity, "_file_checksum")
        patch.delattr(integrity, "_check_values")
        patch.delattr(graph_module, "check_adjacency")
        assert open_store(store).num_nodes == 300


def test_one_changed_bit_in_any_file_is_refused(tmp_path):
    store = shutil.copytree(FIXTURES / "store-v1-checksums", tmp_path / "store")
    for file in store.iterdir():
        whole = file.read_bytes()
        at = whole.index(b"A note") if file.name == "store.json" else len(whole) - 1
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(InputError, match="damaged"):
            open_store(store)
        file.write_bytes(whole)
        open_store(store)


def test_a_store_is_read_once_after_a_copy_and_never_while_unchanged(store, tmp_path):
    assert_opens_unread(store)
    assert_opens_unread(moved := store.rename(tmp_path / "moved"))
    copy = shutil.copytree(moved, tmp_path / "copy")
    with pytest.raises(NameError):
        assert_opens_unread(copy)
    open_store(copy)
    assert_opens_unread(copy)


def test_a_copy_with_a_zeroed_tail_is_refused_though_it_has_the_size_and_the_date(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    open_store(copy)
    np.load(copy / "x.npy", mmap_mode="r+")[150:] = 0
    shutil.copystat(store / "x.npy", copy / "x.npy")
    with pytest.raises(InputError, match=r"damaged \(x.npy has changed"):
        open_store(copy)


@pytest.mark.parametrize(("name", "value"), [("x", np.nan), ("indices", 0), ("weights", 0), ("indptr", 0)])
def test_a_store_without_checksums_is_checked_for_impossible_values(store, name, value, monkeypatch):
    monkeypatch.setattr("ocgnn_scale.system.memory.CHUNK_BYTES", 256)
    without_checksums(store)
    open_store(store)
    assert_opens_unread(store)
    np.load(store / f"{name}.npy", mmap_mode="r+")[-2:] = value
    with pytest.raises(InputError, match=rf"damaged \({name}"):
        open_store(store)
