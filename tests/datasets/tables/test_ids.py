"""One node has one id, whatever wrote the table, and the id column is the one that the edges refer to."""

import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import load_tables, read_nodes
from ocgnn_scale.errors import InputError

ADDRESS = "0x" + "aB" * 20
LINKS = pd.DataFrame({"from_account": [3, 5, 8], "to_account": [5, 8, 2]})


@pytest.mark.parametrize(
    ("edges", "nodes", "ids"),
    [
        ("from,to\n1,2.0\n2,10.0\n", None, ["1", "2", "10"]),
        ("from,to\n1,2\n", "id,risk\n1.0,0.1\n2.0,0.2\n", ["1", "2"]),
        ("from,to\n1e+05,7\n7,100000\n", None, ["7", "100000"]),
        ("from,to\n1.2345678E7,7\n7,12345678\n", None, ["7", "12345678"]),
        ("1.000000000000000000e+00 2.000000000000000000e+00\n", None, ["1", "2"]),
        (f"from,to\n{ADDRESS},x\nx,{ADDRESS.lower()}\n", None, ["x", ADDRESS.lower()]),
        ("from,to\nJose\u0301,x\nx,José\n", None, ["x", "José"]),
        ("from,to\n1.0,1.5\n1.5,1.0\n", None, ["1.0", "1.5"]),
        ("from,to\nDE,NA\nNA,FR\n", None, ["DE", "FR", "NA"]),
        ("from,to\nann,nan\n", "id,risk\nann,0.1\nnan,0.2\n", ["ann", "nan"]),
    ],
)
def test_an_id_has_one_spelling(edges, nodes, ids, load):
    assert load(edges, nodes).ids.to_pylist() == ids


def test_a_list_of_nodes_may_be_written_as_floats(load, save):
    assert read_nodes(save("n.csv", "id\n2.0\n"), load("from,to\n1,2\n")).tolist() == [1]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        *(
            (f"from,to\n1,2\n3,{mark}\n", None, "row 2, column 'to'.*no value")
            for mark in ("NULL", "\\N", "NA", -1)
        ),
        ("from,to\na,b\n", "id,risk\na,0.1\nnan,0.2\n", "nodes.csv, data row 2.*no value"),
        ("from,to\n17,1.23457E+11\n", None, "'1.23457E\\+11' has lost digits"),
        ("from,to\n17,1.2345678901234568e+17\n", None, "has lost digits"),
        ("from,to\n" + "".join(f"1,411111111111{n}110\n" for n in range(1, 6)), None, "has lost digits"),
        ("from,to\n007,100\n008,100\n", "id,risk\n7,0.1\n8,0.2\n100,0.3\n", "'007' and '7', are spelled"),
        ("from,to\nAnn,bo\nBo,ann\n", None, "'Ann' and 'ann', are spelled differently"),
        (
            "from,to\n" + "".join(f"{n},{n + 1}\n" for n in range(30)),
            "id,risk\n" + "".join(f"{n},0.5\n" for n in range(29, 60)),
            "only 2 of the 31 ids in its column 'id'",
        ),
        ("from,to\n1,2\n2,3\n", "id,user_id,risk\n1,3,0.1\n2,1,0.2\n3,2,0.4\n", "both 'id' and 'user_id'"),
        ("from,to\n1,2\n2,3\n", "id,age\nu1,1\nu2,2\nu3,40\n", "no id in its column 'id'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_ids_that_cannot_be_trusted_are_refused(edges, nodes, message, load):
    with pytest.raises(InputError, match=message):
        load(edges, nodes)


def test_ids_that_one_column_has_in_both_cases_are_different_nodes_with_a_note(load):
    graph = load("from,to\naB,x\nAb,x\n")
    assert graph.num_nodes == 3 and "differ only in letter case" in graph.notes[-1]


RISKS = {"risk": [0.1, 0.2, 0.3, 0.4]}


@pytest.mark.parametrize(
    "nodes",
    [
        pd.DataFrame({"id": [1, 2, 3, 4], "account_id": [2, 3, 5, 8], **RISKS}),
        pd.DataFrame({"id": [8, 5, 3, 2], "account_id": [2, 3, 5, 8], **RISKS}),
        pd.DataFrame({"name": list("wxyz"), "holder": [2, 3, 5, 8], **RISKS}),
        pd.DataFrame(RISKS, pd.Index([2, 3, 5, 8], name="id")),
        pd.DataFrame(RISKS, [2, 3, 5, 8]),
    ],
    ids=["row number", "both meet", "unusual name", "named index", "nameless index"],
)
def test_the_id_column_is_the_one_that_the_edges_refer_to(nodes):
    graph = load_tables(LINKS, nodes)
    assert (graph.ids.to_pylist(), graph.feature_names) == (["2", "3", "5", "8"], ("risk",))
    assert graph.x[:, 0].argsort().tolist() == [0, 1, 2, 3]
    assert (load_tables(LINKS, nodes[::-1], encoding=graph.encoding).x == graph.x).all()


@pytest.mark.parametrize("name", ["id", None])
def test_an_index_that_counts_from_zero_holds_ids_too(name):
    nodes = pd.DataFrame(RISKS).rename_axis(name)
    graph = load_tables(pd.DataFrame({"from": [0, 2], "to": [1, 3]}), nodes, id_column=name)
    assert (graph.num_nodes, graph.feature_names) == (4, ("risk",))


def test_row_numbers_that_meet_the_edges_by_chance_do_not_beat_the_id():
    graph = load_tables(
        pd.DataFrame({"from": [0, 2], "to": [1, 3]}), pd.DataFrame({"id": [3, 2, 1, 9], **RISKS})
    )
    assert graph.ids.to_pylist() == ["0", "1", "2", "3", "9"]
