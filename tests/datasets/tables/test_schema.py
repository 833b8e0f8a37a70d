import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, InputError, load_dataset, load_tables
from ocgnn_scale.datasets.tables.encoding import in_user_units
from ocgnn_scale.system import memory
from tests.commands import read_scores, run_here
from tests.graph.test_relations import matrices

NODES = '[nodes.customer]\nfile = "customers.csv"\n'
PAYS = """[edges.pays]
file = "pays.csv"
id = "reference"
source = { column = "payer", type = "customer" }
target = { column = "payee", type = "customer" }
"""
USES = """[edges.uses]
file = "uses.csv"
source = { column = "customer", type = "customer" }
target = { column = "device", type = "device" }
"""


@pytest.fixture
def bank():
    rng = np.random.default_rng(0)
    return {
        "customers": pd.DataFrame({"id": np.arange(80), "age": rng.integers(18, 90, 80)}),
        "pays": pd.DataFrame(
            {
                "reference": rng.permutation(900),
                "payer": rng.integers(80, size=900),
                "payee": rng.integers(80, size=900),
                "amount": rng.lognormal(3, 1, 900).round(2) * rng.choice([1, 1, -1, np.nan], 900),
                "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(61, size=900), "D"),
            }
        ),
        "uses": pd.DataFrame({"customer": rng.integers(80, size=120), "device": rng.integers(50, size=120)}),
    }


def write(folder, tables, text=NODES + PAYS + USES):
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    (folder / "bank.toml").write_text(text)
    return folder / "bank.toml"


def in_units(graph):
    """The entity's statistics as they were before scaling."""
    rows = [in_user_units(graph.encoding["types"][graph.node_type], row) for row in graph.x]
    return pd.DataFrame(rows, graph.names(np.arange(graph.num_nodes)).astype(int), graph.feature_names)


def test_ids_belong_to_their_type(bank, tmp_path):
    graph = load_dataset(write(tmp_path, bank))
    devices = graph.other_types["device"]
    assert (graph.node_type, graph.num_nodes, devices.num_nodes) == (
        "customer",
        80,
        bank["uses"].device.nunique(),
    )
    expected = pd.crosstab(bank["uses"].device, bank["uses"].customer).reindex(
        columns=range(80), fill_value=0
    )
    np.testing.assert_array_equal(matrices(graph)["customer", "uses", "device"], expected > 0)
    assert devices.ids.to_pylist() == list(map(str, expected.index))
    assert not any("reference" in name for name in graph.feature_names)


def test_the_statistics_of_each_relation_are_those_that_pandas_gives(bank, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "CHUNK_BYTES", 2000)
    found, pays = in_units(load_dataset(write(tmp_path, bank))), bank["pays"]
    uses = bank["uses"].drop_duplicates()
    sharing = uses.assign(users=uses.groupby("device").customer.transform("size")).groupby("customer").users
    expected = {
        "number of partners (uses to device)": sharing.size(),
        "partners' mean degree (uses to device)": sharing.mean(),
        "partners' largest degree (uses to device)": sharing.max(),
    }
    pays = pays.assign(size=pays.amount.abs().fillna(0))
    for own, other, side in [
        ("payer", "payee", "pays to customer"),
        ("payee", "payer", "pays from customer"),
    ]:
        rows = pays.groupby(own)
        periods = (
            pays.sort_values("time").groupby(own).rolling("2D", on="time")["size"]
        )  # a thirtieth of 60 days
        totals = pays.groupby([own, other])["size"].sum().unstack()
        expected |= {
            f"number of partners ({side})": rows[other].nunique(),
            f"total amount ({side})": rows.amount.sum(),
            f"median amount ({side})": rows.amount.median(),
            f"most edges in a period ({side})": periods.count().groupby(own).max(),
            f"most amount in a period ({side})": periods.sum().groupby(own).max(),
            f"main partner ({side}): total amount (pays to customer)": totals.idxmax(axis=1).map(
                pays.groupby("payer").amount.sum()
            ),
        }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][values.index], values, rtol=1e-4, atol=1e-3, err_msg=name)


def test_features_ignore_the_order_of_rows_and_the_rows_of_strangers(bank, tmp_path):
    graph = load_dataset(write(tmp_path, bank))
    strangers = bank["pays"].assign(payer=bank["pays"].payer + 100, payee=200, amount=1e30)
    later = bank | {"pays": pd.concat([bank["pays"], strangers]).sample(frac=1, random_state=0)}
    again = load_dataset(write(tmp_path, later), encoding=graph.encoding)
    np.testing.assert_allclose(again.x[:80], graph.x, atol=1e-6)


def test_a_schema_of_one_type_and_one_relation_gives_the_plain_tables_scores(bank, tmp_path):
    typed = load_dataset(write(tmp_path, bank, NODES + PAYS))
    plain = load_tables(tmp_path / "pays.csv", tmp_path / "customers.csv", ignore_columns=["reference"])
    assert not typed.is_typed and typed.feature_names == plain.feature_names
    np.testing.assert_array_equal(*(OCGNN(steps=3).fit(graph).decision_scores_ for graph in (typed, plain)))


def flattened(bank):
    """The same graph as two tables, with a column for the relation and one for the type."""
    uses = (
        bank["uses"].rename(columns={"customer": "payer"}).assign(payee=lambda rows: rows.pop("device") + 100)
    )
    edges = pd.concat([bank["pays"].drop(columns="reference").assign(kind="pays"), uses.assign(kind="uses")])
    devices = pd.DataFrame({"id": uses.payee.unique(), "what": "device"})
    return edges, pd.concat([bank["customers"].assign(what="customer"), devices])


def test_columns_of_relations_and_types_give_what_the_schema_gives(bank, tmp_path):
    expected = load_dataset(write(tmp_path, bank))
    edges, nodes = flattened(bank)
    graph = load_tables(edges, nodes, relation_column="kind", type_column="what")
    again = load_tables(edges, nodes, encoding=graph.encoding)
    for found in (graph, again):
        np.testing.assert_equal(matrices(found), matrices(expected))
        for name, part in expected.types.items():
            assert found.types[name].feature_names == part.feature_names
            np.testing.assert_allclose(found.types[name].x, part.x, atol=1e-6)
    plain = load_tables(edges, nodes)  # a model of the plain tables goes on reading them as such
    assert not load_tables(edges, nodes, relation_column="kind", encoding=plain.encoding).is_typed


def test_types_and_relations_from_columns_say_what_is_wrong(bank):
    edges, nodes = flattened(bank)
    for links, listed, message in [
        (edges, nodes[:-1], r"data row 1,018, column 'payee': '1\d\d' has no row .* and so no type"),
        (
            edges,
            pd.concat([nodes, nodes[:1].assign(what="device")]),
            "'0' is the id of both a 'customer' and",
        ),
        (
            edges.assign(kind=edges.kind.where(edges.kind == "pays")),
            nodes,
            "row 901, .* where a relation belongs",
        ),
        (
            edges.assign(kind=edges.kind.mask(edges.amount < 0, "rev_pays")),
            nodes,
            "'rev_pays' is named as the rev",
        ),
        (edges.assign(kind=np.arange(len(edges))), nodes, "1,020 relations, and the limit is 64"),
        (edges.assign(weight=np.where(edges.kind == "uses", -1, 1)), nodes, "data row 901, column 'weight'"),
    ]:
        with pytest.raises(InputError, match=message):
            load_tables(links, listed, relation_column="kind", type_column="what")
    with pytest.raises(InputError, match="numbered separately"):
        load_tables(bank["uses"].assign(kind=["a", "b"] * 60), relation_column="kind")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[nodes.customer]", "[nodes.customer", "is not valid TOML"),
        ("[nodes.customer]", "[node.customer]", "node is not a key of a schema; write nodes"),
        ("[nodes.customer]", "[nodes]", r"nodes.file is not a table; write \[nodes.NAME\]"),
        (PAYS + USES, "", "edges is missing; add"),
        ('file = "uses.csv"', "", "edges.uses.file is missing; name the table"),
        ('file = "uses', 'files = "uses', "edges.uses.files is not a key of a schema; write file"),
        ("uses.csv", "usage.csv", "edges.uses.file names 'usage.csv', which does not exist; give a path"),
        ('id = "reference"', "id = 3", "edges.pays.id is '3'; give one name, in quotes"),
        ('"reference"', '"ref"', "edges.pays.id: .*pays.csv: has no column 'ref', only .*; correct the name"),
        ('id = "reference"', 'ignore = ["time", "fee"]', "edges.pays.ignore: .* has no column 'fee'"),
        ('id = "reference"', 'time = "amount"', "edges.pays.time names 'amount', which holds no times"),
        ('id = "reference"', 'weight = "amount"', r"pays.csv, data row \d+, .* is not a positive weight"),
        (
            '"payee", type = "customer"',
            '"payee", type = "customers"',
            "edges.pays.target.type is 'customers', wh",
        ),
        (
            '"payee", type',
            '"payee", kind',
            "edges.pays.target.kind is not a key of a schema; use column, type",
        ),
        (
            '"payee", type',
            '"payer", type',
            "the source and the target are one column; name them with the key sou",
        ),
        ("edges.uses", "edges.rev_uses", "edges.rev_uses begins with rev_.*; rename it"),
    ],
)
def test_a_mistake_in_a_schema_gets_one_line(bank, tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"^\S*bank.toml: .*{message}") as error:
        load_dataset(write(tmp_path, bank, (NODES + PAYS + USES).replace(old, new)))
    assert "\n" not in str(error.value) and "-column" not in str(error.value)


def test_a_schema_takes_parts_an_isolated_type_and_a_time_of_any_name(bank, tmp_path):
    pays = bank.pop("pays")
    pays = pays.assign(tick=(pays.pop("time") - pd.Timestamp("2026-01-01")).dt.days)
    tables = bank | {
        "pays-1": pays[:400],
        "pays-2": pays[400:],
        "desks": pd.DataFrame({"id": [1, 2], "floor": [3, 4]}),
    }
    text = (
        NODES
        + '[nodes.desk]\nfile = "desks.csv"\n'
        + PAYS.replace("pays.csv", "pays-*.csv")
        + 'time = "tick"\n'
    )
    graph = load_dataset(write(tmp_path / "a[1]", tables, text + USES))
    assert graph.other_types["desk"].feature_names == ("floor",) and graph.row_counts[:, 1].sum() == 900
    assert "burst of edges (pays to customer)" in graph.feature_names


def test_the_commands_train_on_a_schema_and_score_a_later_export(bank, tmp_path, capsys):
    schema, run, out = write(tmp_path, bank), tmp_path / "run", tmp_path / "scores.csv"
    store, short = tmp_path / "store", ["--steps", 3, "--entity", "device"]
    assert not run_here(capsys, "prepare", "--dataset", schema, "--out", store).status
    trained = run_here(capsys, "train", "--dataset", store, *short, "--out", run)
    assert not trained.status and "'device' is ranked" in trained.err
    assert not run_here(capsys, "score", run, "--dataset", schema, "--out", out).status
    np.testing.assert_array_equal(read_scores(out), read_scores(run / "scores.csv"))
    assert len(read_scores(out)) == bank["uses"].device.nunique()

    later = write(tmp_path / "later", bank, NODES + PAYS.replace("edges.pays", "edges.lends") + USES)
    scored = run_here(capsys, "score", run, "--dataset", later, "--out", out, "--json")
    assert json.loads(scored.out)["nodes"] == bank["uses"].device.nunique()
    assert "without the relation ('customer', 'lends'" in scored.err and "lacks the relation" in scored.err
    for flags, message in [
        (["--edges", tmp_path / "uses.csv", "--out", out], "trained on a schema"),
        (["--dataset", schema, "--out", tmp_path / "uses.csv"], "is one of the inputs"),
    ]:
        refused = run_here(capsys, "score", run, *flags)
        assert refused.status and message in refused.err


def test_a_later_export_may_lack_a_relation_or_a_type(bank):
    edges, nodes = flattened(bank)
    edges = edges.assign(kind=edges.kind.mask(edges.amount < 0, "refunds"))
    graph = load_tables(edges, nodes, relation_column="kind", type_column="what")
    detector = OCGNN(steps=2).fit(graph)
    later = load_tables(
        edges[edges.kind == "pays"], nodes[nodes.what == "customer"], encoding=detector.encoding_
    )
    assert later.feature_names == graph.feature_names
    assert any("lacks the relation ('customer', 'refunds'" in note for note in later.notes)
    with pytest.warns(UserWarning, match="lacks the relation .'customer', 'uses'"):
        assert np.isfinite(detector.decision_function(later)).sum() == 80


def test_the_committed_encoding_of_a_schema_gives_the_features_that_it_gave():
    folder = Path(__file__).parents[2] / "fixtures" / "schema-v2"
    graph = load_dataset(folder / "bank.toml", encoding=json.loads((folder / "encoding.json").read_text()))
    for name, x in np.load(folder / "features.npz").items():
        np.testing.assert_allclose(graph.types[name].x, x, atol=1e-6)
    assert list(graph.types) == ["customer", "device"]
