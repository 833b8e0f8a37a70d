"""From a table of edges and a table of nodes to a graph."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.datasets.tables import encoders, fields, identity, summary
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.labels import read_labels
from ocgnn_scale.datasets.tables.measures import EdgeStatistics, Measure, node_measures, stream
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.roles import Roles
from ocgnn_scale.datasets.tables.table import Column, Table, workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.system import limits, memory


def load_tables(
    edges: object,
    features: object = None,
    *,
    source_column: str | None = None,
    target_column: str | None = None,
    id_column: str | None = None,
    weight_column: str | None = None,
    label_column: str | None = None,
    ignore_columns: Collection[str] = (),
    directed: bool = False,
    encoding: dict[str, Any] | None = None,
) -> Graph:
    """Read a graph from a table with a row for each edge and, optionally, one with a row for each node.

    Each is a data frame, or the path of a CSV, TSV, whitespace-separated, gzipped or Parquet file. Columns
    that are not named here are found by their usual names, and `Graph.notes` says what was taken for what.
    To score with a trained model, pass the `encoding` of its training graph: it gives the same features.
    """
    saved = None if encoding is None else Encoding.from_json(encoding)
    ignored = [ignore_columns] if isinstance(ignore_columns, str) else list(ignore_columns)
    given = {"source": source_column, "target": target_column, "weight": weight_column}
    given |= {"id": id_column, "label": label_column}
    roles = Roles(
        given, saved.roles if saved else {}, set(map(key, [*ignored, *(saved.ignored if saved else ())]))
    )
    directed = directed or bool(saved and saved.directed)
    if features is None and (id_column or label_column or (saved and saved.node_fields)):
        needs = "--id-column and --label-column need" if id_column or label_column else "the model needs"
        raise InputError(f"{needs} a table of nodes; give it with --features")

    with workspace() as space, progress.bar("Reading tables", None):
        named = [*filter(None, given.values()), *roles.remembered.values()]
        nodes = None if features is None else space.load(features, "nodes", limits.MAX_NODE_COLUMNS, named)
        links = space.load(edges, "edges", limits.MAX_EDGE_COLUMNS, named)
        roles.check_ignored(ignored, [links, nodes] if nodes else [links])

        ends, weight = roles.ends(links), roles.weight(links)
        taken: dict[str, Column | None] = {"source": ends[0], "target": ends[1], "weight": weight}
        for end in ends:
            links.check_ids(end)
        edge_readings = (
            fields.recall(links, saved.edge_fields)
            if saved
            else fields.discover(links, roles.others(links, taken.values()), limits.MAX_EDGE_CATEGORIES)
        )
        notes = summary.describe(links, taken, edge_readings)

        measures: list[Measure] = []
        node_readings: list[Reading] = []
        y = class_names = None
        if nodes is None:
            ids = identity.number_nodes(links, ends, None)
        else:
            node_id, label, node_readings, merged = _read_node_table(nodes, roles, saved)
            taken |= {"id": node_id, "label": label}
            ids = identity.number_nodes(links, ends, (nodes, node_id))
            notes += summary.describe(nodes, {"id": node_id, "label": label}, node_readings)
            notes += merged + identity.compare(links, nodes, node_id)
            measures = node_measures(nodes, identity.join(node_id), node_readings, len(ids))
            notes += summary.irregular_cells(nodes, measures)
            if label:
                y, class_names = read_labels(nodes, label, identity.join(node_id), len(ids))
        edge_index, weights, statistics = _read_edges(links, ends, weight, edge_readings, len(ids))

    measures += statistics
    used = saved or Encoding(
        {role: column.name for role, column in taken.items() if column},
        ignored,
        directed,
        [reading.field for reading in node_readings],
        [reading.field for reading in edge_readings],
        [encoders.fit(measure) for measure in measures],
    )
    x = encoders.encode(used.encoders, measures, len(ids))
    del measures, statistics
    graph = Graph.from_edges(
        edge_index, x, y=y, weights=weights, ids=ids, num_nodes=len(ids), directed=directed
    )
    return replace(
        graph,
        feature_names=tuple(name for encoder in used.encoders for name in encoder.features),
        class_names=class_names,
        encoding=used.to_json(),
        notes=(*notes, *graph.notes),
    )


def _read_node_table(
    nodes: Table, roles: Roles, saved: Encoding | None
) -> tuple[Column, Column | None, list[Reading], list[str]]:
    """Its id and label columns, how to read the others, and notes. Afterwards each node has one row."""
    node_id = roles.node_id(nodes)
    label = roles.label(nodes, node_id)
    nodes.check_ids(node_id)
    columns = fields.columns_of(nodes, saved.node_fields) if saved else roles.others(nodes, [node_id, label])
    notes = identity.merge_repeats(nodes, node_id, [*columns, label] if label else columns)
    if saved:
        return node_id, label, fields.recall(nodes, saved.node_fields), notes
    return node_id, label, fields.discover(nodes, columns, limits.MAX_NODE_CATEGORIES), notes


def _read_edges(
    links: Table, ends: Sequence[Column], weight: Column | None, readings: Sequence[Reading], count: int
) -> tuple[NDArray[Any], NDArray[np.float32] | None, list[Measure]]:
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
    statistics = EdgeStatistics(readings, count)

    done = 0
    joins = f"{identity.join(ends[0], 'source')} {identity.join(ends[1], 'target')}"
    for batch in stream(links, expressions, joins, readings):
        span = slice(done, done := done + len(batch[0]))
        edge_index[:, span] = batch[:2]
        if weights is not None:
            weights[span] = batch[2]
        statistics.add(batch[:2], batch[len(expressions) :])
    return edge_index, weights, statistics.measures()
