"""How cells become features, in training and in a later export."""

import json

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import encoders, load_tables
from ocgnn_scale.datasets.tables.encoding import in_user_units
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import limits, memory

LINK = pd.DataFrame({"from": [0], "to": [1]})


def of_nodes(encoding=None, **columns):
    frame = pd.DataFrame(columns)
    return load_tables(LINK, frame.assign(id=range(len(frame))), encoding=encoding)


def named(graph):
    return dict(zip(graph.feature_names, graph.x.T, strict=True))


def test_a_heavy_tail_is_compressed_and_other_numbers_keep_their_shape():
    normal = np.random.default_rng(0).normal(size=5000)
    share = np.exp(3 * normal) / np.exp(3 * normal).max()
    x = named(of_nodes(balance=np.exp(3 * normal + 9), height=1e9 + normal, share=share))
    assert np.corrcoef(x["balance"], normal)[0, 1] > 0.99
    assert x["height"] == pytest.approx((normal - normal.mean()) / normal.std(), abs=0.02)
    assert x["share"] == pytest.approx(share)


def test_gaps_get_the_median_and_a_feature_of_their_own():
    x = named(of_nodes(risk=["0.1", "n/a", "0.3", "", "0.8", "#DIV/0!", "inf", "NaN"]))
    assert x["risk"] == pytest.approx([0.1, 0.3, 0.3, 0.3, 0.8, 0.3, 0.3, 0.3])
    assert x["risk is missing"].tolist() == [0, 1, 0, 1, 0, 1, 1, 1]


def test_extreme_numbers_give_finite_features():
    trained = of_nodes(a=[1e308, -1e308, 0, 5e-324], b=[7.0] * 4, c=[0.1, 0.2, 0.3, 0.4])
    later = of_nodes(trained.encoding, a=[1, 2], b=[1e308, 7], c=[-1e308, 0])
    assert np.isfinite((trained.x**2).sum()) and np.isfinite((later.x**2).sum())


def test_categories_and_booleans_ignore_letter_case():
    x = named(
        of_nodes(
            country=["NA", "de", "DE", "DE", "NA", "FR", None], ok=["Yes", "no", "TRUE", "f", "y", "n", "1"]
        )
    )
    assert {name: column.tolist() for name, column in x.items()} == {
        "country = DE": [0, 1, 1, 1, 0, 0, 0],
        "country = NA": [1, 0, 0, 0, 1, 0, 0],
        "country is a rare value": [0, 0, 0, 0, 0, 1, 0],
        "country is missing": [0, 0, 0, 0, 0, 0, 1],
        "ok": [1, 0, 1, 0, 1, 0, 1],
    }


def test_rare_categories_are_grouped_so_that_none_stands_out():
    towns = [f"town {at:03}" for at in range(limits.MAX_NODE_CATEGORIES + 45)]
    graph = of_nodes(city=["Rome"] * 400 + ["Bari"] * 20 + ["Pisa"] * 20 + 2 * towns)
    assert graph.feature_names[:2] == ("city = Rome", "city = Bari or Pisa")
    assert graph.feature_names[2] == "city = town 000 or town 001 or town 002 or 13 more"
    assert graph.feature_names[-1] == "city is a rare value"
    assert (graph.x.sum(axis=1) == 1).all() and graph.x.mean(axis=0).min() >= 0.03


def test_names_serial_numbers_and_empty_columns_are_left_out_and_codes_are_categories():
    count = 400
    graph = of_nodes(
        email=[f"user{at}@example.org" for at in range(count)],
        contract_id=range(count),
        blank=[None] * count,
        zip=[10115, 80331] * (count // 2),
    )
    assert graph.feature_names == ("zip = 10115", "zip = 80331")
    assert "not used 'email', 'contract_id', 'blank'" in "".join(graph.notes)


def test_every_spelling_of_a_time_gives_the_same_age():
    times = pd.to_datetime(["2024-01-31 12:00", "2023-05-02 06:00", "2021-11-20 18:00"])
    seconds = (times - pd.Timestamp(0)).total_seconds()
    spellings = [
        times,
        times.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        ["2024-01-31T17:30:00+05:30", "2023-05-02T06:00:00Z", "2021-11-20 13:00:00-05:00"],
        times.strftime("%d %b %Y %H:%M"),
        times.strftime("%m/%d/%y %I:%M %p"),
        seconds.astype(int),
        (seconds * 1000).astype(int).astype(str),
        seconds / 86_400 + 25_569,
    ]
    x = named(of_nodes(**{f"date {at}": list(cells) for at, cells in enumerate(spellings)}))
    age = np.array(seconds.max() - seconds)
    for at in range(len(spellings)):
        assert x[f"days since date {at}"] == pytest.approx((age - age.mean()) / age.std(), abs=1e-6)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,age\na,31\nb,about 40\nc,52\n", "row 2, column 'age': 'about 40' is not a number"),
        ("id,on\na,2024-01-01\nb,2024-02-30\nc,2024-03-01\n", "'2024-02-30' is not a date"),
        ("id,on\na,01/02/2024\nb,03/04/2024\n", "'01/02/2024' has two readings, day first or month first"),
        ('id,sum\na,"1,234"\nb,12\n', "'1,234' has two readings"),
        ("id;sum\na;1.234\nb;12\n", "'1.234' has two readings"),
    ],
)
def test_a_dirty_or_ambiguous_cell_is_named(nodes, message, load):
    with pytest.raises(InputError, match=message):
        load("from,to\na,b\n", nodes)


def test_another_column_or_the_model_settles_an_ambiguous_spelling(load):
    edges = "from,to\na,b\n"
    assert named(load(edges, "id;sum;rate\na;1.234;0,5\nb;12;0,25\n"))["sum"].tolist() == [1, -1]
    trained = load(edges, "id,on\na,31/01/2024\nb,01/01/2024\n")
    later = load(edges, "id,on\na,01/03/2024\nb,02/01/2024\n", encoding=trained.encoding)
    assert later.x[:, 0] == pytest.approx([-1, (59 - 15) / 15])


def test_edge_columns_become_statistics_of_both_ends(load):
    x = named(load("from,to,rate,kind\na,b,0.2,x\na,b,0.6,y\na,c,0.1,x\nb,c,0.9,y\nc,b,,x\n"))
    assert x["mean rate (out)"][:2] == pytest.approx([0.3, 0.9])
    assert x["largest rate (out)"][:2] == pytest.approx([0.6, 0.9])
    assert x["smallest rate (out)"][:2] == pytest.approx([0.1, 0.9])
    assert x["spread of rate (out)"][:2] == pytest.approx([np.std([0.2, 0.6, 0.1]), 0])
    assert x["mean rate (in)"][1:] == pytest.approx([0.4, 0.5])
    assert x["share of kind = x (in)"][1:] == pytest.approx([2 / 3, 1 / 2])
    for name, expected in {"total rate (in)": [0, 0.8, 1], "number of edges (out)": [3, 1, 1]}.items():
        assert np.corrcoef(x[name], expected)[0, 1] == pytest.approx(1)


def test_the_encoding_survives_json_and_columns_may_move_or_be_added(bank, load, contents):
    trained = load(*bank)
    moved = [
        [[*row[::-1], "Remarks" if at == 0 else f"x{at % 2}"] for at, row in enumerate(rows)] for rows in bank
    ]
    later = load(*moved, encoding=json.loads(json.dumps(trained.encoding, allow_nan=False)))
    assert contents(later) == contents(trained)


def test_a_later_export_of_the_same_behaviour_gives_the_same_features(bank):
    edges, nodes = (pd.DataFrame(rows[1:], columns=rows[0]) for rows in bank)
    trained = load_tables(edges, nodes)
    shift = pd.Timedelta(days=400)
    edges = edges.assign(time=pd.to_datetime(edges.time) + shift)
    nodes = nodes.assign(opened=pd.to_datetime(nodes.opened) + shift).drop(columns="is_fraud")
    assert load_tables(edges, nodes, encoding=trained.encoding).x == pytest.approx(trained.x, abs=1e-5)


def test_unrelated_rows_change_no_feature(bank):
    """They are larger, older, more numerous, and one has a placeholder for its date."""
    edges, nodes = (pd.DataFrame(rows[1:], columns=rows[0]) for rows in bank)
    edges, nodes = edges.assign(time=pd.to_datetime(edges.time)), nodes.drop(columns="is_fraud")
    trained, ends = load_tables(edges, nodes), edges.columns[:2]
    others = pd.concat([edges] * 3, ignore_index=True).assign(
        time=lambda rows: rows.time - pd.Timedelta(days=9)
    )
    others[ends], others.loc[0, "time"] = "another " + others[ends], pd.Timestamp("2200-01-01")
    more_nodes = nodes.assign(**{nodes.columns[0]: "another " + nodes.iloc[:, 0]}, opened="1999-01-01")
    more = load_tables(pd.concat([edges, others]), pd.concat([nodes, more_nodes]), encoding=trained.encoding)
    assert more.x[more.locate(trained.ids.to_pylist())] == pytest.approx(trained.x, abs=1e-5)


@pytest.mark.parametrize("placeholders", [1, 30])
def test_a_placeholder_does_not_flatten_its_column(placeholders):
    values = np.append(np.random.default_rng(0).normal(50, 5, 2000), [200, *[99_999] * placeholders])
    x = of_nodes(logins=values).x[:, 0]
    assert x[:2000].std() == pytest.approx(1, abs=0.05) and x[2000] == pytest.approx(30, rel=0.05)


def test_a_value_far_past_a_heavy_tail_stays_gross():
    balances = np.random.default_rng(0).lognormal(7, 1.5, 2000)
    encoding, later = of_nodes(balance=balances).encoding, balances.max() * np.array([1, 50])
    x = of_nodes(encoding, balance=later).x
    assert x[0, 0] < 4 and x[1, 0] > 30
    assert in_user_units(encoding, x[1]) == pytest.approx(later[1:], rel=1e-5)


def test_features_map_back_to_the_units_of_the_table():
    rng = np.random.default_rng(0)
    columns = {
        "plan": rng.choice(["a", "b"], 501),
        "sum": rng.lognormal(5, 2, 501),
        "age": rng.normal(40, 9, 501),
    }
    graph = of_nodes(**columns)
    medians = in_user_units(graph.encoding, np.median(graph.x, axis=0))
    assert medians[2:] == pytest.approx([np.median(columns["sum"]), np.median(columns["age"])], rel=1e-5)


def test_later_steps_of_time_are_not_larger_features():
    edges = pd.DataFrame({"from": [1, 2, 3, 1], "to": [2, 3, 1, 3], "step": [1, 2, 5, 9]})
    trained = load_tables(edges)
    assert named(trained)["first step (out)"].tolist() == [0, 1 / 8, 4 / 8]
    assert (load_tables(edges.assign(step=edges.step + 9), encoding=trained.encoding).x == trained.x).all()


def test_what_training_never_saw_gets_typical_values_and_is_counted():
    trained = of_nodes(plan=["a", "a", "b", "b", "b"], risk=[0.1, 0.2, 0.3, 0.4, 0.5])
    later = of_nodes(trained.encoding, plan=["B", "new", None], risk=[0.9, None, 0.1])
    assert later.x == pytest.approx(np.array([[1, 0, 0.9], [0.6, 0.4, 0.3], [0.6, 0.4, 0.1]]))
    assert "rare or new categories: 1 in 'plan'" in "".join(later.notes)
    assert later.unseen[:, 0].tolist() == [0, 2, 1] and later.new_categories == {"plan": {"new": 1}}


def test_an_encoding_of_format_1_gives_the_features_that_it_always_gave():
    encoding = json.loads("""{
        "format": 1, "roles": {"source": "from", "target": "to", "id": "id"}, "ignored": [],
        "directed": false,
        "node_fields": [
            {"name": "plan", "kind": "category", "style": "", "categories": ["a", "b"]},
            {"name": "sum", "kind": "number", "style": "decimal comma", "categories": []}],
        "edge_fields": [],
        "encoders": [
            {"features": ["plan = b", "plan = a"], "shares": [0.75, 0.25], "groups": [1, 0, -1, -1]},
            {"name": "sum", "fill": 0.0, "marks_gaps": true, "unit": 2.0, "centre": 1.0, "spread": 0.5}]
    }""")
    x = of_nodes(encoding, plan=["a", "c"], sum=["1,500", None]).x
    assert x == pytest.approx(np.array([[0, 1, 2 * np.log(2) - 2, 0], [0.75, 0.25, -2, 1]]))


def test_an_export_that_the_model_cannot_use_is_refused():
    encoding = of_nodes(risk=[0.1, 0.2]).encoding
    with pytest.raises(InputError, match=r"no column 'risk'.*the model needs it"):
        of_nodes(encoding, other=[1, 2])
    with pytest.raises(InputError, match="'low' is not a number"):
        of_nodes(encoding, risk=["low", "high"])
    with pytest.raises(InputError, match="the model needs a table of nodes"):
        load_tables(LINK, encoding=encoding)
    with pytest.raises(InputError, match=r"has format 3.*upgrade"):
        of_nodes({**encoding, "format": 3}, risk=[1, 2])
    with pytest.raises(InputError, match="damaged"):
        of_nodes({"format": 1}, risk=[1, 2])


def test_too_many_features_are_refused(monkeypatch):
    monkeypatch.setattr(encoders, "MAX_FEATURES", 2)
    with pytest.raises(InputError, match="make 3 features, and the limit is 2"):
        of_nodes(plan=list("abcabc"))


def test_small_batches_give_the_same_graph(bank, load, contents, monkeypatch):
    whole = load(*bank)
    monkeypatch.setattr(memory, "CHUNK_BYTES", 1024)
    assert contents(load(*bank)) == contents(whole)


def test_half_precision_columns_of_a_frame_are_numbers():
    values = np.array([1.5, 20, np.nan, 300], np.float16)
    half, single = (
        load_tables(LINK, pd.DataFrame({"id": range(4), "size": values.astype(kind)}))
        for kind in ("f2", "f4")
    )
    assert half.feature_names == ("size", "size is missing") and np.array_equal(half.x, single.x)
