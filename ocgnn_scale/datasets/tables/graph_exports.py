"""Files in a graph's own format, read by NetworkX or SciPy into a table of edges and one of nodes."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.tables.typed import frame_of_records
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import check_unseen

_REMEDY = "export it again, or give its edges as a table"
_ATTRIBUTES = re.compile(r"^(?!# )[^\s,;|]+(?P<gap>[ \t,;|])[^\s,;|]+(?P=gap)\{(\}$|['\"])", re.MULTILINE)
_SPACED_ATTRIBUTES = re.compile(r"""^[^"\n]*\w \w+ \{'[^'\n]+': """, re.MULTILINE)
_COMMENTS = r"\A(?:(?:[#%]|Creator|Version).*\n|\n)*+\s*"


@dataclass(frozen=True)
class Export:
    edges: dict[str, Any]
    nodes: dict[str, Any] | None = None
    bipartite: bool = False


def frames_of(graph: Any, ids: dict[Any, Any], leave: tuple[str, ...] = ()) -> Export:
    """The attributes of a NetworkX graph, but for those to `leave`, with each node under its entry in `ids`.

    An undirected edge is listed in both directions, so that it does not matter which end came first.
    """
    links = list(graph.edges(data=True))
    if not graph.is_directed():
        links += [(target, source, attributes) for source, target, attributes in links if source != target]
    ends = {"source": [ids[link[0]] for link in links], "target": [ids[link[1]] for link in links]}
    edges = frame_of_records([attributes for _, _, attributes in links])
    if "weight" in edges and edges["weight"].null_count:  # NetworkX's rule for an edge that has none
        edges |= frame_of_records([{"weight": attributes.get("weight", 1)} for _, _, attributes in links])
    nodes = frame_of_records([attributes for _, attributes in graph.nodes(data=True)])

    def joined(roles: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
        kept = {name: cells for name, cells in attributes.items() if name not in leave}
        return roles | {f"{name} attribute" if name in roles else name: cells for name, cells in kept.items()}

    return Export(joined(ends, edges), joined({"id": [ids[node] for node in graph]}, nodes))


def reader_for(head: str, label: str) -> Callable[[Iterator[str], str], Export] | None:
    """What reads the text that starts with `head`, or None if that is a plain table."""
    start = head[:4096]
    for signature, read in _SIGNATURES.items():
        if re.search(signature, start):
            return read
    for name, signature in _UNREADABLE.items():
        if re.search(signature, start):
            raise InputError(f"{label}: is {name}, which cannot be read; export its edges as CSV or GraphML")
    first = re.search(r"^(?!# |#$)\S.*", start, re.MULTILINE)
    mostly = 2 * len(_SPACED_ATTRIBUTES.findall(start)) > start.count("\n")  # under a title, say
    return _networkx_edge_list if mostly or (first and _ATTRIBUTES.match(first[0])) else None


def _whole_graph(parse: Callable[[Any, str], Any]) -> Callable[[Iterator[str], str], Export]:
    def read(pieces: Iterator[str], label: str) -> Export:
        import networkx

        text = "".join(pieces)
        with reading(label, _REMEDY):
            graph = parse(networkx, text)
            for node in graph.nodes.values():
                _fill_defaults(node, graph.graph.get("node_default", {}))
            for *_, edge in graph.edges(data=True):
                _fill_defaults(edge, graph.graph.get("edge_default", {}))
                edge.pop("networkx_key", None)
            return frames_of(graph, {node: str(node) for node in graph}, leave=_DRAWING)

    return read


def _fill_defaults(attributes: dict[str, Any], defaults: dict[str, Any]) -> None:
    attributes.update(defaults | attributes)


def _gml(networkx: Any, text: str) -> Any:
    """NetworkX writes a node's own id as its `label`. Other programs give none, or the same one twice."""
    graph = networkx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    labels = dict(graph.nodes(data="label"))
    if None in labels.values() or len(set(map(str, labels.values()))) < len(labels):
        return graph
    for attributes in graph.nodes.values():
        del attributes["label"]
    return networkx.relabel_nodes(graph, labels)


def _pajek(networkx: Any, text: str) -> Any:
    if re.search(r"(?im)^\*(arcs|edges)list", text):
        raise ValueError("NetworkX would take its lists of neighbours for single edges")
    graph = networkx.parse_pajek(text)
    for attributes in graph.nodes.values():
        for name in ("id", "x", "y", "shape"):  # its own number for the node, and how it is drawn
            attributes.pop(name, None)
    return graph


def _networkx_edge_list(pieces: Iterator[str], label: str) -> Export:
    """Lines such as `a b {'weight': 2}`. NetworkX reads the attributes as literals, and runs no code."""
    import networkx

    lines = [line for line in "".join(pieces).split("\n") if line.strip("# ") and not line.startswith("# ")]
    for line in lines:
        if not _ATTRIBUTES.match(line):  # NetworkX would skip some of these
            raise InputError(
                f"{label}: {line[:60]!r} is not a line of a NetworkX edge list; {_REMEDY}, "
                "since an id there cannot hold a space"
            )
    gap = re.split(r"[^ \t,;|]+", lines[0])[1]
    # NumPy 2 prints its numbers as np.float64(0.5).
    lines = [re.sub(r"np\.\w+\(([^()]*)\)", r"\1", line) if "np." in line else line for line in lines]
    with reading(label, _REMEDY):
        graph = networkx.parse_edgelist(lines, None, gap, networkx.MultiDiGraph)
        return Export(frames_of(graph, {node: node for node in graph}).edges)


def _matrix_market(pieces: Iterator[str], label: str) -> Export:
    """Entry (i, j) is an edge from i to j, numbered from 1 as in the file. A rectangle has two sides."""
    from scipy import io as scipy_io
    from scipy import sparse

    # The Network Repository writes one % where the format has two.
    data = b"%%" + "".join(pieces).lstrip("%").encode() + b"\n"
    with reading(label, _REMEDY):
        rows, columns, entries, _, field, _ = scipy_io.mminfo(io.BytesIO(data))
        if entries > len(data) or field == "complex" or b"\0" in data:
            raise ValueError(f"it does not hold the {entries:,} real numbers that it declares")
        check_unseen(max(rows, columns), entries, label)
        matrix = sparse.coo_array(scipy_io.mmread(io.BytesIO(data), spmatrix=False))
    matrix.eliminate_zeros()
    edges = {"source": matrix.row + 1, "target": matrix.col + 1}
    if (matrix.data != 1).any():
        edges["weight" if (matrix.data > 0).all() else "value"] = matrix.data
    return Export(edges, {"id": np.arange(1, rows + 1)} if rows == columns else None, rows != columns)


_DRAWING = ("graphics", "viz")
_SIGNATURES = {
    r"\A%+MatrixMarket": _matrix_market,
    r"(?s)\A\s*(<[?!].*)?<graphml\b": _whole_graph(lambda networkx, text: networkx.parse_graphml(text)),
    r"(?s)\A\s*(<[?!].*)?<gexf\b": _whole_graph(lambda networkx, text: networkx.read_gexf(io.StringIO(text))),
    _COMMENTS + r"graph\s*\[": _whole_graph(_gml),
    _COMMENTS + r"(?i:\*vertices|\*network)\b": _whole_graph(_pajek),
}
_UNREADABLE = {
    "XML or HTML": r"\A\s*<(\?xml|!DOCTYPE|html)",
    "Graphviz's DOT": _COMMENTS + r"(strict )?(di)?graph\b[^\n,;]*\{",
    "a DIMACS graph": r"\A(c\b.*\n)*+p \w+ \d+ \d+",
    "Gephi's GDF": r"\Anodedef>",
    "a NetworkX adjacency list": r"\A#.*\n# GMT .*\n# ",
}
