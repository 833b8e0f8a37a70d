import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale.datasets.tables import read_nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.report.results import write_scores

IDS = ["7", "007", "Li, Wei", "=1+1", "#tag", "id"]
NAMED = Graph.from_edges([[0, 1, 2], [1, 2, 3]], ids=IDS, num_nodes=len(IDS))
NUMBERED = Graph.from_edges([[0, 1, 2], [1, 2, 3]], num_nodes=10)


def test_a_plain_list_keeps_its_order_its_repeats_and_every_character(save):
    assert read_nodes(save("n.txt", "007\nLi, Wei\n#tag\n007\n7"), NAMED).tolist() == [1, 2, 4, 1, 0]


@pytest.mark.parametrize(
    "text",
    ["4\n2\n", "4, 2", "# known good\n4\n\n2\n", "Node ID\r\n4\r\n2\r\n", "4,a\n2,b\n", "a;node\nx;4\ny;2"],
)
def test_nodes_of_a_graph_without_ids_are_positions(text, save):
    assert read_nodes(save("n.csv", text), NUMBERED).tolist() == [4, 2]


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_a_file_of_scores_names_its_nodes(name, tmp_path):
    write_scores(tmp_path / name, NAMED, {"score": np.arange(6.0), "flagged": np.zeros(6, bool)})
    assert read_nodes(tmp_path / name, NAMED).tolist() == [5, 4, 3, 2, 1, 0]


def test_the_id_column_of_the_node_table_is_a_header_here_too(load, save):
    graph = load("from,to\na,b\n", "risk,who\n0.1,a\n0.2,b\n", id_column="who")
    assert read_nodes(save("n.csv", "risk,who\n0.2,b\n"), graph).tolist() == [1]


@pytest.mark.parametrize(
    ("text", "graph", "message"),
    [
        ("7\n07\n", NAMED, "'07'"),
        ("07\n7\n", NAMED, "'07'"),
        ("id\n3\n10\n", NUMBERED, "10"),
        ("\n", NAMED, "names no nodes"),
    ],
)
def test_an_id_that_is_not_in_the_graph_is_named(text, graph, message, save):
    with pytest.raises(InputError, match=f"normals.txt: .*{message}"):
        read_nodes(save("normals.txt", text), graph)


def test_parquet_may_hold_numbers_and_must_be_whole(tmp_path):
    path = tmp_path / "n.parquet"
    pd.DataFrame({"since": [2020], "user_id": [7]}).to_parquet(path)
    assert read_nodes(path, NAMED).tolist() == [0]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_nodes(path, NAMED)


def test_a_list_of_positions_needs_no_table_library(save):
    script = """
import sys
from ocgnn_scale.datasets.tables import read_nodes
from ocgnn_scale.graph import Graph
assert read_nodes(sys.argv[1], Graph.from_edges([[0, 1, 2], [1, 2, 3]])).tolist() == [3, 1]
assert not {"duckdb", "pandas", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, save("n.txt", "3\n1\n")], check=True)
