"""A column of labels: 0 and 1, class numbers, or words, in the table of nodes or in a file of its own."""

import re
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import id_column, identity, ids, sides, verdicts
from ocgnn_scale.datasets.tables.measures import stream
from ocgnn_scale.datasets.tables.names import LABEL_NAMES, key
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph, entity_encoding
from ocgnn_scale.system.limits import MAX_CLASSES, MAX_NODE_COLUMNS


def with_labels(
    graph: Graph, source: object, label_column: str | None = None, text_encoding: str | None = None
) -> Graph:
    """`graph` with the labels of a table that has an id and a label in each row, in place of its own."""
    import pyarrow as pa

    if ranked := (graph.encoding or {}).get("ranked"):
        raise InputError(
            f"a table of labels is for nodes, but the entity {ranked!r} is a relation; put the labels in a "
            "column of the edges, or list the edges' ids with --anomalies and --normals"
        )
    roles = entity_encoding(graph.encoding, graph.node_type).get("roles", {})
    with workspace(text_encoding) as space:
        table = space.load(
            source, "labels", MAX_NODE_COLUMNS, [*filter(None, [label_column, roles.get("id")])]
        )
        positions = pa.array(np.arange(graph.num_nodes))
        known = {"id": positions.cast(pa.string()) if graph.ids is None else graph.ids, "node": positions}
        space.db.from_arrow(pa.table(known)).create("ids")
        words = sides.remembered_words(roles)
        bare = "regexp_replace(id, '^[^:]*:', '')" if words else "id"
        space.db.execute(f"CREATE VIEW links AS SELECT DISTINCT {bare} AS id FROM ids")

        label = table.require_flagged(label_column, "correct --label-column") if label_column else None
        others = [column for column in table.columns if column != label] or table.columns
        node_id = id_column.choose(
            table, others, [roles.get(role, "") for role in ("id", "source", "target")]
        )
        label = label or _label_column(table, node_id)
        node_id = ids.respell(identity.own_ids(table, node_id))
        node_id = sides.on_its_side(table, node_id, words) if words else node_id
        notes = [*table.notes, f"{table.label}: {table.rows:,} rows; id {shown(node_id.name)}"]
        notes[-1] += f", label {shown(label.name)}"
        notes += identity.merge_repeats(table, node_id, [label]) + _strangers(table, node_id, graph)
        y, class_names = read_labels(table, label, identity.join(node_id), graph.num_nodes)
    return replace(graph, y=y, class_names=class_names, notes=(*graph.notes, *notes))


def _label_column(table: Table, node_id: Column) -> Column:
    others = [column for column in table.columns if column != node_id and column.named == table.has_header]
    usual = table.find(name for name in LABEL_NAMES if name != key(node_id.name))
    found = (
        [usual] if usual else [column for column in others if verdicts.named_like_a_verdict(table, column)]
    )
    if len(found := found or others) == 1:
        return found[0]
    if not found:
        raise InputError(f"{table.label}: has only ids; give a list of nodes with --normals or --anomalies")
    raise InputError(
        f"{table.label}: cannot tell which of {table.listing()} is the label; name --label-column"
    )


def _strangers(table: Table, node_id: Column, graph: Graph) -> list[str]:
    """Refuse labels that are for other nodes. Returns a note on the few that are."""
    [(count, example)] = table.select(f"count(*), min({node_id.text})", f"ANTI {identity.join(node_id)}")
    if table.rows - count <= identity.BARELY * min(table.rows, graph.num_nodes):
        raise InputError(
            f"{table.label}: {count:,} of the {table.rows:,} ids in its column {shown(node_id.name)}, "
            f"such as {shown(example)}, are not in the graph, which has {shown(graph.names([0])[0])}; "
            "spell them alike"
        )
    return [f"{table.label}: skipped {count:,} id(s) that the graph lacks, such as {shown(example)}"] * (
        count > 0
    )


def read_labels(
    table: Table, column: Column, join: str, count: int
) -> tuple[NDArray[np.int32], tuple[str, ...] | None]:
    """[count] labels, −1 where there is none, and the classes' names if they are not numbers or verdicts."""
    rows = table.select(f"DISTINCT {column.text}", f"WHERE {column.sql} IS NOT NULL LIMIT {MAX_CLASSES + 1}")
    cells = [cell for (cell,) in rows]
    meanings, names = interpret(cells, table.label, column.name)
    table.db.execute(
        "CREATE OR REPLACE TABLE meanings AS "
        "SELECT unnest($1::VARCHAR[]) AS cell, unnest($2::INTEGER[]) AS label",
        [cells, meanings],
    )
    y = np.full(count, -1, np.int32)
    for nodes, labels in stream(table, ["node", "label"], f"{join} JOIN meanings ON {column.text} = cell"):
        y[nodes] = labels
    return y, names


def interpret(given: list[str], origin: str, column: str) -> tuple[list[int], tuple[str, ...] | None]:
    """The label that each of a column's different cells stands for, and the classes' names."""
    cells = sorted(given[: MAX_CLASSES + 1])
    meanings = [verdicts.meaning(cell) for cell in cells]
    fractions = [cell for cell in cells if re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell)]
    if len(cells) > MAX_CLASSES or fractions:
        found = f"holds {shown(fractions[0])}" if fractions else f"has over {MAX_CLASSES:,} different values"
        raise InputError(
            f"{origin}: the label column {shown(column)} {found}; give 0 and 1 or classes, "
            "or leave it out with --ignore-column"
        )

    names = None
    if None in meanings:
        classes = {
            cell.casefold(): cell for cell, meaning in zip(cells, meanings, strict=True) if meaning != -1
        }
        numbers = {name: number for number, name in enumerate(sorted(classes))}
        names = tuple(classes[name] for name in numbers)
        meanings = [numbers.get(cell.casefold(), -1) for cell in cells]
    meaning_of = dict(zip(cells, cast(list[int], meanings), strict=True))
    return [meaning_of[cell] for cell in given], names
