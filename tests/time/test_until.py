"""Nothing at or after `until` reaches a score, and a model reads only its window."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, InputError, load_dataset, load_tables
from ocgnn_scale.datasets import append_export, as_of, prepare_dataset
from ocgnn_scale.datasets.moments import extent
from tests.commands import run_here
from tests.timed_samples import QUICK, assert_same_graph, between, day, tables, write_schema

UNTIL = "2026-01-15"


def with_another_future(frames, seed):
    """Later rows are deleted, changed, and joined by others with new nodes and categories."""
    rng, found = np.random.default_rng(seed), {}
    for name, frame in frames.items():
        time = "opened" if name == "customers" else "time"
        past, later = (
            frame[frame[time] < UNTIL],
            frame[frame[time] >= UNTIL].sample(frac=0.7, random_state=seed),
        )
        later[time] = pd.Timestamp(UNTIL) + pd.to_timedelta(rng.integers(0, 90, len(later)) ** 2 // 100, "D")
        changes = {"amount": 1e9, "age": 500, "channel": "fax", "plan": "gold", "is_fraud": 1}
        later = later.assign(**{column: value for column, value in changes.items() if column in frame})
        for column in {"payee", "device"} & {*frame}:
            later[column] = [f"{rng.choice(['a', 'c'])}{at}" for at in rng.integers(0, 200, len(later))]
        place = np.r_[np.arange(len(past)), rng.uniform(-1, len(past), len(later))]
        found[name] = pd.concat([past, later]).iloc[place.argsort()]
    return found


def as_tables(frames, folder):
    return partial(load_tables, frames["transfers"], frames["customers"])


def as_split_table(frames, folder):
    return partial(as_tables(frames, folder), relation_column="channel")


def as_schema(frames, folder):
    return partial(load_dataset, write_schema(folder, frames))


def as_store(frames, folder):
    prepare_dataset(write_schema(folder, frames), folder / "store")
    return partial(load_dataset, folder / "store")


def as_appended_store(frames, folder):
    read = as_store(between(frames, 0, 9), folder)
    append_export(folder / "store", write_schema(folder / "rest", between(frames, 9, 999)))
    return read


def in_memory(frames, folder):
    return partial(as_of, as_schema(frames, folder)())


WAYS = [as_tables, as_split_table, as_schema, as_store, as_appended_store, in_memory]


@pytest.mark.parametrize(("seed", "given"), list(enumerate(WAYS)))
def test_changing_or_deleting_what_is_later_changes_no_score(tmp_path, seed, given):
    frames = tables(seed)
    past = given(between(frames, 0, 14), tmp_path / "deleted")(until=None)
    model = OCGNN(**QUICK).fit(past)
    read = given(with_another_future(frames, seed), tmp_path / "changed")
    assert_same_graph(graph := read(until=UNTIL), past)
    np.testing.assert_array_equal(OCGNN(**QUICK).fit(graph).decision_scores_, model.decision_scores_)
    later = read(until=UNTIL, encoding=model.encoding_)
    np.testing.assert_allclose(model.decision_function(later), model.decision_scores_, atol=1e-5)
    assert read(until=day(14.1)).num_nodes > past.num_nodes  # the changed rows begin at that very moment


def test_later_rows_decide_no_column_and_no_id():
    rows = tables()["transfers"].astype({"amount": str})
    expected = load_tables(rows[rows.time < UNTIL])
    rows.loc[rows.time >= UNTIL, ["amount", "payer", "channel"]] = ["about 40", "NULL", "fraud"]
    assert_same_graph(load_tables(rows, until=UNTIL), expected)


def test_the_dates_before_until_keep_the_reading_that_later_ones_settle():
    rows = {"source": [1, 2, 3], "target": [2, 3, 1], "date": ["01/02/2026", "02/02/2026", "25/02/2026"]}
    assert extent(load_tables(rows, until="2026-02-10")) == (day(31).timestamp(), day(32).timestamp())


def steps(first, last, name="step"):
    rng, times = np.random.default_rng(0), np.repeat(np.arange(100), 10)
    rows = pd.DataFrame({"source": rng.integers(0, 30, 1000), "target": times // 3, name: times})
    return rows[(times >= first) & (times < last)]


def test_a_model_reads_the_end_of_a_longer_export():
    encoding = load_tables(steps(0, 30)).encoding
    graph = load_tables(steps(0, 100), encoding=encoding)
    assert_same_graph(graph, load_tables(steps(70, 100), encoding=encoding))
    assert "covers 99 steps, of which a window of 29 steps is read" in graph.notes[-1]
    assert_same_graph(as_of(graph, 50, None, encoding), load_tables(steps(20, 50), encoding=encoding))


def test_a_given_window_counts_back_from_until_and_the_model_keeps_it():
    graph = load_tables(steps(0, 100), until=60, window=20)
    np.testing.assert_array_equal(graph.x, load_tables(steps(40, 60)).x)
    assert (graph.until, graph.window, extent(graph)) == (60, 20, (0, 59))
    assert load_tables(steps(0, 100), encoding=graph.encoding).events[0].times[0] == 80


def test_an_encoding_without_a_window_reads_all_of_an_export():
    encoding = load_tables(steps(0, 30)).encoding
    del encoding["period"]
    assert [len(load_tables(steps(0, end), encoding=encoding).events[0]) for end in (2, 100)] == [20, 1000]


def test_a_much_shorter_export_is_refused_with_both_lengths():
    frames = tables()
    encoding = load_tables(frames["transfers"]).encoding
    with pytest.raises(InputError, match=r"covers 1\.9d, but the model reads 29\.9d.*--append.*--window 2d"):
        load_tables(between(frames, 28, 30)["transfers"], encoding=encoding)
    load_tables(between(frames, 10, 30)["transfers"], encoding=encoding)


def test_what_counts_as_too_short_is_what_lies_within_the_window():
    encoding = load_tables(steps(0, 100), window=20).encoding
    with pytest.raises(InputError, match="covers 2 steps, but the model reads 20 steps"):
        load_tables([steps(0, 50), steps(97, 100)], encoding=encoding)
    with pytest.raises(InputError, match="ends at 49, so it covers only 4 steps of the 20 steps before"):
        load_tables(steps(0, 50), encoding=encoding, until=65)
    notes = load_tables(steps(0, 100), encoding=encoding, window=2).notes
    assert "was trained on 20 steps, so a window of 2 steps" in notes[-1]


@pytest.mark.parametrize("until", [None, 100])
def test_a_window_of_one_step_scores_an_export_of_one_step(until):
    encoding = load_tables(steps(0, 60), window=1).encoding
    assert len(load_tables(steps(99, 100), encoding=encoding, until=until).events[0]) == 10


def test_a_few_rows_with_a_mistyped_year_do_not_move_the_end_of_the_export():
    rows = tables()["transfers"]
    graph = load_tables(rows)
    later = load_tables([rows, rows[:3].assign(time=pd.Timestamp("2062-01-30"))], encoding=graph.encoding)
    column, others = graph.feature_names.index("last time (out)"), ~np.isin(graph.ids, rows.payer[:3])
    np.testing.assert_array_equal(later.x[others, column], graph.x[others, column])


def test_a_placeholder_date_neither_moves_the_window_nor_is_cut_from_the_training_export():
    rows = tables()["transfers"].astype({"time": str})
    rows.loc[[5, 6], "time"] = ["1970-01-01 00:00:00", "9999-12-31 00:00:00"]
    graph = load_tables(rows)
    assert_same_graph(load_tables(rows, encoding=graph.encoding), graph)
    assert 28 < graph.encoding["period"]["length"] / 86_400 < 30


def test_rows_without_a_time_count_only_where_nothing_later_is_ruled_out():
    rows = steps(0, 10).astype({"step": float})
    rows.loc[:4, "step"] = np.nan
    whole, cut = load_tables(rows), load_tables(rows, until=50)
    assert [whole.row_counts[:, 0].sum(), len(whole.events[0]), cut.row_counts[:, 0].sum()] == [100, 95, 95]
    assert_same_graph(as_of(whole, 50), cut)
    with pytest.raises(InputError, match=r"5 row.s. have no 'step', such as data row 1"):
        load_tables(rows, entity="edges")


def test_events_are_in_order_of_time_with_their_rows_ids_and_labels():
    rows = tables()["transfers"].assign(time=lambda rows: rows.time.dt.floor("D"), weight=2.0)
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    graph = load_tables(rows, until=UNTIL)
    [events], expected = graph.events, rows[rows.time < UNTIL].sort_values("time", kind="stable")
    assert events.row_numbers.tolist() == expected.index.tolist()
    assert events.ids.to_pylist() == expected.transaction_id.tolist()
    assert events.y.tolist() == expected.is_fraud.tolist()
    assert graph.names(events.targets).tolist() == expected.payee.tolist()
    assert [column.name for column in events.columns] == ["amount", "channel", "weight"]
    assert (events.amount.values.tolist(), set(events.weights)) == (expected.amount.tolist(), {2})
    assert load_tables(tables()["transfers"]).events[0].row_numbers is None


def test_where_edges_are_ranked_no_window_cuts_and_any_column_may_hold_the_labels():
    rows = steps(0, 100).assign(chargeback=lambda rows: rows.source % 2)
    graph = load_tables(rows, entity="edges", label_column="chargeback", window=5, until=90)
    assert (graph.num_features, len(graph.events[0]), graph.events[0].columns) == (0, 900, ())
    assert graph.events[0].y.tolist() == rows.chargeback[:900].tolist()
    assert len(load_tables(rows[:10], encoding=graph.encoding).events[0]) == 10


def test_the_time_is_the_column_that_is_named_so_and_a_model_remembers_it():
    graph = load_tables(steps(0, 100, "tick"), time_column="tick", until=30)
    assert load_tables(steps(0, 100, "tick"), encoding=graph.encoding).events[0].times[0] == 70
    rows = tables()["transfers"]
    rows.insert(0, "settled", rows.time[::-1].to_numpy())
    for graph in (load_tables(rows, until=UNTIL), as_of(load_tables(rows), UNTIL)):
        assert graph.events[0].ids.to_pylist() == rows.transaction_id[rows.time < UNTIL].tolist()


def test_labels_that_replaced_the_tables_own_survive_a_cut():
    frames = tables()
    labels = pd.DataFrame({"id": ["c1", "c2", "c68"], "label": [1, 0, 1]})
    graph = as_of(load_tables(frames["transfers"], frames["customers"], labels=labels), UNTIL)
    assert graph.names(graph.y == 1).tolist() == ["c1"]


def test_results_follow_the_graph_that_was_given():
    frames = tables()
    whole, cut = (load_tables(frames["transfers"], frames["customers"], until=end) for end in (None, UNTIL))
    model = OCGNN(**QUICK, window="10d").fit(whole, np.arange(69) % 2 == 0, until=UNTIL)
    expected = OCGNN(**QUICK, window="10d").fit(cut, np.arange(53) % 2 == 0).decision_scores_
    for scores in (model.decision_scores_, model.decision_function(whole, until=UNTIL)):
        np.testing.assert_allclose(scores, np.r_[expected, [np.nan] * 16], atol=1e-5)
    assert not model.predict(whole, until=UNTIL)[53:].any()


def test_the_commands_take_until_and_window(tmp_path, capsys):
    schema, run = write_schema(tmp_path / "data", tables()), tmp_path / "run"
    data = ["--dataset", schema, "--until", UNTIL]
    trained = run_here(capsys, "train", *data, "--window", "7d", "--steps", 3, "--out", run)
    assert trained.status == 0, trained.err
    assert "a window of 7d is read, from about 2026-01-08" in trained.err
    assert run_here(capsys, "score", run, *data, "--out", tmp_path / "again.csv").status == 0
    first, again = (
        pd.read_csv(path, index_col=0).score for path in (run / "scores.csv", tmp_path / "again.csv")
    )
    np.testing.assert_allclose(again[first.index], first, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "options", "complaint"),
    [
        (steps(0, 9).drop(columns="step"), {"until": 5}, "has no column of times.*--time-column"),
        (steps(0, 9).drop(columns="step"), {"window": 5}, "has no column of times"),
        (steps(0, 9), {"until": UNTIL}, "the times are step numbers; give a number"),
        (steps(0, 9), {"window": "5d"}, "give a bare number"),
        (steps(5, 9), {"until": 5}, "has no rows before 5, as it begins at 5"),
        (steps(0, 9), {"until": 99, "window": 5}, "has no rows in the window before 99;"),
        (tables()["logins"], {"until": 1798761600.0, "window": "5d"}, "in the window before 2027-01-01;"),
        (steps(0, 9).assign(kind="a"), {"time_column": "kind"}, "'kind' holds no times"),
        (tables()["logins"], {"until": "March"}, "'March', which is no moment"),
        (tables()["logins"], {"window": "59"}, "give a unit, as in 59d"),
        (tables()["logins"], {"window": "-3d"}, "no length of time"),
    ],
)
def test_a_moment_or_a_window_that_cannot_be_used_is_refused(rows, options, complaint):
    with pytest.raises(InputError, match=complaint):
        load_tables(rows, **options)
