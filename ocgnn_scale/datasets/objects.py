"""Other libraries' graphs, recognised by their methods so that none of those libraries is imported."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale.datasets.attributes import Encoding, with_attributes, with_edge_attr, without_attributes
from ocgnn_scale.datasets.formats.named import from_named, node_arguments
from ocgnn_scale.datasets.timed_arrays import TIME_FIELDS, with_times
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.arrays import EdgeArrays, from_arrays, from_typed_arrays
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.csr import checked_nodes
from ocgnn_scale.graph.graph import build_graph
from ocgnn_scale.graph.nodes import as_numpy
from ocgnn_scale.system.limits import MAX_EDGE_COLUMNS

_PYG_FIELDS = (
    "edge_index",
    "adj_t",
    "edge_weight",
    "x",
    "y",
    "num_nodes",
    "node_type",
    "edge_type",
    "train_mask",
    "val_mask",
    "test_mask",
    *TIME_FIELDS,
)


def as_graph(
    obj: Any,
    *,
    directed: bool = False,
    encoding: Encoding = None,
    ignore_columns: Collection[str] = (),
    typed: bool = True,
    entity: str | None = None,
) -> Graph:
    """A PyG `Data`, `HeteroData` or `TemporalData`, a sparse matrix or a NetworkX graph as a `Graph`.

    A `Graph` is returned as it is. The object is never changed. NetworkX's attributes, but for those in
    `ignore_columns`, and PyG's `edge_attr` become features as a table's columns do. A model that scores an
    object passes its `encoding`, so that they are the features it was trained on, or {} if it has none.
    Without `typed`, the `node_type` and `edge_type` of a `Data` are not read. An `entity` of "edges" spares
    a `TemporalData` the statistics of its nodes.
    """
    if isinstance(obj, Graph):
        return without_attributes(obj) if encoding == {} else obj
    if hasattr(type(obj), "is_multigraph"):
        return build_graph(_networkx(obj, encoding, ignore_columns), directed=directed)
    if any(kind.__name__ == "TemporalData" for kind in type(obj).__mro__):
        return _temporal_data(obj, directed, encoding, entity)
    if hasattr(type(obj), "to_homogeneous"):
        return build_graph(_hetero_data(obj), directed=directed)
    if hasattr(type(obj), "edge_index"):
        return build_graph(_pyg_data(obj, encoding).with_types(typed), directed=directed)
    for attribute, read in _MATRICES.items():
        if hasattr(type(obj), attribute):
            return build_graph(read(obj), directed=directed)
    raise InputError(
        f"a {type(obj).__name__} is not a graph; give a PyG Data, a SparseTensor, a SciPy sparse matrix, "
        "a NetworkX graph, or a Graph from Graph.from_edges, load_dataset or load_tables"
    )


def _hetero_data(data: Any) -> RawGraph:
    origin = "the HeteroData"
    nodes = {
        name: node_arguments(_pyg_arrays(store), f"{origin}, type {name!r}")
        | {"num_nodes": store.get("num_nodes")}
        for name, store in data.node_items()
    }
    edges = {}
    for key, store in data.edge_items():
        arrays = _pyg_arrays(store, square=False)
        if "edge_index" not in arrays:
            raise InputError(f"{origin}: the relation {key} has no edge_index; give it one of shape [2, E]")
        edges[key] = arrays["edge_index"], arrays.get("edge_weight")
    raw = from_typed_arrays(origin, nodes, edges)
    of_nodes = {name: store.to_dict() for name, store in data.node_items()}
    return with_times(raw, of_nodes, {one.key: data[one.key].to_dict() for one in raw.relations})


def _temporal_data(data: Any, directed: bool, encoding: Encoding, entity: str | None) -> Graph:
    """Read as a table whose ids are the nodes' numbers. Each number up to the largest is a node."""
    # Late, as these bring in DuckDB and Arrow.
    from ocgnn_scale.datasets.tables.assembly import View, graph_of, saved_encodings
    from ocgnn_scale.datasets.tables.load import read_tables

    origin, given = "the TemporalData", data.to_dict()
    if missing := {"src", "dst", "t"} - given.keys():
        raise InputError(f"{origin}: has no {min(missing)}; give it src, dst and t")
    names = {"source": "src", "target": "dst", "time": "t", "msg": "msg", "label": "y"}
    arrays = {name: as_numpy(given[own], f"{origin}: {own}") for name, own in names.items() if own in given}
    count = len(arrays["source"])
    edges: dict[str, Any] = {}
    for name, values in arrays.items():
        width = values[:1].size
        if (
            values.shape[:1] != (count,)
            or not count
            or width > (MAX_EDGE_COLUMNS - 4 if name == "msg" else 1)
        ):
            raise InputError(
                f"{origin}: {names[name]} has shape {list(values.shape)} for {count:,} events; "
                f"give one value for each, or in msg up to {MAX_EDGE_COLUMNS - 4}"
            )
        columns = values.reshape(count, width).T.astype(np.float64 if name == "msg" else values.dtype, "C")
        edges |= {f"msg[{at}]" if name == "msg" else name: column for at, column in enumerate(columns)}
    ends = EdgeArrays(np.stack([edges["source"], edges["target"]]), None, origin)
    nodes = np.arange(ends.implied_nodes(0, 1))
    for name in ("source", "target"):
        edges[name] = checked_nodes(edges[name], len(nodes), origin, 0)
    saved = saved_encodings(encoding)
    records = read_tables(edges, {"id": nodes}, given={"time": "time"}, directed=directed, saved=saved)
    unlisted = {name: replace(rows, parts=()) for name, rows in records.nodes.items()}
    view = View(entity=entity, first_nodes=records.all_ids, is_fresh=True, is_export=True)
    return graph_of(replace(records, nodes=unlisted), encoding, view)


def _pyg_data(data: Any, encoding: Encoding) -> RawGraph:
    arrays = _pyg_arrays(data)
    # What `HeteroData.to_homogeneous` leaves behind.
    arrays["node_type_names"] = getattr(data, "_node_type_names", None)
    arrays["edge_type_names"] = [name for _, name, _ in getattr(data, "_edge_type_names", ())]
    raw = from_named(arrays, "the PyG Data", arrays.get("num_nodes"), data.to_dict().get("edge_attr"))
    return with_edge_attr(raw, data.to_dict(), encoding)


def _pyg_arrays(store: Any, square: bool = True) -> dict[str, Any]:
    arrays = {name: value for name, value in store.to_dict().items() if name in _PYG_FIELDS}
    if "edge_index" not in arrays and "adj_t" in arrays:
        arrays |= _transposed(arrays["adj_t"], square)
    if hasattr(arrays.get("x"), "coo"):
        arrays["x"] = arrays["x"].to_dense()
    return arrays


def _sparse_tensor(adj_t: Any) -> RawGraph:
    arrays = _transposed(adj_t)
    return from_named(arrays, "the SparseTensor", arrays["num_nodes"])


def _transposed(adj_t: Any, square: bool = True) -> dict[str, Any]:
    """The edges of PyG's `adj_t`, a SparseTensor or a sparse torch tensor, whose rows are the targets."""
    if hasattr(adj_t, "coo"):
        target, source, weights = adj_t.coo()
    else:
        entries = adj_t.detach().to_sparse_coo().coalesce()
        (target, source), weights = entries.indices(), entries.values()
    if square and adj_t.size(0) != adj_t.size(1):
        raise InputError(f"the adjacency matrix is {adj_t.size(0):,} by {adj_t.size(1):,}; give a square one")
    edges = np.stack([as_numpy(source, "the edges"), as_numpy(target, "the edges")])
    if weights is not None and (weights.dim() > 1 or (weights == 1).all()):  # edge features are not weights
        weights = None
    return {"edge_index": edges, "edge_weight": weights, "num_nodes": adj_t.size(0)}


def _scipy(matrix: Any) -> RawGraph:
    return from_named({"adjacency": matrix}, "the sparse matrix")


def _networkx(graph: Any, encoding: Encoding, ignored: Collection[str]) -> RawGraph:
    """Nodes become ids. `x`, `y` and `weight` mean what they do in PyG, and other attributes are columns."""
    origin = "the NetworkX graph"
    position = {node: number for number, node in enumerate(graph)}
    links = list(graph.edges(data="weight"))
    if not graph.is_directed():  # one order a pair, so that the weights of parallel edges add up
        links = [(u, v, w) if position[u] < position[v] else (v, u, w) for u, v, w in links]
        links += [(v, u, w) for u, v, w in links]
    edges = np.array([[position[link[end]] for link in links] for end in (0, 1)], np.int64)
    weighted = any(weight is not None for *_, weight in links)
    x, y = ([value for _, value in graph.nodes(data=key)] for key in ("x", "y"))
    taken: tuple[str, ...] = ("x", "y")
    if any(isinstance(value, float) and value % 1 > 0 for value in y):  # coordinates
        x, y, taken = [], [], ()
    if 0 < sum(row is None for row in x) < len(x):
        bare = next(node for node, row in graph.nodes(data="x") if row is None)
        raise InputError(f"{origin}: node {bare!r} has no attribute x; give features to all nodes or to none")
    raw = from_arrays(
        origin,
        edges,
        x if x and x[0] is not None else None,
        y=y if any(label is not None for label in y) else None,
        weights=[1 if weight is None else weight for *_, weight in links] if weighted else None,
        ids=None if all(node == number for node, number in position.items()) else list(map(str, graph)),
        num_nodes=len(position),
    )
    others = any(row.keys() - {*taken} for _, row in graph.nodes(data=True))
    if encoding == {} or not (others or any(row.keys() - {"weight"} for *_, row in graph.edges(data=True))):
        return raw
    from ocgnn_scale.datasets.tables.graph_exports import frames_of

    export = frames_of(graph, position)
    edges_frame = {name: cells for name, cells in export.edges.items() if name != "weight"}
    nodes_frame = {name: cells for name, cells in (export.nodes or {}).items() if name not in taken}
    return with_attributes(raw, edges_frame, nodes_frame, encoding, ignored)


_MATRICES: dict[str, Callable[[Any], RawGraph]] = {"coo": _sparse_tensor, "tocoo": _scipy}
