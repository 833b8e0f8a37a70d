"""A column's values have a say in its role, and nothing that the user gave is dropped in silence."""

import re

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import load_tables, read_nodes
from ocgnn_scale.errors import InputError
from tests.commands import run_here

RING = pd.DataFrame({"from": range(12), "to": [*range(1, 12), 0]})
RISK = np.linspace(0, 1, 12)


def of_nodes(columns, **options):
    """Twelve nodes, whose columns repeat the given cells."""
    filled = {name: (list(cells) * 12)[:12] for name, cells in columns.items()}
    return load_tables(RING, pd.DataFrame({"id": range(12), **filled}), **options)


def kinds(graph, table="node"):
    return {field["name"]: field["kind"] for field in graph.encoding[f"{table}_fields"]}


def test_verdicts_and_splits_are_no_features_unless_a_flag_says_so():
    names = ["fraud_bool", "confirmed_fraud", "Fraud?", "is_fraud (0/1)", "y_true", "isMule", "train_mask"]
    barred = {name: [0, 1, 0] for name in names}
    barred |= {
        "fraud_type": ["none", "card"],
        "outcome": ["closed: fraud", "open"],
        "part": ["train", "test"],
    }
    kept = {
        "fraud_reports": [0, 3, 7],
        "fraud_score": RISK,
        "target_market": ["EU", "US"],
        "verified": [0, 1],
    }
    barred["status"] = ["fraud"] + ["active"] * 11
    graph = of_nodes(barred | kept)
    assert list(kinds(graph)) == list(kept) and graph.y is None
    assert all(repr(name) in graph.notes[1].partition("not used")[2] for name in barred)

    columns = barred | {"label": [0, 1], "zip": range(12), "email": [f"{n}@example.org" for n in range(12)]}
    forced = of_nodes(columns, feature_columns=list(columns))
    assert list(kinds(forced)) == list(columns) and forced.y is None
    later = of_nodes(columns, encoding=forced.encoding)
    assert (later.x == forced.x).all() and later.y is None


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("Label", [f"Member {n}" for n in range(12)], None),
        ("Label", range(12), None),
        ("class", ["consumer", "wealth", "business"], "feature"),
        ("class", [1, 2, 3], "feature"),
        ("label", ["gold", "silver"], "feature"),
        ("target", [1500, 2000, 900], "feature"),
        ("class", [0, 1, 2], "label"),
        ("class", ["1", "2", "unknown"], "label"),
        ("class", ["licit", "illicit"], "label"),
    ],
)
def test_a_column_with_a_name_of_labels_has_to_hold_labels(name, cells, role):
    graph = of_nodes({name: cells})
    assert (graph.y is not None, name in kinds(graph)) == (role == "label", role == "feature")
    assert of_nodes({name: cells}, label_column=name).y is not None


def test_the_ends_are_not_dates_and_may_share_a_name(load):
    assert load("from,to,buyer,seller\n2024-01-01,2024-02-01,a,b\n").ids.to_pylist() == ["a", "b"]
    text = "Time,From Bank,Account,To Bank,Account\n2024-01-01,1,a,2,b\n"
    for flags in ([None, None], ["column3", "column5"], ["Account", "Account.1"]):
        graph = load(text, source_column=flags[0], target_column=flags[1], directed=True)
        assert (graph.ids.to_pylist(), graph.indptr.tolist()) == (["a", "b"], [0, 0, 1])


def test_times_are_told_by_their_size_and_durations_are_not_times(load):
    def ratings(start):
        return "".join(f"{n},{n + 1},{n % 3 - 1},{start + 1000 * n}.25\n" for n in range(1, 9))

    trained = load(ratings(1_500_000_000))
    assert kinds(trained, "edge") == {"column 3": "number", "column 4": "date"}
    assert (load(ratings(1_502_592_000), encoding=trained.encoding).x == trained.x).all()
    with_commas = ratings(1_500_000_000).replace(",", ";").replace(".", ",")
    grouped = re.sub(r"1500(\d{3})(\d{3}).25", r'"1,500,\1,\2.25"', ratings(1_500_000_000))
    for text, encoding in [(with_commas, None), (grouped, None), (grouped, trained.encoding)]:
        assert (load(text, encoding=encoding).x == trained.x).all()

    days, unix = range(41_000, 49_000, 600), range(1_600_000_000, 1_700_000_000, 5_000_000)
    numbers = {"time_on_site": days, "session_time": [26_000, 50_000], "revenue": unix}
    numbers |= {"transfers to other bank": [3, 5, 700], "amount_per_id": [1, 9]}
    dates = {"opened_at": days, "last_seen": unix}
    assert kinds(of_nodes(numbers | dates)) == dict.fromkeys(numbers, "number") | dict.fromkeys(dates, "date")


def test_named_time_zones_and_short_years_give_the_right_times():
    zoned = [
        "2024-01-01 12:00:00 EST",
        "2024-07-01 18:00 CET",
        "2024-07-01 13:00:00 EDT",
        "2024-02-01 05:00 PM",
    ]
    right = ["2024-01-01 17:00", "2024-07-01 17:00", "2024-07-01 17:00", "2024-02-01 17:00"]
    born = ["1955-01-13", "1968-01-13", "1999-01-13", "2004-01-13"]
    graph = of_nodes({"a": zoned, "b": [f"13/01/{day[2:4]}" for day in born]})
    assert graph.x == pytest.approx(of_nodes({"a": right, "b": born}).x)
    with pytest.raises(InputError, match="'2024-01-01 12:00:00 XYZ' is not a date"):
        of_nodes({"a": [*(zoned * 2), "2024-01-01 12:00:00 XYZ"]})


def test_numbers_with_a_unit_are_numbers_in_that_unit():
    amounts = [5.1, 1200, 1.75]
    written = {
        "a": ["5.10 USD", "1,200.00 USD", "1.75 USD"],
        "b": ["CHF 5.10", "CHF 1200", "CHF 1.75"],
        "c": ["5.1kg", "1200kg", "1.75kg"],
    }
    graph = of_nodes(written | {"plan": ["4G", "5G"]})
    assert graph.x[:, :3] == pytest.approx(of_nodes(dict.fromkeys("abc", amounts)).x)
    assert kinds(graph)["plan"] == "category"
    with pytest.raises(InputError, match=r"row 1, column 'a': '5\.10 EUR' is not in 'usd'"):
        of_nodes(written | {"a": ["5.10 EUR"], "plan": ["4G"]}, encoding=graph.encoding)
    with pytest.raises(InputError, match=r"row 2, column 'a': '7\.20 EUR' is not in 'usd'"):
        of_nodes({"a": ["5.10 USD", "7.20 EUR"]})


def test_a_vector_in_any_spelling_gives_a_feature_for_each_entry():
    rows = [[0.5, -1.0, 0.25], [0.125, 0.75, -0.5]]
    spellings = [list, np.float32, str, lambda row: str(row)[1:-1], lambda row: str(np.array(row))]
    spellings += [lambda row: ";".join(map(str, row)), lambda row: f"tensor({row})"]
    columns = {f"v{at}": [spell(row) for row in rows] for at, spell in enumerate(spellings)}
    graph = of_nodes(columns)
    plain = of_nodes(dict(zip("abc", zip(*rows, strict=True), strict=True)))
    assert graph.feature_names[:3] == ("v0[0]", "v0[1]", "v0[2]")
    assert graph.x == pytest.approx(np.tile(plain.x, len(spellings)))
    assert (of_nodes(dict.fromkeys(columns, rows), encoding=graph.encoding).x == graph.x).all()
    with pytest.raises(InputError, match=r"row 12, column 'v'.*does not have 3 numbers"):
        of_nodes({"v": [rows[0]] * 11 + [[0.5]]})


def test_numbers_with_a_comma_are_no_vectors():
    graph = of_nodes({"a": ["0,5", "1,25e-05"], "b": ["(1,200)", "(3,400.50)"]})
    assert graph.x == pytest.approx(of_nodes({"a": [0.5, 1.25e-5], "b": [-1200, -3400.5]}).x)


def test_lists_of_any_length_give_facts_about_them():
    graph = of_nodes({"paid": [[1.0], [1.0, 5.0], []], "tags": ["['vip', 'new']", "[]", "['new']"]})
    assert list(kinds(graph)) == [
        *("length of paid", "mean of paid", "largest of paid"),
        *("length of tags", "tags has new", "tags has vip"),
    ]
    assert (graph.x[:3, -1] > graph.x[:, -1].min()).tolist() == [True, False, False]


def test_a_table_of_nodes_that_gives_no_features_is_refused():
    emails = {"email": [f"{n}@example.org" for n in range(12)]}
    with pytest.raises(InputError, match=r"gives no features: 'email'.*--feature-column"):
        of_nodes(emails)
    assert of_nodes(emails, ignore_columns=["email"]).num_features == 0


def test_the_summary_of_a_wide_table_is_short_and_names_all_that_is_not_a_plain_number():
    odd = {f"note {letter}": [f"{letter}-{n}x" for n in range(12)] for letter in "abcdefghijkl"}
    odd |= {f"kind {letter}": "xy" for letter in "abcdefghijkl"}
    note = of_nodes(
        {f"f{at}": RISK for at in range(300)} | odd | {f"blank{at}": [None] for at in range(99)}
    ).notes[1]
    assert len(note) < 500 and all(repr(name) in note for name in odd)
    assert "'blank0' to 'blank98'" in note and "numbers in the 300 columns" in note


@pytest.mark.parametrize("header", ["txId,class\n", "who,outcome\n", ""])
def test_labels_come_from_a_file_of_their_own_which_is_no_list_of_normals(header, save):
    path = save("classes.csv", header + "3,1\n4,2\n5,unknown\n6,2\n99,1\n")
    graph = of_nodes({"risk": RISK, "is_fraud": [0]}, labels=path)
    assert (graph.y[2:7].tolist(), graph.feature_names) == ([-1, 1, 2, -1, 2], ("risk",))
    assert "skipped 1 id(s) that the graph lacks, such as '99'" in graph.notes[-1]
    with pytest.raises(InputError, match=r"classes\.csv: .*different labels.*--labels"):
        read_nodes(path, graph)


def test_labels_for_other_nodes_are_refused(save):
    with pytest.raises(
        InputError, match="2 of the 2 ids in its column 'id', such as 'a', are not in the graph"
    ):
        load_tables(RING, labels=save("y.csv", "id,label\na,1\nb,0\n"))


@pytest.mark.parametrize(
    "flags", ["--edges e.csv --features", "--edges e.csv --labels", "--dataset g.npz --labels"]
)
def test_a_message_about_the_labels_names_the_file_that_holds_them(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    RING.to_csv("e.csv", index=False)
    np.savez("g.npz", edge_index=RING.to_numpy())
    (tmp_path / "cases.csv").write_text("id,label\n1,1\n2,\n")
    refused = run_here(capsys, "train", *flags.split(), "cases.csv", "--label-use", "evaluate")
    assert refused.err.startswith("error: cases.csv: there are no normal nodes")


def test_a_model_of_the_first_release_keeps_the_roles_that_it_was_trained_with(load):
    """It took a mask and a time for numbers and an amount for a category, and passed over a time zone."""
    fields = {"train_mask": "number", "seen": "number", "fee": "category", "opened": "date"}
    scale = {"fill": 0.0, "marks_gaps": False, "unit": 0.0, "centre": 0.0, "spread": 1.0}
    encoding = {
        "format": 1,
        "roles": {"source": "user_id", "target": "item_id", "id": "id"},
        "ignored": [],
        "directed": False,
        "node_fields": [
            {"name": name, "kind": kind, "style": "", "categories": ["5 USD"] * (kind == "category")}
            for name, kind in fields.items()
        ],
        "edge_fields": [],
        "encoders": [
            {"name": "train_mask", **scale},
            {"name": "seen", **scale, "centre": 1.5e9},
            {"features": ["fee = 5 USD", "rare"], "shares": [0.5, 0.5], "groups": [0, 1, -1]},
            {"name": "days since opened", **scale},
        ],
    }
    nodes = "id,train_mask,seen,fee,opened\n1,True,1500000001,5 USD,2024-01-01 12:00:00 EST\n"
    nodes += "2,False,1500000007,5 USD.,2024-01-02 12:00:00 UTC\n"
    graph = load("user_id,item_id\n1,2\n2,1\n", nodes, encoding=encoding)
    assert graph.x.tolist() == [[1, 1, 1, 0, 1], [0, 7, 0, 1, 0]]
