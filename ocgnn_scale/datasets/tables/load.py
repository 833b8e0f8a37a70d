"""From a table of edges and a table of nodes to a graph."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.datasets.tables import fields, format1, identity, sides, summary
from ocgnn_scale.datasets.tables.edge_statistics import EdgeStatistics
from ocgnn_scale.datasets.tables.encoding import FORMAT, Encoding
from ocgnn_scale.datasets.tables.features import encode, new_categories
from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.labels import read_labels, with_labels
from ocgnn_scale.datasets.tables.measures import Measure, node_measures, stream
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.roles import Roles
from ocgnn_scale.datasets.tables.survey import Survey, require_features, survey
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.workspace import Workspace, workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import from_arrays
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.graph import Graph, build_graph
from ocgnn_scale.system import limits, memory


def load_tables(
    edges: object,
    features: object = None,
    *,
    labels: object = None,
    source_column: str | None = None,
    target_column: str | None = None,
    id_column: str | None = None,
    weight_column: str | None = None,
    label_column: str | None = None,
    ignore_columns: Collection[str] = (),
    feature_columns: Collection[str] = (),
    directed: bool = False,
    bipartite: bool | None = None,
    text_encoding: str | None = None,
    encoding: dict[str, Any] | None = None,
) -> Graph:
    """Read a graph from a table with a row for each edge and, optionally, one with a row for each node.

    Each table is a data frame, a path, or a list of those, which are its parts. A path may name a file, a
    folder, a pattern or an archive; docs/tables.md lists the formats. `labels` is a third table, of ids and
    their labels. Columns that are not named here are found by their names and values, and `Graph.notes` says
    what was taken for what. `bipartite` says whether the sources and the targets are numbered separately.
    To score with a trained model, pass the `encoding` of its training graph: it gives the same features.
    """
    given = {"source": source_column, "target": target_column, "weight": weight_column, "id": id_column}
    given["label"] = label_column if labels is None else None
    raw = read_tables(
        edges,
        features,
        given=given,
        ignored=_as_list(ignore_columns),
        demanded=_as_list(feature_columns),
        label_elsewhere=None if labels is None else label_column,
        directed=directed,
        bipartite=bipartite,
        text_encoding=text_encoding,
        encoding=encoding,
    )
    graph = build_graph(raw, directed=directed or raw.fields["encoding"]["directed"])
    return graph if labels is None else with_labels(graph, labels, label_column, text_encoding)


def read_tables(
    edges: object,
    features: object = None,
    *,
    given: dict[str, str | None] | None = None,
    ignored: Sequence[str] = (),
    demanded: Sequence[str] = (),
    label_elsewhere: str | None = None,
    directed: bool = False,
    bipartite: bool | None = None,
    text_encoding: str | None = None,
    encoding: dict[str, Any] | None = None,
    needs_features: bool = True,
) -> RawGraph:
    """The graph of `load_tables`, before its edges are sorted. `given` names the columns of some roles.

    `label_elsewhere` is the label's name in a file of labels: a copy of it here must not become a feature.
    """
    version = 1 if encoding == format1.FIT_AFRESH else FORMAT
    saved = Encoding.from_json(encoding) if encoding and version == FORMAT else None
    if both := [name for name in demanded if key(name) in map(key, ignored)]:
        raise InputError(
            f"the column {both[0]!r} is named both as a feature and as one to ignore; choose one"
        )
    kept = [field.column or field.name for field in (*saved.node_fields, *saved.edge_fields)] if saved else ()
    roles = Roles(
        dict.fromkeys(("source", "target", "weight", "id", "label")) | (given or {}),
        saved.roles if saved else {},
        set(map(key, [*ignored, *(saved.ignored if saved else ()), *filter(None, [label_elsewhere])])),
        set(map(key, kept if saved else demanded)),
    )
    two_sides = None if bipartite is None else sides.SEPARATE if bipartite else sides.SHARED

    with workspace(text_encoding) as space, progress.bar("Reading tables", None):
        links, nodes, notes = _load_both(space, edges, features, roles, saved)
        roles.check_named(ignored, "to ignore", [links, nodes] if nodes else [links])
        roles.check_named(demanded, "to make a feature of", [links, nodes] if nodes else [links])
        if saved and not two_sides:
            two_sides = saved.roles.get("sides", None if links.bipartite else sides.SHARED)
        saved_fields = (saved.edge_fields, saved.node_fields) if saved else None
        found = survey(links, nodes, roles, two_sides, saved_fields)
        if needs_features and not saved:
            require_features(found)

        new: dict[str, dict[str, int]] = {}
        for columns in filter(None, [found.edges, found.nodes]):
            if saved:
                closed = saved.closed if columns is found.edges else saved.closed_node_columns
                new |= new_categories(columns.table, columns.readings, closed)
            elif version == 1:
                columns.readings = [reading for reading in columns.readings if not reading.is_constant]

        ids = identity.node_names(links)
        measures, label_fields = _read_nodes(found, len(ids))
        notes += found.notes + (summary.irregular_cells(nodes, measures) if nodes else [])
        weight, edge_readings = found.edges.taken["weight"], found.edges.readings
        edge_index, weights, statistics = _read_edges(
            links, found.identity.ends, weight, edge_readings, len(ids)
        )
        if directed or (saved and saved.directed):
            edge_index, weights = _mirror_undirected(links, edge_index, weights, notes)

    node_fields = [reading.field for reading in found.nodes.readings] if found.nodes else []
    fresh = Encoding(found.roles, list(ignored), directed, node_fields, statistics.fields, [], format=version)
    made = encode(saved or fresh, measures, statistics, fit=saved is None) | label_fields
    made |= {"encoding": encoding} if saved else {}
    return from_arrays(
        links.label, edge_index, weights=weights, ids=ids, notes=tuple(notes), new_categories=new, **made
    )


def _as_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _load_both(
    space: Workspace, edges: object, features: object, roles: Roles, saved: Encoding | None
) -> tuple[Table, Table | None, list[str]]:
    """The two tables, and notes. A file such as GraphML brings its own table of nodes."""
    links = space.load(edges, "edges", limits.MAX_EDGE_COLUMNS, roles.header_names)
    notes = []
    if features is not None:
        nodes = space.load(features, "nodes", limits.MAX_NODE_COLUMNS, roles.header_names)
        if any(len(frame) > 1 for frame in space.exported_nodes):
            notes.append(f"{links.label}: its nodes' attributes are not used, since {nodes.label} is given")
        return links, nodes, notes
    if space.exported_nodes:
        nodes = space.load(space.exported_nodes, "nodes", limits.MAX_NODE_COLUMNS)
        return links, replace(nodes, label=f"{links.label} (nodes)", parts=()), notes
    named = roles.given["id"] or roles.given["label"]
    if named or (saved and saved.node_fields):
        needs = "--id-column and --label-column need" if named else "the model needs"
        raise InputError(f"{needs} a table of nodes; give it with --features")
    return links, None, notes


def _read_nodes(found: Survey, count: int) -> tuple[list[Measure], dict[str, Any]]:
    """The values in each node's own row, and the graph's `y` and `class_names`."""
    if found.nodes is None or found.identity.node_id is None:
        return [], {}
    table, join, label = found.nodes.table, identity.join(found.identity.node_id), found.nodes.taken["label"]
    labels = (
        dict(zip(("y", "class_names"), read_labels(table, label, join, count), strict=True)) if label else {}
    )
    return node_measures(table, join, found.nodes.readings, count), labels


def _mirror_undirected(
    links: Table, edge_index: NDArray[Any], weights: NDArray[np.float32] | None, notes: list[str]
) -> tuple[NDArray[Any], NDArray[np.float32] | None]:
    """In a directed graph, an edge of a file that says it has no directions goes both ways."""
    kind = links.find(["type"])  # Gephi's
    marked = kind and not links.select("1", f"WHERE lower({kind.text}) IS DISTINCT FROM 'undirected' LIMIT 1")
    if not (links.undirected or marked):
        return edge_index, weights
    notes.append(f"{links.label}: says that its edges have no direction, so each goes both ways")
    return np.hstack([edge_index, edge_index[::-1]]), None if weights is None else np.tile(weights, 2)


def _read_edges(
    links: Table, ends: Sequence[Column], weight: Column | None, readings: Sequence[Reading], count: int
) -> tuple[NDArray[Any], NDArray[np.float32] | None, EdgeStatistics]:
    """The [2, rows] positions of the ends, the weights and the nodes' statistics, in one pass."""
    expressions = ["source.node", "target.node"]
    if weight:
        value = fields.number_sql(links, weight)
        complaint = "is not a positive weight; correct it, or rename the column to make it a statistic"
        links.refuse(weight, f"NOT coalesce({value} BETWEEN 1e-30 AND 1e30, false)", complaint)
        expressions.append(value)
    [(rows,)] = links.select("count(*)")
    edge_index = memory.allocate((2, rows), np.int32)
    weights = memory.allocate(rows, np.float32) if weight else None
    statistics = EdgeStatistics([reading.field for reading in readings], count)

    done = 0
    joins = f"{identity.join(ends[0], 'source')} {identity.join(ends[1], 'target')}"
    for batch in stream(links, expressions, joins, readings):
        span = slice(done, done := done + len(batch[0]))
        edge_index[:, span] = batch[:2]
        if weights is not None:
            weights[span] = batch[2]
        statistics.add(batch[:2], batch[len(expressions) :])
    return edge_index, weights, statistics
