"""From the tables of each type and relation to a graph. A plain graph is the case of one each."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ocgnn_scale.datasets.tables import features, identity, summary, survey
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.encoding import FORMAT, Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.labels import read_labels
from ocgnn_scale.datasets.tables.measures import Measure, node_measures
from ocgnn_scale.datasets.tables.survey import Columns, Tables
from ocgnn_scale.datasets.tables.table import Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.events import EventColumn, Events
from ocgnn_scale.graph.relation import RelationKey


@dataclass
class _Nodes:
    """What is known of one type before its edges are read."""

    encoding: Encoding
    fields: dict[str, Any]
    cells: list[Measure] = field(default_factory=list)


def assemble(
    tables: Tables,
    saved: SavedEncodings | None,
    sides: str | None,
    directed: bool,
    *,
    version: int = FORMAT,
    needs_features: bool = True,
) -> RawGraph:
    """Read the tables through the `saved` encodings of a model, or through new ones of format `version`."""
    notes = _keep_known(tables, saved) if saved and saved.is_typed else []
    is_typed = saved.is_typed if saved else len(tables.types) + len(tables.relations) > 2
    directed = directed or bool(saved and saved.whole.directed)
    blank = Encoding({}, [], directed, [], [], [], format=version)
    for columns in tables.relations.values():
        survey.find_ends(columns)

    types, joins = {}, dict.fromkeys(tables.relations, "")
    of_nodes: list[str] = []  # notes, which follow those on the edges
    for number, (name, listed) in enumerate(tables.types.items()):
        places = [(key, side) for key in tables.relations for side in (0, 1) if key[2 * side] == name]
        found = survey.find_nodes([tables.relations[key].end(side) for key, side in places], listed, sides)
        encoding = (saved and saved.of_type(name)) or replace(
            blank, roles={"sides": found.sides} if found.sides else {}
        )
        types[name] = _read_nodes(listed, found, encoding, version, of_nodes)
        found.db.execute(f"ALTER TABLE ids RENAME TO ids{number}")
        for (key, side), end in zip(places, found.ends, strict=True):
            joins[key] += " " + identity.join(end.column, identity.SIDES[side], f"ids{number}")

    rows, encodings, edges, events = {}, {}, [], []
    for key, columns in tables.relations.items():
        notes += survey.read_edge_columns(columns, version)
        rows[key] = EdgeRows.read(columns.table, joins[key], columns.taken["weight"], columns.readings)
        encodings[key] = columns.saved or replace(
            blank, roles=columns.roles, ignored=columns.ignored, edge_fields=list(rows[key].fields)
        )
        if columns.saved:
            new = features.new_categories(columns.table, columns.readings, columns.saved.closed)
            for name in key[::2]:
                types[name].fields["new_categories"] |= new
        if columns.clock:
            events.append(_events(key, columns, rows[key]))
        both_ways = directed and key[0] == key[2] and _has_no_directions(columns.table, notes)
        edges.append(RawRelation(key, rows[key].edges(both_ways), columns.table.label))
    if needs_features and not saved and not is_typed:
        [pairs], [only_type] = tables.relations.values(), tables.types.values()
        survey.require_features(pairs, only_type)
    if saved and saved.is_typed:
        encodings = saved.relations
        for key in (key for key in encodings if key not in rows and {*key[::2]} <= types.keys()):
            notes.append(f"The graph lacks the relation {key}, which counts as having no edges.")
            edges.append(RawRelation(key, [], edges[0].origin))
        rows = {key: rows.get(key) or EdgeRows.none(known.edge_fields) for key, known in encodings.items()}

    sizes = {name: len(nodes.fields["ids"]) for name, nodes in types.items()}
    relations = features.describe_relations(rows, encodings, sizes, is_typed, fit=saved is None)
    parts = []
    for name, nodes in types.items():
        touching = [relation for relation in relations if name in relation.key[::2]]
        nodes.encoding, made = features.encode(
            name, sizes[name], nodes.encoding, nodes.cells, touching, not saved
        )
        origin = edges[0].origin + f", type {name!r}" * is_typed
        parts.append(RawGraph(origin, sizes[name], None, made.pop("x"), nodes.fields | made, node_type=name))
    used = saved or SavedEncodings.fitted(
        {name: nodes.encoding for name, nodes in types.items()},
        {relation.key: relation.encoding for relation in relations},
        tables.roles,
    )
    raw = RawGraph.typed(edges[0].origin, parts, edges)
    return replace(
        raw,
        fields=raw.fields | {"encoding": used.json, "notes": (*notes, *of_nodes), "events": tuple(events)},
    )


def _events(key: RelationKey, columns: Columns, rows: EdgeRows) -> Events:
    clock, table = columns.clock, columns.table
    assert clock is not None
    in_steps = clock.field.style == "steps"
    times = rows.values[columns.readings.index(clock)]
    order: Any = slice(None)
    if not (times[1:] >= times[:-1]).all():
        order = times.argsort(kind="stable")[: np.count_nonzero(~np.isnan(times))]
    own: dict[str, Any] = {}
    if not isinstance(order, slice):
        own["row_numbers"] = order
    if label := columns.taken["edge label"]:
        join = f"CROSS JOIN LATERAL (SELECT {table.sql}.rowid AS node)"
        y, own["class_names"] = read_labels(table, label, join, len(rows))
        own["y"] = y[order]
    if column := columns.taken["edge id"]:
        ids = table.db.sql(f"SELECT {column.text} FROM {table.sql}").to_arrow_table()[0].combine_chunks()
        own["ids"] = ids if isinstance(order, slice) else ids.take(order)
    others = [
        EventColumn(one.name, one.kind, values[order], tuple(one.categories))
        for one, values in zip(rows.fields, rows.values, strict=True)
        if one is not clock.field
    ]
    if rows.weights is not None:
        others.append(EventColumn("weight", "number", rows.weights[order].astype(np.float64)))
    times = times[order] / 86_400 if in_steps else times[order]
    return Events(key, rows.ends[0][order], rows.ends[1][order], times, in_steps, tuple(others), **own)


def _keep_known(tables: Tables, saved: SavedEncodings) -> list[str]:
    """Leave out what the model was trained without. Returns notes."""
    new_types = [name for name in tables.types if name not in saved.types]
    new_relations: list[RelationKey] = [key for key in tables.relations if key not in saved.relations]
    if len(new_relations) == len(tables.relations):
        known = ", ".join(f"{name} from {source} to {target}" for source, name, target in saved.relations)
        raise InputError(f"none of the relations is among the model's, which are {known}; name them alike")
    tables.relations = {key: columns for key, columns in tables.relations.items() if key in saved.relations}
    linked = {name for key in tables.relations for name in key[::2]}
    tables.types = {
        name: listed
        for name, listed in tables.types.items()
        if name in saved.types and (listed or name in linked)
    }
    for name, listed in tables.types.items():
        if listed is None and saved.types[name].node_fields:
            raise InputError(f"the model needs a table of the nodes of type {name!r}; give it too")
    new = [*(f"type {name!r}" for name in new_types), *(f"relation {key}" for key in new_relations)]
    return [f"The model was trained without the {what}, which is left out." for what in new]


def _read_nodes(
    listed: Columns | None, found: identity.Identity, encoding: Encoding, version: int, notes: list[str]
) -> _Nodes:
    """The ids, the labels, and the values in each node's own row. The table `ids` must be this type's."""
    ids = identity.node_names(found.db)
    nodes = _Nodes(encoding, {"ids": ids, "new_categories": {}})
    if listed is None or found.node_id is None:
        notes += found.notes
        return nodes
    notes += survey.read_node_columns(listed, found.node_id, version) + found.notes
    table, join = listed.table, identity.join(found.node_id)
    if label := listed.taken["label"]:
        nodes.fields["y"], nodes.fields["class_names"] = read_labels(table, label, join, len(ids))
    nodes.cells = node_measures(table, join, listed.readings, len(ids))
    notes += summary.irregular_cells(table, nodes.cells)
    if listed.saved:
        closed = listed.saved.closed_node_columns
        nodes.fields["new_categories"] = features.new_categories(table, listed.readings, closed)
    else:
        read = [reading.field for reading in listed.readings]
        nodes.encoding = replace(
            encoding, roles=listed.roles | encoding.roles, ignored=listed.ignored, node_fields=read
        )
    return nodes


def _has_no_directions(links: Table, notes: list[str]) -> bool:
    """Whether the file says so. In a directed graph, each of its edges then goes both ways."""
    kind = links.find(["type"])  # Gephi's
    marked = kind and not links.select("1", f"WHERE lower({kind.text}) IS DISTINCT FROM 'undirected' LIMIT 1")
    if links.undirected or marked:
        notes.append(f"{links.label}: says that its edges have no direction, so each goes both ways")
    return bool(links.undirected or marked)
