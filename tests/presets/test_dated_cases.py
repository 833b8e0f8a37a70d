"""A dated case is learned as it looked on its date."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from ocgnn_scale import OCGNN, Graph, InputError, load_tables
from ocgnn_scale.datasets import as_graph, as_of, dated
from ocgnn_scale.datasets.lists import locate_lists
from ocgnn_scale.datasets.protocol import Protocol, choose_protocol
from ocgnn_scale.datasets.tables.node_list import read_dated
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.graph.edge_graph import for_entity
from tests.commands import run_here

START, DAYS, ACCOUNTS = pd.Timestamp("2026-01-01"), 80, 400
OLD = {f"a{number}": 22 + 3 * (number % 8) for number in range(24)}
"""The confirmed cases, each with the day on which it was closed."""
NEW = [f"a{number}" for number in range(24, 44)]
"""Those that do the same in the last days."""
DATES = {name: START + pd.Timedelta(days=day) for name, day in OLD.items()}


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(Forest, "num_trees", 24)


@pytest.fixture(scope="module")
def payments():
    """For ten days a fraudster pays by voucher, which is otherwise one of four ordinary channels."""
    rng = np.random.default_rng(0)
    count = 30 * ACCOUNTS * DAYS // 60
    table = pd.DataFrame(
        {end: [f"a{n}" for n in rng.integers(ACCOUNTS, size=count)] for end in ("source", "target")}
    )
    day, channel = rng.uniform(0, DAYS, count), rng.choice(["app", "web", "branch", "voucher"], count)
    ends = OLD | dict.fromkeys(NEW, DAYS)
    channel[day > table.source.map(ends) - 10] = "voucher"
    table = table.assign(time=START + pd.to_timedelta(day, "D").round("s"), channel=channel)
    is_closed = (day > table.source.map(OLD)) | (day > table.target.map(OLD))
    return table[~is_closed].sort_values("time", ignore_index=True)


@pytest.fixture(scope="module")
def graph(payments):
    accounts = pd.DataFrame({"id": [f"a{n}" for n in range(ACCOUNTS)], "age": np.arange(ACCOUNTS) * 37 % 50})
    return load_tables(payments, accounts, window="10d")


def roles_of(graph, **lists):
    return choose_protocol(graph, **locate_lists(graph, lists)[0]).roles


def finds_the_new_cases(detector, graph):
    names = graph.names(np.arange(graph.num_nodes))
    is_open = ~np.isin(names, list(OLD))
    return roc_auc_score(np.isin(names, NEW)[is_open], detector.decision_scores_[is_open])


def test_dates_help_where_the_behaviour_has_left_the_window(graph):
    undated, with_dates = (OCGNN(steps=40).fit(graph, anomalies=cases) for cases in (list(OLD), DATES))
    assert finds_the_new_cases(undated, graph) < 0.8
    assert finds_the_new_cases(with_dates, graph) > 0.95
    np.testing.assert_allclose(with_dates.decision_function(graph), with_dates.decision_scores_, rtol=1e-5)


def test_a_case_that_has_left_the_graph_is_learned_too(payments):
    graph = load_tables(payments, window="10d")
    assert (graph.locate(list(OLD), strict=False) < 0).all()
    with pytest.raises(InputError, match=r"24 of its nodes, such as 'a0', .* give each one's date"):
        OCGNN().fit(graph, anomalies=list(DATES))
    detector = OCGNN(steps=40).fit(graph, anomalies=DATES)
    assert "Training uses 24 confirmed cases." in detector.protocol_.describe()
    assert finds_the_new_cases(detector, graph) > 0.95


def test_each_case_has_the_features_and_the_neighbours_of_the_end_of_its_day(graph):
    found = dated.dated_graph(
        graph, roles_of(graph, anomalies=DATES, dismissed={"a99": "2026-02-20", "a98": None})
    )
    days = {"a0": "2026-01-24", "a7": "2026-02-14", "a99": "2026-02-21", "a98": None}
    for name, until in days.items():
        past = as_of(graph, until, "10d", graph.encoding, same_nodes=True)
        (node,) = graph.locate([name])
        np.testing.assert_array_equal(found.graph.x[found.places[node]], past.x[node])
        assert len(past.neighbors(node))
        np.testing.assert_array_equal(
            found.graph.x[found.graph.neighbors(found.places[node])], past.x[past.neighbors(node)]
        )


def test_the_date_alone_does_not_set_cases_apart_from_other_nodes(payments):
    """Cases that are drawn at random have an early, short history. Out of fold, nothing may tell them."""
    graph = load_tables(payments)
    cases = {f"a{number}": "2026-01-12" for number in range(100, 160)}
    normals = [f"a{number}" for number in range(160, ACCOUNTS)]
    lists = locate_lists(graph, {"anomalies": cases, "normals": normals})[0]
    protocol = choose_protocol(graph, **lists)
    test = protocol.roles.known
    protocol = Protocol("", protocol.roles, test, np.isin(test, lists["anomalies"]), out_of_fold=True)
    scores = OCGNN(steps=40).fit(graph, protocol=protocol).test_scores_
    assert 0.35 < roc_auc_score(protocol.truth, scores) < 0.65


def test_many_dates_share_a_bounded_number_of_copies_and_none_is_seen_early(graph, monkeypatch):
    moments = []
    monkeypatch.setattr(dated, "_ROOM", 1)
    monkeypatch.setattr(
        dated, "as_of", lambda *given, **named: moments.append(given[1]) or as_of(*given, **named)
    )
    dates = START.timestamp() + np.linspace(20.1, 29.9, 200) * 86_400
    found = dated.dated_graph(
        graph, roles_of(graph, anomalies={f"a{100 + n}": date for n, date in enumerate(dates)})
    )
    assert len(moments) == 4
    lateness = np.array(moments)[np.searchsorted(moments, dates)] - dates
    assert 0 < lateness.min() < lateness.max() <= 2.5 * 86_400
    assert "or up to 2.4d later" in found.notes[0]


def test_a_graph_of_arrays_is_seen_from_before_its_window_too():
    data = pytest.importorskip("torch_geometric.data")
    pairs = torch.tensor([[0, 1, 2], [1, 2, 3]])
    whole = as_graph(data.Data(torch.eye(4), pairs, edge_time=torch.tensor([1, 5, 9])))
    graph = as_of(whole, None, 2)
    found = dated.dated_graph(graph, roles_of(graph, anomalies={1: 5}))
    assert not len(graph.neighbors(1))
    assert found.graph.x[found.graph.neighbors(found.places[1])].argmax(1).tolist() == [2]


def test_a_checkpoint_resumes_with_the_same_dates_and_no_others(graph, tmp_path):
    options = {"anomalies": DATES, "checkpoint": tmp_path / "checkpoint"}
    OCGNN(steps=3).fit(graph, **options)
    detector = OCGNN(steps=6)
    resumed = detector.fit(graph, **options, callback=lambda _: detector.decision_function(graph, ["a1"]))
    whole = OCGNN(steps=6).fit(graph, anomalies=DATES)
    np.testing.assert_allclose(resumed.decision_scores_, whole.decision_scores_, rtol=1e-5)
    with pytest.raises(InputError, match="other data"):
        OCGNN(steps=9).fit(graph, **options | {"anomalies": DATES | {"a0": "2026-01-20"}})


def test_the_command_reads_dates_and_leaves_out_what_was_not_known_yet(payments, tmp_path, capsys):
    payments.to_csv(tmp_path / "payments.csv", index=False)
    (tmp_path / "cases.csv").write_text("".join(f"{name},{date.date()}\n" for name, date in DATES.items()))
    flags = "--edges", tmp_path / "payments.csv", "--anomalies", tmp_path / "cases.csv", "--window", "10d"
    done = run_here(capsys, "train", *flags, "--until", "2026-02-10", "--steps", 3, "--out", tmp_path / "run")
    assert done.status == 0, done.err
    assert "left out 6 of 24 ids that are dated at or after 2026-02-10, and so were not known yet" in done.err
    assert "Training uses 18 confirmed cases." in done.err
    notes = json.loads((tmp_path / "run" / "metrics.json").read_text())["notes"]
    assert "18 dated nodes are learned as they looked on their dates." in notes


def test_evaluate_tests_every_method_on_hidden_cases_as_they_looked_on_their_dates(
    payments, tmp_path, capsys
):
    payments.to_parquet(tmp_path / "payments.parquet")
    pd.Series(DATES).to_csv(tmp_path / "cases.csv", header=False)
    flags = ["--edges", tmp_path / "payments.parquet", "--anomalies", tmp_path / "cases.csv"]
    flags += ["--window", "10d", "--steps", 3, "--seeds", 1]
    methods = json.loads(run_here(capsys, "evaluate", *flags, "--baselines", "--json").out)["methods"]
    assert min(methods[name]["auroc"]["mean"] for name in ("default", "RF-Graph")) > 0.9
    # As they look now, the closed accounts have no edges, and that alone would give them away.
    assert 0.2 < methods["structure alone"]["auroc"]["mean"] < 0.9


def test_a_verdict_on_an_edge_counts_only_from_its_step(payments, tmp_path):
    rows = payments.assign(step=(payments.time - START).dt.days).drop(columns="time")
    edges = for_entity(load_tables(rows, entity="edges", until=30), "edges")
    (tmp_path / "cases.csv").write_text("5,12\n6,29\n7,30\n")
    roles = roles_of(edges, anomalies=read_dated(tmp_path / "cases.csv", edges))
    assert roles.anomalies.tolist() == [5, 6]
    assert dated.dated_graph(edges, roles) is None


def test_inductive_training_has_no_hidden_node_in_any_copy(graph):
    roles, visible = roles_of(graph, anomalies=DATES), np.arange(ACCOUNTS) < 300
    found = dated.dated_graph(graph, roles, visible=visible)
    assert (found.places >= 0).tolist() == visible.tolist()
    protocol = Protocol("", roles, np.flatnonzero(~visible), np.zeros(100, bool))
    other = replace(graph, x=np.where(visible[:, None], graph.x, 9))
    first, second = (OCGNN(steps=3, inductive=True).fit(one, protocol=protocol) for one in (graph, other))
    np.testing.assert_array_equal(first.decision_scores_, second.decision_function(graph))


def test_the_label_of_a_case_that_was_confirmed_later_is_not_trained_on(payments):
    labels = pd.DataFrame({"id": ["a0", "a7", "a50", "a51"], "label": [1, 1, 0, 0]})
    graph = load_tables(payments, labels=labels, until="2026-02-01")
    lists, _ = locate_lists(graph, {"anomalies": {"a7": DATES["a7"]}})
    assert graph.names(choose_protocol(graph, **lists, label_use="train").roles.anomalies).tolist() == ["a0"]


@pytest.mark.parametrize(
    "text",
    [
        "a1,2026-01-25\na2,\na3,2026-02-01 00:00:00\na1,2026-03-01\n",
        "account;confirmed_on;remark\na1;25.01.2026;x\na2;;y\na3;01.02.2026;z\n",
        "date,id\n20260125,a1\n,a2\n20260201,a3\n",
    ],
)
def test_dates_are_read_as_tables_write_them(graph, tmp_path, text):
    (tmp_path / "cases.csv").write_text(text)
    first, last = (pd.Timestamp(day).timestamp() for day in ("2026-01-25", "2026-02-01"))
    assert read_dated(tmp_path / "cases.csv", graph) == {"a1": first, "a2": None, "a3": last}


def test_a_second_column_of_something_else_is_still_passed_over(graph, tmp_path):
    for text in ("a1,mule\na2,takeover\n", "a1,1\na2,1\n", "id,amount\na1,1769000000\na2,1769000001\n"):
        (tmp_path / "cases.csv").write_text(text)
        assert read_dated(tmp_path / "cases.csv", graph) == ["a1", "a2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a1,2026-02-30\n",
            "cases.csv: the date of 'a1' is '2026-02-30', which is no date; write each as 2026-03-01",
        ),
        ("id,date\na1,2026-02-03\na2,soon\na3,later\n", "the date of 'a2' is 'soon'"),
        ("a1,02/03/2026\na2,04/03/2026\n", "in the date '02/03/2026', the day or the month may be first"),
    ],
)
def test_a_bad_date_is_named_with_its_file_and_its_node(graph, tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dated(tmp_path / "cases.csv", graph)


def test_the_api_names_a_bad_date_and_says_when_dates_are_not_used(graph):
    with pytest.raises(InputError, match="anomalies: the date of 'a1' is 'soon', which is no moment"):
        OCGNN().fit(graph, anomalies={"a1": "soon"})
    with pytest.raises(InputError, match="normals: only confirmed cases and dismissed alerts take dates"):
        OCGNN().fit(graph, normals=DATES)
    lists, notes = locate_lists(Graph.from_edges([[0, 1, 2], [1, 2, 3]]), {"anomalies": {2: "2026-01-01"}})
    assert (list(lists), notes) == (
        ["anomalies"],
        ("anomalies: its dates are not used, since the graph has no times.",),
    )
