"""Ids, the roles of columns, and labels."""

import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import load_tables
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import limits

CHAIN = "from,to\na,b\nb,c\nc,d\n"


def test_ids_are_text(load):
    long = ["12345678901234567890123", "12345678901234567890124"]
    graph = load(f"src,dst\n007,7\n7.0,NB\n{long[0]},{long[1]}\n")
    assert graph.ids.to_pylist() == ["7", "NB", "007", "7.0", *long]


def test_whole_floats_in_a_frame_are_ids_unless_they_have_lost_digits():
    graph = load_tables(pd.DataFrame({"from": [1.0, 2.0], "to": [2, 10]}))
    assert graph.ids.to_pylist() == ["1", "2", "10"]
    with pytest.raises(InputError, match="rounded float; store ids as text"):
        load_tables(pd.DataFrame({"from": [2.0**60], "to": [2]}))


def test_nodes_that_only_one_table_has_are_kept_and_counted(load):
    graph = load(CHAIN, "id,risk\na,0.1\nb,0.3\nz,0.8\n")
    assert graph.ids.to_pylist() == ["a", "b", "c", "d", "z"]
    assert graph.x[:, 0].tolist() == pytest.approx([0.1, 0.3, 0.3, 0.3, 0.8])
    assert "2 node(s), such as 'c', have edges but no row" in "".join(graph.notes)
    assert "1 node(s), such as 'z', have a row of features but no edges" in "".join(graph.notes)


def test_the_notes_say_what_was_taken_for_what(bank, load):
    notes = "\n".join(load(*bank).notes)
    assert (
        "200 rows; source 'from', target 'to'; numbers 'amount'; dates 'time'; categories 'channel'" in notes
    )
    assert "40 rows; id 'account_id', label 'is_fraud'; numbers 'balance', 'age', 'verified'" in notes
    assert "missing values: 4 in 'age'" in notes


def test_columns_are_named_in_any_case_and_the_model_remembers_them(load):
    edges, nodes = "n,Giver,Taker,Qty\n1,a,b,3\n2,b,c,5\n", "risk,Who,Verdict\n0.1,a,0\n0.2,b,1\n0.4,c,0\n"
    with pytest.raises(InputError, match=r"'n', 'Giver', 'Taker', 'Qty'.*--source-column"):
        load(edges, nodes)
    roles = {"source_column": "giver", "target_column": "TAKER", "weight_column": "qty", "id_column": "who"}
    first = load(edges, nodes, **roles, label_column="verdict", ignore_columns=["N"], directed=True)
    for graph in (first, load(edges, nodes, encoding=first.encoding)):
        assert graph.feature_names == ("risk",)
        assert graph.indptr.tolist() == [0, 0, 1, 2]
        assert graph.weights.tolist() == [3, 5]
        assert graph.y.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("cells", "labels", "names"),
    [
        (["0", "1.0", "", "-1"], [0, 1, -1, -1], None),
        (["FALSE", "true", "false", "n/a"], [0, 1, 0, -1], None),
        (["licit", "illicit", "unknown", "licit"], [0, 1, -1, 0], None),
        (["shop", "bank", "", "shop"], [1, 0, -1, 1], ("bank", "shop")),
    ],
)
def test_labels_are_read_and_are_never_features(cells, labels, names, load):
    rows = [
        [name, cell, "0.5", str(at % 2)] for at, (name, cell) in enumerate(zip("abcd", cells, strict=True))
    ]
    graph = load("from,to,isFraud\na,b,1\nc,d,0\n", [["id", "Label", "risk", "is_anomaly"], *rows])
    assert (graph.y.tolist(), graph.class_names, graph.feature_names) == (labels, names, ("risk",))


def test_an_ignored_column_is_no_label_in_a_later_export_either(load):
    nodes = "id,target,risk\na,1.5,0.1\nb,2.5,0.3\n"
    assert load(CHAIN, nodes, encoding=load(CHAIN, nodes, ignore_columns=["target"]).encoding).y is None


def test_y_beside_x_is_a_coordinate(load):
    graph = load(CHAIN, "id,x,y\na,0.1,0.7\nb,0.2,0.3\n")
    assert (graph.y, graph.feature_names) == (None, ("x", "y"))


def test_a_row_that_is_only_repeated_is_merged(load, contents):
    nodes = "id,risk,kind\na,0.1,x\nb,,y\nc,0.4,x\nd,0.9,y\n"
    assert contents(load(CHAIN, nodes + "b,,y\nb,,y\n")) == contents(load(CHAIN, nodes))


@pytest.mark.parametrize(
    ("edges", "nodes", "options", "message"),
    [
        (CHAIN, "id,age\na,1\nb,2\nb,3\n", {}, "node 'b' is listed twice with different 'age', '2' and '3'"),
        (CHAIN, "id,age\na,1\nb,2\nb,\n", {}, "node 'b' is listed twice.*an empty cell"),
        (CHAIN, "id,age\nA,1\nB,2\n", {}, "no id in its column 'id', such as 'A'.*which has 'a'"),
        (CHAIN, "id,age\na,1\n,2\n", {}, "row 2, column 'id': an empty cell"),
        (CHAIN, "id,age\na,1\nb,2\nTotal,3\n", {}, "'Total' is a row of totals"),
        (CHAIN, "id,label\na,0.5\n", {}, "label column 'label' holds '0.5'"),
        (CHAIN, "id,age\na,1\n", {"label_column": "bad"}, "no column 'bad', only 'id', 'age'"),
        (CHAIN, "id,age\na,1\n", {"ignore_columns": ["agee"]}, "no table has a column 'agee'"),
        (CHAIN, None, {"label_column": "bad"}, "need a table of nodes"),
        (CHAIN, None, {"source_column": "to"}, "the source and the target are one column"),
        (
            "from,to,weight\na,b,1\nb,c,-2\n",
            None,
            {},
            "row 2, column 'weight': '-2' is not a positive weight",
        ),
        ("from,to,src,dst\na,b,c,d\n", None, {}, "cannot tell which"),
        (CHAIN, "id" + ",c" * limits.MAX_NODE_COLUMNS, {}, "4,097 columns, and the limit is 4,096"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_tables_that_do_not_fit_together_are_refused(edges, nodes, options, message, load):
    with pytest.raises(InputError, match=message):
        load(edges, nodes, **options)


def test_a_label_with_too_many_classes_is_refused(load):
    rows = [[f"n{at}", f"class {at}"] for at in range(limits.MAX_CLASSES + 1)]
    with pytest.raises(InputError, match="over 10,000 different values"):
        load("from,to\nn0,n1\n", [["id", "class"], *rows], label_column="class")
