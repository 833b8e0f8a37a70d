"""The files that graph libraries, graph databases and SQL clients write."""

import random

import networkx as nx
import pytest

from ocgnn_scale import InputError, load_dataset
from ocgnn_scale.datasets.tables import load_tables, read_nodes


def pairs(graph):
    names = graph.ids.to_pylist()
    return {(names[u], names[v]) for v in range(graph.num_nodes) for u in graph.neighbors(v)}


def network():
    graph = nx.DiGraph()
    graph.add_nodes_from((name, {"age": 20 + 7 * at, "balance": at / 4}) for at, name in enumerate("abcdé"))
    graph.add_edges_from(
        [("a", "b", {"weight": 2, "amount": 1.5}), ("b", "c", {"weight": 3, "amount": 9.25})]
    )
    return graph


@pytest.mark.parametrize(
    "text",
    [
        "% asym unweighted\n% 2 3 3\n1 2 \n2 3 \n",
        "#Nodes: 3\n#Edges: 2\n#FromNodeId ToNodeId\n1 2\n2 3\n",
        "%%MatrixMarket matrix coordinate pattern general\n% a comment\n3 3 2\n1 2\n2 3\n",
        "%MatrixMarket matrix coordinate integer general\n3 3 2\n1 2 1\n2 3 1",
        "1 2 {}\n2 3 {}\n",
        "*Vertices 3\n1 1\n2 2\n3 3\n*Arcs\n1 2\n2 3\n",
        "graph [ directed 1 node [ id 1 ] node [ id 2 ] node [ id 3 ]\n"
        "edge [ source 1 target 2 ] edge [ source 2 target 3 ] ]",
        "source,target\n------,------\n1,2\n2,3\n\n(2 rows affected)\n",
        " source | target\n--------+--------\n      1 |      2\n      2 |      3\n(2 rows)\n",
        ",0,1\n0,1,2\n1,2,3\n",
        ":START_ID,:END_ID,:TYPE\n1,2,KNOWS\n2,3,KNOWS\n",
        "_start,_end,_type\n1,2,KNOWS\n2,3,KNOWS\n",
        "Source,Target,Type,Id,Label\n1,2,Directed,0,\n2,3,Directed,1,\n",
    ],
)
def test_the_lines_of_a_format_are_not_edges(text, load):
    graph = load(text, directed=True)
    assert (pairs(graph), graph.num_nodes, graph.num_features) == ({("1", "2"), ("2", "3")}, 3, 0)


@pytest.mark.parametrize(
    "text",
    [
        "% sym unweighted\n1 2\n",
        "# Undirected graph: roads.txt\n1\t2\n",
        "Source,Target,Type\n1,2,Undirected\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 1\n2 1\n",
    ],
)
def test_edges_that_a_file_calls_undirected_go_both_ways(text, load):
    assert pairs(load(text, directed=True)) == {("1", "2"), ("2", "1")}


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("0,1\n501,502\n502,503\n", ["501", "502", "503"]),
        ("0,1\nann,bo\nbo,cy\n", ["bo", "cy", "ann"]),
        ("0,1,2\n1,2,0.5\n2,3,0.25\n", ["1", "2", "3"]),
        ("0,1\n0,2\n", ["0", "1", "2"]),
    ],
)
def test_the_header_of_a_frame_without_names_is_told_from_a_first_edge(text, ids, load):
    graph = load(text)
    assert graph.ids.to_pylist() == ids
    assert ("pandas' header" in graph.notes[0]) == ("0" in ids)


@pytest.mark.parametrize("suffix", ["graphml", "gml", "gexf"])
def test_a_graph_file_brings_its_nodes_and_their_attributes(suffix, tmp_path):
    getattr(nx, f"write_{suffix}")(network(), path := tmp_path / f"g.{suffix}")
    graph = load_tables(path, directed=True)
    assert (graph.ids.to_pylist(), pairs(graph)) == (list("abcdé"), {("a", "b"), ("b", "c")})
    assert graph.weights.tolist() == [2, 3]
    assert graph.feature_names[:2] == ("age", "balance") and "mean amount (out)" in graph.feature_names
    assert (load_dataset(path, directed=True, encoding=graph.encoding).x == graph.x).all()


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_the_attributes_in_an_edge_list_of_networkx_are_columns(delimiter, tmp_path):
    nx.write_edgelist(network(), path := tmp_path / "g.txt", delimiter=delimiter)
    graph = load_tables(path, directed=True)
    assert (pairs(graph), graph.weights.tolist()) == ({("a", "b"), ("b", "c")}, [2, 3])
    assert "numbers 'amount'" in graph.notes[0]


def test_hashtags_in_an_edge_list_of_networkx_are_no_comments(load):
    assert load("# tags\n#a #b {}\nc #a {}\n").ids.to_pylist() == ["c", "#a", "#b"]


def test_the_headers_of_neo4j_state_the_roles(load):
    nodes = "name,key:ID,:LABEL,age:int,secret:IGNORE,v:float[],is_fraud:boolean\n"
    nodes += "".join(f"n{at},k{at},{'AB'[at % 2]},{at},1,{at};0.5,{at == 0}\n" for at in range(4))
    graph = load(":START_ID,:END_ID,weight:float\nk0,k1,2\nk2,k3,2\n", nodes)
    assert graph.y.tolist() == [1, 0, 0, 0] and graph.weights.tolist() == [2] * 4
    assert graph.feature_names == (":LABEL = A", ":LABEL = B", "age:int", "v:float[][0]", "v:float[][1]")


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("% bip unweighted\n% 2 2 2\n1 1\n2 1\n", {}, ("left", "right")),
        ("%%MatrixMarket matrix coordinate pattern general\n2 1 2\n1 1\n2 1\n", {}, ("left", "right")),
        ("userId,movieId,rating\n1,1,4\n2,1,5\n", {}, ("user", "movie")),
        (":START_ID(Buyer),:END_ID(Shop)\n1,1\n2,1\n", {}, ("Buyer", "Shop")),
        ("1,1\n2,1\n", {"bipartite": True}, ("left", "right")),
    ],
)
def test_two_sides_that_both_count_from_one_are_kept_apart(text, options, words, load):
    graph, (one, other) = load(text, directed=True, **options), words
    assert pairs(graph) == {(f"{one}:1", f"{other}:1"), (f"{one}:2", f"{other}:1")}
    later = load(text.replace("1,1", "3,1").replace("\n1 1", "\n2 1"), encoding=graph.encoding)
    assert f"{other}:1" in later.ids.to_pylist()


def test_tables_about_one_side_name_it_by_their_id_column(load, save):
    edges = "user_id,item_id\n1,1\n2,1\n"
    graph = load(edges, "user_id,risk\n1,0.25\n2,0.75\n", labels=save("y.csv", "item_id,label\n1,1\n"))
    assert graph.ids.to_pylist() == ["item:1", "user:1", "user:2"]
    assert graph.x[1, 0] < graph.x[2, 0] and graph.y.tolist() == [1, -1, -1]
    assert read_nodes(save("n.csv", "user_id\n2\n"), graph).tolist() == [2]
    with pytest.raises(InputError, match="'id' could be either; call it user or item"):
        load(edges, "id,risk\n1,0.25\n2,0.75\n")
    assert load(edges, bipartite=False).num_nodes == load(edges.replace("item", "friend")).num_nodes == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digraph G {\na -> b\n}\n", "is Graphviz's DOT"),
        ("c a road map\np sp 2 1\na 1 2 7\n", "is a DIMACS graph"),
        ("*Vertices 3\n1 a\n2 b\n3 c\n*Arcslist\n1 2 3\n", "lists of neighbours"),
        ("Export\na b {'k': 1, 'v': 2}\nb c {'k': 1, 'v': 3}\n", "'Export' is not a line of a NetworkX"),
        ("a b {}\nb c d {}\n", "not a line of a NetworkX edge list"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n1 2 1\n", "that it declares"),
        ("from,to,amount\na,b,1\n#17,c\n", "line 3: '#17,c' does not have 3 cells"),
        ("from,to,amount\na,b,1\n# 17,c\n", "line 3: '# 17,c' does not have 3 cells"),
        ('from,to,memo\na,b,"two\nlines"\nb,c\n', "line 4: 'b,c' does not have 3 cells"),
        ('from\tto\tmemo\na\tb\t"hi\nb\tc\tok\nc\td\t5"\n', "row 1, column 'memo'.*quote that is not closed"),
        ('from,to,memo\na,b,"hi\nb,c,5"\n', "row 1, column 'memo'.*quote that is not closed"),
    ],
)
def test_what_would_be_misread_is_refused_by_name(text, message, load):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_first_line_of_counts_is_no_edge(load):
    ring = "".join(f"{at} {(at + 1) % 12}\n" for at in range(12))
    assert (load("12 12\n" + ring).num_nodes, load("3 12\n" + ring).num_nodes) == (12, 13)


def test_an_address_of_several_lines_is_one_cell(load):
    assert load('from,to,memo\na,b,"12 High St\n# 4, Leeds, UK"\nb,c,x\n').num_nodes == 3


@pytest.mark.parametrize("kind", ["graphml", "gml", "edgelist", "mtx"])
def test_damaged_exports_give_a_graph_or_one_clear_line(kind, load):
    whole = "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 0.5\n2 3 4\n"
    if kind != "mtx":
        whole = "\n".join(getattr(nx, f"generate_{kind}")(network()))
    rng, refused = random.Random(0), 0
    for _ in range(12):
        at = rng.randrange(len(whole))
        piece = rng.choice(["", "\n", " ", "-", "9" * 12, "[", "{", "'", "<"])
        try:
            load(whole[:at] + piece + whole[at + rng.choice([0, 1, 9]) :])
        except InputError as error:
            assert "\n" not in str(error) and "edges.csv" in str(error)
            refused += 1
    assert refused
