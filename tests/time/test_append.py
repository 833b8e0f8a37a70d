"""A store that grows by an export a day."""

import json
import signal
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, Graph, InputError, load_dataset, load_tables
from ocgnn_scale.datasets import append_export, prepare_dataset
from ocgnn_scale.datasets.tables import merging, spans
from ocgnn_scale.graph import open_store, save_store
from ocgnn_scale.system import files
from tests.commands import run_here
from tests.timed_samples import DAYS, QUICK, assert_same_graph, between, day, tables, write_schema

FRAMES = tables()
ROWS = FRAMES["transfers"]


def contents(store):
    return {file.name: file.read_bytes() for file in store.iterdir()}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_thirty_appended_days_give_the_scores_of_one_prepare(tmp_path, store):
    exports = [between(FRAMES, number, number + 1) for number in range(DAYS)]
    for number in (4, 11):  # these logins come two days late
        late = exports[number].pop("logins")
        exports[number + 2]["logins"] = pd.concat([late, exports[number + 2]["logins"]])
    prepare_dataset(write_schema(tmp_path / "0", exports[0]), store)
    for number in range(1, DAYS):
        append_export(store, write_schema(tmp_path / str(number), exports[number]))
    whole = prepare_dataset(write_schema(tmp_path / "whole", FRAMES), tmp_path / "once")
    assert_same_graph(load_dataset(store), whole)
    model = OCGNN(**QUICK).fit(load_dataset(tmp_path / "once", until=day(20)))
    scores = [
        model.decision_function(load_dataset(one, encoding=model.encoding_)) for one in (store, whole.store)
    ]
    np.testing.assert_array_equal(*scores)

    before = contents(store)
    for number in (0, 13, DAYS - 1):
        assert append_export(store, tmp_path / str(number) / "shop.toml").edges == 0
    assert contents(store) == before


@pytest.mark.parametrize("columns", [list(ROWS), list(ROWS)[1:]], ids=["ids", "no ids"])
def test_exports_may_overlap(store, columns):
    save_store(load_tables(ROWS[columns][:400]), store)
    added = append_export(store, ROWS[columns[::-1]][300:])
    assert (added.edges, added.repeats) == (500, 100)
    assert_same_graph(load_dataset(store), load_tables(ROWS[columns]))


@pytest.mark.parametrize("shuffled", [(0,), (1,), (0, 2)])
def test_late_and_shuffled_rows_are_numbered_as_in_the_exports_end_to_end(store, shuffled):
    exports = [ROWS[:300], ROWS[600:], ROWS[300:600]]
    for number in shuffled:
        exports[number] = exports[number].sample(frac=1, random_state=0)
    save_store(load_tables(exports[0]), store)
    append_export(store, exports[1])
    append_export(store, pd.concat([exports[1][:50], exports[2]]))
    for until in (None, day(25)):
        graph, expected = load_dataset(store, until=until), load_tables(exports, until=until)
        assert_same_graph(graph, expected)
        np.testing.assert_array_equal(graph.events[0].row_numbers, expected.events[0].row_numbers)


def test_an_append_reads_no_times_of_earlier_exports_and_writes_only_its_own(store, monkeypatch):
    save_store(load_tables(ROWS[:400]), store)
    append_export(store, ROWS[400:890])
    before, read = contents(store), []
    for module, name in ((merging, "_times"), (spans, "_measured")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda rows, part, real=real: read.append(len(part)) or real(rows, part)
        )
    append_export(store, ROWS[890:])
    assert set(read) == {10}
    after = contents(store)
    assert [name for name in before if after[name] != before[name]] == ["store.json"]
    assert sum(len(after[name]) for name in after.keys() - before.keys()) < 4_000


def test_an_edge_that_really_is_repeated_is_kept(store):
    rows = ROWS.drop(columns="transaction_id").iloc[[*range(400), 399, 399, *range(400, 900)]]
    save_store(load_tables(rows[:401]), store)
    assert "1 new row(s) equal stored ones" in append_export(store, rows[401:]).notes[-1]
    assert_same_graph(load_dataset(store), load_tables(rows))
    assert append_export(store, rows[401:]).edges == 0


def test_a_row_with_a_known_id_is_not_added_again_whatever_it_holds(store):
    save_store(load_tables(ROWS), store)
    added = append_export(store, ROWS[-3:].assign(amount=1.0))
    assert added.edges == 0
    assert "3 stored row(s) came again with other values" in added.notes[-1]


def test_a_changed_node_holds_from_the_end_of_its_export(store):
    first = FRAMES["customers"].drop(columns="opened")
    second = first.assign(age=first.age + (first.id == "c1"), plan=first.plan.where(first.index < 50, "gold"))
    save_store(load_tables(ROWS[:400], first), store)
    assert append_export(store, ROWS[400:], second).node_rows == 20
    assert append_export(store, ROWS[:400], first).node_rows == 0
    assert_same_graph(load_dataset(store), load_tables(ROWS, second))
    assert_same_graph(load_dataset(store, until=day(20)), load_tables(ROWS, first, until=day(20)))


def test_a_relation_may_first_appear_in_a_later_export(store):
    save_store(load_tables(ROWS[:400], relation_column="channel"), store)
    append_export(store, ROWS[400:])
    graph, expected = load_dataset(store), load_tables(ROWS, relation_column="channel")
    assert_same_graph(graph, expected)
    assert graph.events[2].row_numbers.tolist() == ROWS.index[ROWS.channel == "phone"].tolist()


def test_the_command_makes_the_store_and_then_adds_to_it(tmp_path, store, capsys):
    for number, (rows, label) in enumerate([(ROWS[:400], "c1"), (ROWS[400:], "c60")]):
        rows.to_csv(edges := tmp_path / f"{number}.csv", index=False)
        (labels := tmp_path / "labels.csv").write_text(f"id,label\n{label},1\nc2,0\n")
        flags = ["--edges", edges, "--labels", labels, "--precision", "fp16", "--json"]
        result = run_here(capsys, "prepare", *flags, "--out", store, "--append")
    assert json.loads(result.out)["edges"] == 500
    graph = load_dataset(store)
    assert (graph.names(graph.y == 1).tolist(), graph.x.dtype) == (["c1", "c60"], np.float16)
    assert not graph.notes  # the first export's are out of date
    assert "would be lost; give --append" in run_here(capsys, "prepare", *flags, "--out", store).err
    with pytest.raises(InputError, match="open it with load_dataset"):
        open_store(store)
    assert run_here(capsys, "prepare", "--dataset", store, "--out", store).status == 0
    assert_same_graph(open_store(store), graph)
    untimed = run_here(capsys, "prepare", "--dataset", "demo", "--out", tmp_path / "demo", "--append")
    assert "is no table with times" in untimed.err


def test_what_cannot_be_appended_is_refused_and_changes_nothing(tmp_path, store):
    save_store(Graph.from_edges([[0], [1]]), store)
    with pytest.raises(InputError, match="holds no rows with times"):
        append_export(store, ROWS)
    save_store(load_tables(ROWS[:400]), store)
    before = contents(store)
    for arguments, complaint in [
        ([ROWS[400:].drop(columns="amount")], "has no column 'amount'.*the store needs it"),
        ([ROWS[400:].assign(time="soon")], "'soon' is not a date"),
        ([ROWS[400:].assign(time=range(500))], "'0' is not a date"),
        ([ROWS[400:], FRAMES["customers"]], "the store has no table of nodes"),
    ]:
        with pytest.raises(InputError, match=complaint):
            append_export(store, *arguments)
    assert contents(store) == before
    with pytest.raises(
        InputError, match="has no column 'amount' of the kind 'number', which the model needs"
    ):
        save_store(load_tables(ROWS.drop(columns="amount")), store)
        load_dataset(store, encoding=load_tables(ROWS).encoding)


def test_two_sides_that_come_to_share_a_number_are_not_merged(store):
    save_store(load_tables({"user": [1, 2], "item": [7, 8], "step": [1, 2]}), store)
    with pytest.raises(InputError, match="--bipartite"):
        append_export(store, {"user": [7], "item": [8], "step": [3]})


def test_a_damaged_part_is_refused(store):
    save_store(load_tables(ROWS[:400]), store)
    append_export(store, ROWS[400:])
    part = max(store.glob("part-*"), key=lambda file: file.stat().st_size)
    data = part.read_bytes()
    part.write_bytes(data[:9000] + bytes(255 - byte for byte in data[9000:9004]) + data[9004:])
    with pytest.raises(InputError, match="the store is damaged"):
        load_dataset(store)


# A killed process leaves the disk as it is at that instant, so a copy at each step stands for a kill there.
COPIED_AT_EACH_STEP = """
import os, shutil, sys
from ocgnn_scale.datasets import append_export
store, export, copies, last = sys.argv[1:]
steps, busy = iter(range(1000)), []
def watch(event, arguments):
    changes = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and arguments[1] == "w")
    if changes and not busy and str(arguments[0]).startswith(store):
        busy.append(shutil.copytree)
        shutil.copytree(store, f"{copies}/{next(steps)}")
        busy.clear()
        if str(arguments[0]).endswith(last):
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
append_export(store, export)
"""


def test_a_kill_at_any_step_of_an_append_leaves_the_old_store_or_the_new(tmp_path, store):
    save_store(old := load_tables(ROWS[:400]), store)
    ROWS[400:].to_parquet(export := tmp_path / "later.parquet")
    command = [sys.executable, "-c", COPIED_AT_EACH_STEP, store, export, tmp_path / "copies", "x.npy"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    new, seen = load_tables(ROWS), set()
    for folder in (store, *(tmp_path / "copies").iterdir()):
        found = load_dataset(folder)
        assert_same_graph(found, old if found.num_nodes == old.num_nodes else new)
        seen.add(found.num_nodes)
        append_export(folder, export)
        assert_same_graph(load_dataset(folder), new)
        assert len(list(folder.iterdir())) == 5  # the manifest, and each export's ids and edges
    assert seen == {old.num_nodes, new.num_nodes}


KILLED_AFTER_THE_EXCHANGE = """
import os, sys
from ocgnn_scale import Graph
from ocgnn_scale.graph import open_store, save_store
store, busy = sys.argv[1], []
def watch(event, arguments):
    if event.startswith(("os.", "open", "ctypes.")) and not busy:
        busy.append(event)
        print(os.path.isdir(store) and open_store(store).num_nodes, flush=True)
        if event == "os.rmdir":
            os.kill(os.getpid(), 9)
        busy.clear()
graph = Graph.from_edges([[0], [2]])
save_store(graph, store + "-rehearsal")
sys.addaudithook(watch)
save_store(graph, store)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges two folders in one step")
def test_at_every_step_of_an_overwrite_the_path_holds_a_whole_store(store):
    save_store(Graph.from_edges([[0], [1]]), store)
    command = [sys.executable, "-c", KILLED_AFTER_THE_EXCHANGE, store]
    killed = subprocess.run(command, check=False, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert [nodes for nodes, _ in groupby(killed.stdout.split())] == ["2", "3"]
    assert open_store(store).num_nodes == 3


def test_without_an_atomic_exchange_a_store_survives_a_stop_between_the_renames(store, monkeypatch):
    save_store(Graph.from_edges([[0], [1]]), store)
    monkeypatch.setattr(files, "_RENAME_EXCHANGE", -1)  # which the system refuses
    rename = Path.rename
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", lambda one, to: (rename(one, to), signal.default_int_handler(2, None)))
        save_store(Graph.from_edges([[0], [2]]), store)
    assert (store.exists(), open_store(store).num_nodes) == (False, 2)
    save_store(Graph.from_edges([[0], [3]]), store)
    assert open_store(store).num_nodes == 4
    assert [path.name for path in store.parent.iterdir() if path.suffix != ".lock"] == ["store"]
