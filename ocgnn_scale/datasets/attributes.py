"""Named attributes of nodes and edges, as NetworkX and PyG keep them, read as tables are.

They become further features after the graph's own `x`. Everywhere, `encoding` is None for a graph to train
on. For a graph to score it is the model's, or {} if the model has none and so takes no attributes.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.csr import checked_nodes
from ocgnn_scale.graph.nodes import as_numpy
from ocgnn_scale.system.limits import MAX_EDGE_COLUMNS

Encoding = dict[str, Any] | None

_OWN = "own features"  # among an encoding's roles: how many features come before the attributes


def has_attributes(encoding: Encoding) -> bool:
    """Whether an encoding is of an object's attributes, and not of a user's tables."""
    return _OWN in (encoding or {}).get("roles", {})


def without_attributes(graph: Graph) -> Graph:
    if graph.encoding is None or not has_attributes(graph.encoding):
        return graph
    own = np.ascontiguousarray(graph.x[:, : int(graph.encoding["roles"][_OWN])])
    return replace(graph, x=own, feature_names=None, encoding=None, row_counts=None, unseen=None)


def with_attributes(
    raw: RawGraph,
    edges: dict[str, Any],
    nodes: dict[str, Any],
    encoding: Encoding,
    ignored: Collection[str] = (),
) -> RawGraph:
    """`raw` with features from two tables whose "source", "target" and "id" are positions."""
    is_for_others = encoding is not None and not has_attributes(encoding)
    if (len(edges) == 2 and len(nodes) == 1) or (
        is_for_others and (not encoding or raw.features is not None)
    ):
        return raw
    # Late, as these bring in DuckDB and Arrow.
    from ocgnn_scale.datasets.tables.assembly import View, assemble, saved_encodings
    from ocgnn_scale.datasets.tables.load import read_tables

    records = read_tables(
        edges if len(edges["source"]) else {"source": [0], "target": [0]},
        nodes,
        given={"source": "source", "target": "target", "id": "id"},
        ignored=list(ignored),
        saved=saved_encodings(encoding),
        needs_features=raw.features is None,
    )
    found = assemble(records, encoding, View(is_fresh=True, keeps_window=False))
    fields: dict[str, Any] = raw.fields | {"notes": (*raw.fields.get("notes", ()), *found.fields["notes"])}
    if "y" in found.fields and "y" not in fields:
        fields |= {name: found.fields[name] for name in ("y", "class_names")}
    if not found.fields["feature_names"]:
        return replace(raw, fields=fields)

    own = np.empty((raw.num_nodes, 0), np.float32) if raw.features is None else raw.features
    own = own if isinstance(own, np.ndarray) else np.concatenate(list(own))
    fields["feature_names"] = (*(f"x[{at}]" for at in range(own.shape[1])), *found.fields["feature_names"])
    fields |= {
        name: found.fields.get(name) for name in ("encoding", "row_counts", "unseen", "new_categories")
    }
    if encoding is None:
        fields["encoding"]["roles"][_OWN] = str(own.shape[1])
    return replace(
        raw, features=np.hstack([own, np.asarray(found.features)], dtype=np.float32), fields=fields
    )


def with_edge_attr(raw: RawGraph, arrays: dict[str, Any], encoding: Encoding) -> RawGraph:
    """`raw` with the statistics of PyG's `edge_attr`, which has a row for each column of `edge_index`."""
    if arrays.get("edge_attr") is None or "edge_index" not in arrays:
        return raw
    ends = as_numpy(arrays["edge_index"], f"{raw.origin}: the edges")
    values = as_numpy(arrays["edge_attr"], f"{raw.origin}: the rows of edge_attr")
    width = values[:1].size
    usable = ends.shape == (2, len(values) if values.ndim else -1) and values.dtype.kind in "biuf"
    if not (usable and 0 < width <= MAX_EDGE_COLUMNS - 2):
        limit = f"it needs a row of up to {MAX_EDGE_COLUMNS - 2} numbers for each edge"
        raw.fields["notes"] += (
            f"{raw.origin}: edge_attr of shape {list(values.shape)} is not used; {limit}",
        )
        return raw
    for end in ends:
        checked_nodes(end, raw.num_nodes, raw.origin, 0)
    columns = np.ascontiguousarray(values.reshape(-1, width).T, np.float64)
    edges = {"source": ends[0].astype(np.int64), "target": ends[1].astype(np.int64)}
    edges |= {f"edge_attr[{at}]": column for at, column in enumerate(columns)}
    return with_attributes(raw, edges, {"id": np.arange(raw.num_nodes)}, encoding)
