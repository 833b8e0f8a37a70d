import json

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, InputError, backtest, load_dataset, load_tables
from ocgnn_scale.backtesting.desks import RandomDesk, RankingDesk
from ocgnn_scale.backtesting.outcome import MODEL, RANDOM, Outcome, Periods
from ocgnn_scale.detectors.forest import Forest
from tests.commands import run_here

FIRST, FROM = pd.Timestamp("2026-01-01"), "2026-01-21"
QUICK = {"steps": 3, "hidden": 8, "embedding_dim": 4}
OLD, NEW = [f"a{number}" for number in range(8)], ["a8", "a9", "<b>a10", "=a11"]
BEGAN = dict(
    zip(OLD + NEW, FIRST + pd.to_timedelta([*range(11, 19), 20.5, 21.2, 22.7, 23.1], "D"), strict=True)
)


@pytest.fixture(scope="module", autouse=True)
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Forest, "num_trees", 32)
        yield


def payments(seed=0):
    """24 days among 88 accounts, and one more opens each day. Each of `BEGAN` makes a burst of payments."""
    rng, accounts = np.random.default_rng(seed), np.array([*BEGAN, *(f"b{number}" for number in range(100))])
    days = rng.uniform(0, 24, 2400)
    payer, payee = accounts[rng.integers(88 + days.astype(int), size=(2, len(days)))]
    times = FIRST + pd.to_timedelta(days * 86_400 // 1, "s")
    rows = [
        pd.DataFrame({"payer": payer, "payee": payee, "time": times, "amount": rng.lognormal(3, 0.5, 2400)})
    ]
    for name, start in BEGAN.items():
        burst = {"time": start + pd.to_timedelta(range(12), "min"), "amount": rng.lognormal(7, 0.2, 12)}
        rows.append(pd.DataFrame({"payer": name, "payee": rng.choice(accounts[12:88], 12), **burst}))
    return pd.concat(rows, ignore_index=True)


def replay(rows=None, labels=None, **arguments):
    graph = load_tables(payments() if rows is None else rows, labels=labels)
    arguments = {"from_": FROM, "top": 2, "truth": BEGAN, "baselines": False} | arguments
    return backtest(graph, OCGNN(**QUICK), **arguments)


def same_alerts(first, second):
    return pd.DataFrame(first.alerts).equals(pd.DataFrame(second.alerts))


@pytest.fixture(scope="module")
def found():
    return replay(anomalies=OLD[:6], top=[2, 5], baselines=True)


def test_the_counts_of_a_worked_example():
    periods = Periods(10, 1, np.array([11.0, 12.0, 13.0]), in_steps=True)
    # In order: older, at the very start, as a period ends, late, never alerted, never bad, after the end.
    began = np.array([9, 10, 11, 10.5, 12.5, np.inf, 13])
    desk = RankingDesk(2, np.ones(7, bool), np.isfinite(began))
    for scores in ([0, 9, 8, 0, 0, 0, 0], [7, 9, 9, 0, 0, 6, 0], [9, 9, 9, 5, 0, 9, 4]):
        desk.review(np.arange(7), np.array(scores))
    outcome = Outcome.of("method", 2, sum(desk.counts), desk.hits(), began, periods)
    assert [alerts.nodes.tolist() for alerts in desk.alerts] == [[1, 2], [0, 5], [3, 6]]
    assert (outcome.caught, outcome.older, outcome.too_early) == (2, 1, 2)
    assert (outcome.recall, outcome.precision, outcome.median_delay) == (2 / 4, 3 / 6, (1 + 2.5) / 2)
    assert (outcome.caught_by_period, outcome.caught_within) == ([1, 1, 2], [1, 1, 2])


def test_random_choice_is_the_mean_of_many_draws():
    rng, allowed, listed = np.random.default_rng(0), np.arange(20) > 1, np.ones(20, bool)
    present, expected, drawn = (
        [np.arange(count) for count in (8, 14, 20)],
        np.zeros((20, 3)),
        np.zeros((20, 3)),
    )
    desk = RandomDesk(4, allowed, listed)
    for nodes in present:
        desk.review(nodes)
    np.add.at(expected, desk.hits()[:2], desk.hits().chances)
    for _ in range(3000):
        desk = RankingDesk(4, allowed, listed)
        for nodes in present:
            desk.review(nodes, rng.random(len(nodes)))
        np.add.at(drawn, desk.hits()[:2], 1 / 3000)
    np.testing.assert_allclose(expected, drawn, atol=0.03)


def test_its_alerts_are_those_of_training_and_scoring_exports_cut_by_hand(found):
    rows, alerts = payments(), pd.DataFrame(found.alerts).query("top == 5")
    detector, seen = OCGNN(**QUICK).fit(load_tables(rows[rows.time < FROM]), anomalies=OLD[:6]), OLD[:6]
    for end in pd.date_range("2026-01-22", "2026-01-25"):
        graph = load_tables(rows[rows.time < end], encoding=detector.encoding_)
        today = graph.names(detector.predict(graph, top=5, exclude=seen) == 1).tolist()
        assert sorted(today) == sorted(alerts.node[alerts.alerted == end])
        seen = seen + today
    assert len(alerts) == 20


def test_plain_bursts_are_caught_on_their_day_and_every_method_is_counted(found):
    ours = found.outcome(top=5)
    assert (found.cases, ours.caught, ours.older, ours.precision) == (4, 4, 2, 6 / 20)
    assert ours.median_delay == pytest.approx(0.65 * 86_400)
    assert {MODEL, "isolation forest", "RF-Graph", RANDOM} <= {one.method for one in found.outcomes}
    assert found.outcome("RF-Graph", 5).caught >= 3 > 1 > found.outcome(RANDOM, 5).caught > 0


def test_later_rows_change_no_earlier_alert_of_any_method(found):
    rows, other = payments(), payments(seed=1)
    changed = pd.concat(
        [rows[rows.time < "2026-01-23"], other[other.time >= "2026-01-23"].assign(amount=1e7)]
    )
    again = replay(changed, anomalies=OLD[:6], top=[2, 5], baselines=True)
    # Groups are those of the whole replay, so a later alert may join two of them.
    before, after = (pd.DataFrame(one.alerts).drop(columns="group") for one in (found, again))
    is_early = before.alerted <= "2026-01-23"
    assert before[is_early].equals(after[is_early])
    assert not before.equals(after)
    assert [one.caught_by_period[:2] for one in found.outcomes] == [
        one.caught_by_period[:2] for one in again.outcomes
    ]


def test_cases_from_later_are_not_learned_whether_they_are_dated_or_not(found):
    late = dict.fromkeys([*OLD[:6], NEW[0]]) | {OLD[6]: FROM, NEW[1]: "2026-01-23"}
    again = replay(anomalies=late, dismissed={"b1": "2026-01-22"}, top=[2, 5])
    assert same_alerts(found, again)
    assert "1 of the confirmed cases went bad only from 2026-01-21 on" in str(again)


def test_a_file_dates_its_cases_for_the_model_and_the_baselines_also_outside_the_window(tmp_path):
    """The bursts of the cases have left the window, and their accounts are closed, apart from one payment."""
    rows, dates = payments(), {name: BEGAN[name].date() for name in OLD[:7]} | {OLD[7]: FROM}
    closed = pd.concat([rows.payer.map(BEGAN), rows.payee.map(BEGAN)], axis=1).min(axis=1)
    rows = rows[~((rows.time > closed + pd.Timedelta("1h")) & (closed < FROM))]
    back = {"payer": [OLD[0]], "payee": "b1", "time": pd.Timestamp("2026-01-22"), "amount": 1e6}
    pd.Series(dates).to_csv(tmp_path / "cases.csv", header=False)
    graph, detector = load_tables(pd.concat([rows, pd.DataFrame(back)])), OCGNN(window="2d", **QUICK)
    found = backtest(graph, detector, from_=FROM, top=5, truth=BEGAN, anomalies=tmp_path / "cases.csv")
    assert {"Training uses 7 confirmed cases."} < set(found.notes)
    assert "left out 1 of 8 ids that are dated at or after 2026-01-21" in str(found)
    assert found.outcome().caught == found.outcome("RF-Graph").caught == 4
    assert OLD[0] not in found.alerts["node"]


def test_the_labels_of_the_end_give_the_alerts_of_those_known_at_the_start():
    ids = [*BEGAN, *(f"b{number}" for number in range(60))]
    then, now = (
        pd.DataFrame({"id": ids, "label": np.isin(ids, bad).astype(int)}) for bad in (OLD, OLD + NEW)
    )
    with_later = replay(labels=now)
    assert with_later.detector.protocol_.roles.counts()["anomalies"] == len(OLD)
    assert same_alerts(replay(labels=then), with_later)


def test_edges_are_alerted_in_their_own_period_as_a_daily_score_would():
    rows = payments().assign(label=lambda rows: (rows.amount > 400).astype(int))
    graph = load_tables(rows, entity="edges")
    found = backtest(graph, OCGNN(entity="edges", **QUICK), from_=FROM, top=10)
    assert (found.cases, found.outcome().caught) == (48, 40)
    assert len(found.detector.protocol_.roles.anomalies) == 12 * len(OLD)
    assert found.outcome("RF-Graph").caught > 30
    alerts, detector = pd.DataFrame(found.alerts), found.detector
    today = load_tables(rows, until="2026-01-23", encoding=detector.encoding_)
    edges = detector.graph_for(today)
    flags = detector.predict(today, since="2026-01-22", top=10)
    expected = edges.names(edges.since("2026-01-22")[flags == 1])
    assert sorted(expected) == sorted(alerts.edge[alerts.alerted == "2026-01-23"])


def test_steps_and_a_last_period_that_until_cuts_short():
    rows = payments().assign(step=lambda rows: (rows.time - FIRST).dt.days).drop(columns="time")
    truth = pd.DataFrame(
        {"ring": 1, "account": list(BEGAN), "start": [(at - FIRST).days for at in BEGAN.values()]}
    )
    found = replay(rows, from_=20, every=2, until=23, top=4, truth=truth, anomalies=OLD)
    assert found.summary()["period_ends"] == ["22", "23"]
    assert (found.cases, found.outcome().caught, found.outcome().median_delay) == (3, 3, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"from_": "2026-03-01"}, "the data reaches from 2026-01-01"),
        ({"from_": "soon"}, "is no moment"),
        ({"every": "1s"}, "the limit is 5,000"),
        ({"every": "1"}, "give a unit"),
        ({"top": [3, 0]}, "top is 0"),
        ({"truth": None}, "--truth is needed"),
        ({"truth": {"a1": "2026-01-02"}}, "nothing to catch"),
        ({"truth": {"x": FROM}}, "'x' is not in the graph"),
        ({"truth": pd.DataFrame({"id": OLD})}, "has only ids"),
        ({"truth": pd.DataFrame({"id": OLD[:2], "start": [FROM, None]})}, "row 2, column 'start'"),
        ({"truth": pd.DataFrame({"id": OLD, "opened": FROM, "closed": FROM})}, "call that column 'start'"),
    ],
)
def test_mistakes_are_refused_before_training(found, arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        backtest(found.graph, **{"from_": FROM, "top": 2, "truth": BEGAN} | arguments)


def test_a_graph_without_times_is_refused():
    with pytest.raises(InputError, match="needs times"):
        backtest(load_dataset("demo"), from_=FROM, top=2, truth={0: FROM})


def test_the_files_keep_users_text_as_text_and_replace_only_their_own(found, tmp_path):
    found.save(tmp_path, "<script>alert(1)</script>")
    found.save(tmp_path, "<script>alert(1)</script>")
    page, alerts = (tmp_path / "backtest.html").read_text(), pd.read_csv(tmp_path / "alerts.csv")
    assert "<script" not in page
    assert page.count("<svg") == 4
    assert all(row[0] in page and row[1] in page for row in found.table(5))
    assert [name.removeprefix("'") for name in alerts.node] == found.alerts["node"].tolist()
    assert "'=a11" in alerts.node.tolist()
    (tmp_path / "alerts.csv").write_text("mine\n")
    with pytest.raises(InputError, match="was not written by ocgnn-scale"):
        found.save(tmp_path)


def test_the_command_prints_what_it_saves_and_keeps_an_earlier_back_test(
    found, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    payments().to_parquet("payments.parquet")
    pd.Series(BEGAN).to_csv("truth.csv", header=False)
    (tmp_path / "cases.txt").write_text("\n".join(OLD[:6]))
    command = ["backtest", "--edges", "payments.parquet", "--truth", "truth.csv", "--anomalies", "cases.txt"]
    command += [
        "--from",
        FROM,
        "--top",
        5,
        "--no-baselines",
        "--steps",
        3,
        "--hidden",
        8,
        "--embedding-dim",
        4,
    ]
    done = run_here(capsys, *command, "--json")
    printed = json.loads(done.out)
    assert printed["outcomes"] == [vars(found.outcome(method, 5)) for method in (MODEL, RANDOM)]
    saved = json.loads((tmp_path / "runs/payments-backtest/backtest.json").read_text())
    assert saved["outcomes"] == printed["outcomes"]
    assert "add --overwrite" in run_here(capsys, *command, "--out", printed["out"]).err
