"""Reasons and notes of drift are in the user's own words and units."""

import re

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, load_tables
from ocgnn_scale.decision.activity import stories_of
from ocgnn_scale.decision.edge_phrases import EdgePhrases
from ocgnn_scale.decision.units import Units
from ocgnn_scale.decision.wording import Calendar, counted, figure

COUNT, START, DAY = 600, pd.Timestamp("2026-01-05"), 86_400
COLLECTOR, MULE, EMPLOYEE, RICH = "a1", "a2", "a3", "a4"


def tables(later=0):
    """Each account is paid 50 twice a week for ten weeks. Four of them have more to tell."""
    rng = np.random.default_rng(0)
    rows = [
        (f"a{10 + (account + turn % 3) % (COUNT - 10)}", f"a{account}", 3.5 * turn + rng.uniform(0, 3.5), 50)
        for account in range(COUNT)
        for turn in range(20)
    ]
    rows += [("a20", "a21", 0, 50), ("a20", "a21", 70, 50)]
    rows += [
        (f"a{100 + payer}", COLLECTOR, 63.4 + payer / 100, 220 + 40 * (not payer)) for payer in range(14)
    ]
    rows += [("a200", MULE, 40.5, 9000), (MULE, "a300", 40.6, 8800)]
    rows += [("a400", EMPLOYEE, day, 3300) for day in (5, 35, 65)]
    edges = pd.DataFrame(rows, columns=["payer", "payee", "time", "amount"])
    edges["time"] = (START + pd.to_timedelta(edges.time + later, unit="D")).dt.round("s")
    accounts = pd.DataFrame({"id": [f"a{account}" for account in range(COUNT)]})
    accounts["income"] = np.where(accounts.id == RICH, 910_000, rng.normal(40_000, 3_000, COUNT).round())
    accounts["segment"] = np.where(np.arange(COUNT) % 5 == 0, "business", "retail")
    accounts["opened"] = pd.Timestamp("2020-03-01") + pd.to_timedelta(np.arange(COUNT) % 21, unit="D")
    return edges, accounts


@pytest.fixture(scope="module")
def graph():
    return load_tables(*tables(), directed=True)


@pytest.fixture(scope="module")
def detector(graph):
    return OCGNN(steps=5, directed=True).fit(graph)


def told(graph, node):
    return [story.text for story in stories_of(graph, graph.locate([node]))[0]]


def test_a_burst_is_told_with_its_count_total_and_day_against_the_usual(graph):
    assert told(graph, COLLECTOR) == [
        "Received 14 transactions from 14 partners (all new), 3,120 in all, on 9 March; "
        "usually 2 a week, of about 50"
    ]


def test_money_that_is_passed_on_is_told_with_both_partners(graph):
    assert told(graph, MULE)[0].startswith(
        "Received 9,000 from a200 and passed on 8,800 to a300 within 3 hours on 14 February"
    )


def test_two_other_payments_are_listed_and_not_called_usual_and_a_small_total_has_its_cents():
    edges, accounts = tables()
    days, amounts = [10, 20, *np.linspace(50, 50.01, 7)], [100, 3000, *[2] * 7]
    times = START + pd.to_timedelta(days, unit="D").round("s")
    paid = pd.DataFrame({"payer": "a5", "payee": "a6", "time": times, "amount": amounts})
    graph = load_tables(pd.concat([edges, paid]), accounts, directed=True)
    assert (
        "Sent 7 transactions to a6, 14.00 in all, on 24 February; only 2 others in 70 days, of 100 and 3,000"
    ) in told(graph, "a5")


def test_a_salary_and_an_ordinary_life_are_no_story(graph):
    assert told(graph, EMPLOYEE) == told(graph, RICH) == []


def test_reasons_name_values_in_their_units_and_no_category_that_many_share(graph, detector):
    highest = graph.names(np.argsort(-detector.decision_scores_)[:25]).tolist()
    rich, collector, *others = detector.explain(graph, [RICH, COLLECTOR, *highest])
    assert any(re.search(r"income is 910,000 \(typical: (39|40),\d\d\d\)", one) for one in rich.reasons)
    assert collector.reasons[0] == told(graph, COLLECTOR)[0]
    reasons = " ".join(reason for found in others for reason in found.reasons)
    assert "typical" in reasons and not re.search(r"segment|deviation|σ|\bnan\b|\((in|out)\)", reasons)


def test_every_statistic_of_the_edges_has_words(detector):
    units = Units(detector.model_.signature)
    words = [units.in_words(units.name(column)) for column in range(len(units.labels))]
    assert {"days since its last edge sent", "total amount of edges received"} <= set(words)
    assert [one for one in words if "(" in one or "period" in one] == []


def test_a_moved_column_of_dates_is_told_in_dates(detector, tmp_path):
    detector.save(tmp_path)
    loaded, (edges, accounts) = OCGNN.load(tmp_path), tables(later=10)
    accounts["opened"] += pd.Timedelta(days=365)
    loaded.predict(load_tables(edges, accounts, directed=True, encoding=loaded.encoding_))
    assert loaded.drift_.notes[-1] == (
        "Medians that have moved since training: "
        "opened from 11 March 2020 to 11 March 2021 (2,196 and 1,841 days before the end)."
    )


def test_an_age_counts_from_the_end_of_the_export_whichever_account_is_the_newest(graph, detector):
    edges, accounts = tables()
    accounts.loc[0, "opened"] = START
    later = load_tables(edges, accounts, directed=True, encoding=detector.encoding_)
    column, units = graph.feature_names.index("days since opened"), Units(detector.model_.signature)
    ages = [units.value(column, one.rows(one.locate([RICH]))[0, column]) for one in (graph, later)]
    assert ages == [(edges.time.max() - accounts.opened[4]).days] * 2


@pytest.mark.parametrize(("factor", "is_told"), [(1.01, False), (2, True)])
def test_a_slight_move_of_a_statistic_that_most_nodes_share_is_no_drift(detector, factor, is_told):
    edges, accounts = tables()
    edges["amount"] *= factor
    detector.predict(load_tables(edges, accounts, directed=True, encoding=detector.encoding_))
    notes = " ".join(detector.drift_.notes)
    assert ("mean amount of edges received from 50 to" in notes) == is_told
    assert "its main" not in notes  # the account's own columns fill the sentence


@pytest.mark.parametrize(
    ("label", "clause"),
    [
        ("edges from the source in the last 1d", "the source had sent 4 transfers in the last day (usual)"),
        (
            "edges of this pair in the last 10m",
            "the source had sent the target 4 transfers in the last 10 minutes (usual)",
        ),
        (
            "edges to the target in the last 6h as a multiple of the usual",
            "the target had received transfers in the last 6 hours at 4 times the usual rate",
        ),
        ("sum as a multiple of the usual from the source", "sum is 4 times what the source has usually sent"),
        (
            "login to device of the target in the last 61d",
            "the target had made 4 logins in the last 61 days (usual)",
        ),
        ("the source's edges", None),
    ],
)
def test_the_columns_of_an_edge_become_clauses(label, clause):
    assert EdgePhrases("transfer", has_amounts=True, in_steps=False).clause(label, 4, " (usual)") == clause


def test_numbers_names_and_times_read_as_prose():
    assert [figure(value) for value in (3120.4, 4.254, -0.0, -12)] == ["3,120", "4.25", "0", "−12"]
    assert [counted(1, "transfers"), counted(2, "login")] == ["1 transfer", "2 logins"]
    assert counted(2, "paid_to", "edge") == "2 edges of type paid_to"
    start = START.timestamp()
    dates, steps = Calendar(start, start + 70 * DAY, False), Calendar(0, 50, True)
    assert dates.during(start, start + DAY) == "on 5–6 January"
    assert dates.during(start, start + 30 * DAY) == "from 5 January to 4 February"
    assert Calendar(start, start + 400 * DAY, False).day(start) == "5 January 2026"
    assert (dates.rate(20, 70 * DAY), dates.rate(1, 70 * DAY)) == ("2 a week", "1 in 70 days")
    assert (steps.within(3, 5), steps.rate(10, 50)) == ("within 2 steps in steps 3 to 5", "2 in 10 steps")
