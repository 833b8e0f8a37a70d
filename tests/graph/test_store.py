import json
import shutil
import signal
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ocgnn_scale import Graph, InputError, load_dataset
from ocgnn_scale.graph import neighborhood, open_store, save_store
from ocgnn_scale.graph.store import _map_array

FIXTURE = Path(__file__).parents[1] / "fixtures" / "store-v1"
LEFT_OUT = ("store", "_checked", "full_relation_columns")  # the last is for typed graphs: test_relations.py
LEFT_OUT += ("node_times", "records", "until", "window")  # these are in tests/time
FIELDS = [field.name for field in fields(Graph) if field.name not in LEFT_OUT]


def full_graph():
    """Every field is set. The committed store was written from this."""
    graph = Graph.from_edges(
        [[0, 1, 2, 3], [1, 2, 0, 0]],
        np.arange(8).reshape(4, 2) / 4,
        y=["good", "bad", None, "good"],
        weights=[1, 2, 3, 4],
        ids=["007", "7", "é", "=1+1"],
        directed=True,
        splits={"train": [0, 3], "a/b": []},
        feature_names=("age", "size"),
        encoding={"age": {"log": True}},
        notes=("A note.",),
        row_counts=np.ones((4, 2), np.float32),
        unseen=np.ones((4, 2), np.int32),
        new_categories={"plan": {"gold": 2}},
    )
    return neighborhood(graph, [0, 1], 1)[0]


def assert_same(graph, other):
    for name in FIELDS:
        mine, theirs = getattr(graph, name), getattr(other, name)
        assert type(mine) is type(theirs), name
        assert getattr(mine, "dtype", None) == getattr(theirs, "dtype", None), name
        np.testing.assert_equal(mine, theirs, err_msg=name)


def python(code, *arguments):
    prelude = "import os, sys\nfrom ocgnn_scale import load_dataset\nfrom ocgnn_scale.graph import *\n"
    command = [sys.executable, "-c", prelude + code, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def leftovers(folder):
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".lock")


def test_every_field_survives_a_store(tmp_path):
    assert all(getattr(full_graph(), name) is not None for name in FIELDS)
    for graph in (full_graph(), Graph.from_edges([], num_nodes=2)):
        save_store(graph, tmp_path / "store")
        assert_same(open_store(tmp_path / "store"), graph)
    assert leftovers(tmp_path) == ["store"]


@pytest.mark.parametrize("name", ["store-v1", "store-v1-checksums"])
def test_a_committed_store_opens(name):
    written = replace(
        full_graph(), full_outgoing=None, row_counts=None, unseen=None, new_categories={}
    )  # newer
    assert_same(open_store(FIXTURE.with_name(name)), written)


def test_only_the_opened_graph_names_its_store():
    graph = open_store(FIXTURE)
    assert graph.store == FIXTURE.resolve()
    assert replace(graph, y=None).store is full_graph().store is None


def test_arrays_are_read_only_and_aligned():
    graph = open_store(FIXTURE)
    for array in (graph.indptr, graph.indices, graph.x, graph.weights):
        assert not array.flags.writeable and array.ctypes.data % 64 == 0


@pytest.mark.parametrize(("dtype", "error"), [("fp16", 2**-11), ("bf16", 2**-8)])
def test_features_can_be_stored_in_two_bytes(tmp_path, dtype, error):
    graph = load_dataset("demo")
    save_store(graph, tmp_path / "store", dtype=dtype)
    save_store(open_store(tmp_path / "store"), tmp_path / "store")  # over its own mapped files
    stored = open_store(tmp_path / "store")
    assert stored.x.itemsize == 2
    np.testing.assert_allclose(stored.rows(slice(None)), graph.x, rtol=error, atol=1e-7)


def test_an_overflow_of_fp16_keeps_the_earlier_store(tmp_path):
    save_store(full_graph(), tmp_path / "store")
    with pytest.raises(InputError, match="feature 0 of node 1 is 70000; that is too large for fp16"):
        save_store(Graph.from_edges([], [[1], [7e4]]), tmp_path / "store", dtype="fp16")
    assert_same(open_store(tmp_path / "store"), full_graph())
    assert leftovers(tmp_path) == ["store"]


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format": "ocgnn-scale store", "version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*upgrade"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    "theirs", ["out", "out/thesis.tex", "out/x.npy", "out/store.json", "store/notes.txt"]
)
def test_what_is_not_ours_is_never_overwritten(tmp_path, theirs):
    shutil.copytree(FIXTURE, tmp_path / "store")
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("{}")
    with pytest.raises(InputError, match="other than a store"):
        save_store(full_graph(), tmp_path / Path(theirs).parts[0])
    assert (tmp_path / theirs).read_text() == "{}"


def test_any_truncated_or_missing_file_is_reported(tmp_path):
    store = shutil.copytree(FIXTURE, tmp_path / "store")
    for file in list(store.iterdir()):
        whole = file.read_bytes()
        for length in (0, len(whole) // 2, len(whole) - 2):
            file.write_bytes(whole[:length])
            with pytest.raises(InputError, match="damaged"):
                open_store(store)
        file.unlink()
        with pytest.raises(InputError, match=file.name):
            open_store(store)
        file.write_bytes(whole)


def test_a_stored_neighbour_out_of_bounds_is_reported(tmp_path):
    store = shutil.copytree(FIXTURE, tmp_path / "store")
    np.load(store / "indices.npy", mmap_mode="r+")[-1] = 4
    with pytest.raises(InputError, match=r"damaged .*node 4"):
        open_store(store)


def test_a_feature_row_past_element_two_to_the_31_is_read(tmp_path):
    nodes, width = 2**15 + 2, 2**16
    graph, file = Graph.from_edges([[0], [nodes - 1]]), tmp_path / "x.npy"
    np.lib.format.open_memmap(file, "w+", np.float16, (nodes, width))[-1, -1] = 5  # a sparse file
    graph = replace(graph, x=_map_array(str(file), None))  # as a store maps it, but without 4 GiB of checksum
    ball, inside, _ = neighborhood(graph, [nodes - 1], 1)
    assert ball.rows(inside)[0, -1] == ball.x.sum() == 5


def test_too_little_space_is_refused_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="of disk"):
        save_store(load_dataset("demo"), tmp_path / "store")
    assert leftovers(tmp_path) == []


def test_a_write_that_fails_half_way_names_the_store_and_leaves_nothing(tmp_path):
    limit = "graph = load_dataset('demo'); from resource import *; setrlimit(RLIMIT_FSIZE, (10**5, 10**5))"
    _, errors = python(f"{limit}; save_store(graph, sys.argv[1])", tmp_path / "store").communicate()
    assert errors.splitlines()[-1].endswith(f"File too large: '{tmp_path / 'store'}'")
    assert leftovers(tmp_path) == []


KILLED_AT_STEP = """
graph, steps = load_dataset("demo"), iter(range(1000))
def count(event, arguments):
    changes = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and arguments[1] == "w")
    if changes and next(steps) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
save_store(graph, sys.argv[1])
"""


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_store_the_new_one_or_none(tmp_path):
    store, old, new = tmp_path / "store", Graph.from_edges([[0], [1]]), load_dataset("demo")
    seen = set()
    for step in range(100):
        save_store(old, store)
        assert leftovers(tmp_path) == ["store"]  # what the last kill left is cleared away
        writer = python(KILLED_AT_STEP, store, step)
        writer.communicate()
        if writer.returncode == 0:
            break
        assert writer.returncode == -signal.SIGKILL
        if store.exists():
            found = open_store(store)
            assert_same(found, old if found.num_nodes == 2 else new)
            seen.add(found.num_nodes)
    assert seen == {old.num_nodes, new.num_nodes}


def test_racing_writers_leave_one_whole_store(tmp_path):
    code = "graph = load_dataset('demo', directed=sys.argv[2] == '1')\n"
    code += "for _ in range(10): save_store(graph, sys.argv[1])"
    writers = [python(code, tmp_path / "store", directed) for directed in (0, 1)]
    assert [writer.communicate()[1] for writer in writers] == ["", ""]
    found = open_store(tmp_path / "store")
    assert_same(found, load_dataset("demo", directed=found.directed))
    assert leftovers(tmp_path) == ["store"]
