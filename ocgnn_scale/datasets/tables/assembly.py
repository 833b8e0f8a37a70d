"""From `Records` to the graph as of some moment: its nodes, its edges, their features and its events."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import clocks, features, format1, summary, windows
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.encoding import Encoding, Period, SavedEncodings
from ocgnn_scale.datasets.tables.identity import SIDES
from ocgnn_scale.datasets.tables.measures import GAP, Measure
from ocgnn_scale.datasets.tables.selection import Places, Selection
from ocgnn_scale.datasets.tables.timeline import events_of
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.events import LazyEvents
from ocgnn_scale.graph.graph import Graph, build_graph
from ocgnn_scale.graph.records import Records, Rows, cells_of
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import DAY, Duration, Moment, format_moment, parse_duration, parse_moment
from ocgnn_scale.system import limits, memory

_OWN_VALUES = 1_000


@dataclass(frozen=True)
class View:
    """What is asked of the records."""

    until: Moment | None = None
    window: Duration | None = None
    entity: str | None = None
    """If it names a relation, edges are ranked: nodes get only their own columns, and no window cuts."""
    first_nodes: Mapping[str, pa.Array] | None = None
    """Ids that keep these positions, whether or not they exist yet."""
    is_fresh: bool = False
    """Whether the records' categories were found on just the rows before `until`."""
    is_export: bool = False
    """With `first_nodes`, no history is refused as too short, unless this says that it is a new export."""
    keeps_window: bool = True
    """Whether a new encoding remembers how much time it saw."""


class _Nodes(NamedTuple):
    ids: pa.Array
    places: Places
    listed: Selection | None
    end: float
    """The rows of its table hold if they begin before this."""


def saved_encodings(encoding: dict[str, Any] | None) -> SavedEncodings | None:
    return SavedEncodings.from_json(encoding) if encoding and encoding != format1.FIT_AFRESH else None


def assemble(records: Records, encoding_json: dict[str, Any] | None, view: View) -> RawGraph:
    """The graph through the encoding of a model, or through a new one."""
    saved = saved_encodings(encoding_json)
    notes, origin = list(records.notes), next(iter(records.edges.values())).origin
    if saved:
        records = _known(records, saved, notes)
    ranked = saved.whole.ranked if saved else _ranked_relation(records, view.entity)
    end, unit, in_steps = _end(records, view.until)
    chosen = {key: Selection.of_edges(rows, end=end) for key, rows in records.edges.items()}
    known = {key: encoding for key in chosen if (encoding := saved and saved.of_relation(key))}
    periods = {key: encoding.period for key, encoding in known.items() if encoding.period}
    window = windows.Windows()
    if not ranked and view.keeps_window:
        window = windows.choose(
            chosen, periods, end, view.window, refuse_short=view.is_export or view.first_nodes is None
        )
    chosen |= {
        key: Selection.of_edges(records.edges[key], start, end) for key, start in window.starts.items()
    }
    if not any(map(len, chosen.values())) and view.first_nodes is None:
        until = format_moment(end / unit, in_steps)
        raise InputError(f"{origin}: has no rows in the window before {until}; correct --until")
    is_cut = end < np.inf or bool(window.starts)
    refit = not saved and (not view.is_fresh or bool(window.starts))
    chosen = {key: rows for key, rows in chosen.items() if len(rows) or saved}
    nodes = {name: _nodes(records, name, chosen, end, in_steps, is_cut, view) for name in records.ids}
    nodes = {name: found for name, found in nodes.items() if len(found.ids)}
    chosen = {key: rows for key, rows in chosen.items() if {*key[::2]} <= nodes.keys()}
    is_typed = saved.is_typed if saved else len(nodes) + len(chosen) > 2

    rows, encodings, edges, events = {}, {}, [], []
    for key, selection in chosen.items():
        period = Period(window.lengths[key], len(selection), window.given) if key in window.lengths else None
        encodings[key] = known.get(key) or _edge_encoding(selection, refit, ranked, period)
        places = [nodes[name].places for name in key[::2]]
        read = replace(encodings[key], edge_fields=[]) if ranked else encodings[key]
        rows[key] = selection.edge_rows(read, places)
        edges.append(RawRelation(key, rows[key].edges(selection.rows.both_ways), selection.rows.origin))
        if selection.clock:
            span = (window.starts.get(key, -np.inf), end)
            events.append(partial(events_of, key, selection.rows, span, encodings[key], places))
            notes += _undated(selection, key[1] == ranked)
    if saved and saved.is_typed:
        encodings = saved.relations
        for key in (key for key in encodings if key not in rows and {*key[::2]} <= nodes.keys()):
            notes.append(f"The graph lacks the relation {key}, which counts as having no edges.")
            edges.append(RawRelation(key, [], origin))
        rows = {
            key: rows[key] if key in rows else EdgeRows.none(one.edge_fields)
            for key, one in encodings.items()
        }

    sizes = {name: len(found.ids) for name, found in nodes.items()}
    relations = [] if ranked else features.describe_relations(rows, encodings, sizes, is_typed, fit=not saved)
    parts, of_types = [], {}
    for name, found in nodes.items():
        encoding = (saved and saved.of_type(name)) or _node_encoding(records.nodes[name], found, refit)
        cells = _cells(found, encoding, records.nodes[name])
        fields = {"ids": found.ids, "new_categories": {}} | _labels(records, name, found)
        if found.listed is not None:
            notes += summary.irregular_cells(found.listed.rows.origin, cells)
        for table in (found.listed, *(chosen[key] for key in chosen if name in key[::2])):
            fields["new_categories"] |= table.new_categories if saved and table is not None else {}
        touching = [relation for relation in relations if name in relation.key[::2]]
        of_types[name], made = features.encode(name, sizes[name], encoding, cells, touching, not saved)
        place = origin + f", type {name!r}" * is_typed
        parts.append(RawGraph(place, sizes[name], None, made.pop("x"), fields | made, node_type=name))
    encodings = encodings | {relation.key: relation.encoding for relation in relations}
    used = saved or SavedEncodings.fitted(of_types, encodings, records.roles)

    raw = RawGraph.typed(origin, parts, edges)
    whole: dict[str, Any] = {"encoding": used.json, "notes": (*notes, *window.notes)}
    if records.is_timed:
        whole |= {
            "records": replace(
                records, built_labels={part.node_type: part.fields.get("y") for part in parts}
            ),
            "in_steps": in_steps,
            "events": LazyEvents(events),
            "until": None if view.until is None else parse_moment(view.until, in_steps),
            "window": window.given / unit or None,
        }
        if ranked and view.window is not None:  # it cuts nothing, and counts back from each edge
            whole["window"] = parse_duration(view.window, in_steps)
    return replace(raw, fields=raw.fields | whole)


def graph_of(
    records: Records, encoding: dict[str, Any] | None, view: View, dtype: str | None = None
) -> Graph:
    """`assemble`, with the edges sorted. `encoding` is a model's, or None to fit one."""
    raw = assemble(records, encoding, view)
    return build_graph(raw, directed=records.directed, dtype=dtype).with_entity(view.entity)


def _known(records: Records, saved: SavedEncodings, notes: list[str]) -> Records:
    """Without what the model was trained without."""
    if not saved.is_typed:
        if len(records.ids) + len(records.edges) > 2:
            raise InputError(
                "the graph has several types or relations, but the model is for one; train on it"
            )
        return records
    notes += saved.unknown(records.ids, records.edges)
    edges = {key: rows for key, rows in records.edges.items() if key in saved.relations}
    return replace(records, edges=edges, ids={n: ids for n, ids in records.ids.items() if n in saved.types})


def _ranked_relation(records: Records, entity: str | None) -> str:
    names = [name for _, name, _ in records.edges]
    if entity is None or entity in records.ids:
        return ""
    is_plain = len(records.ids) == len(names) == 1
    return entity if entity in names else names[0] if is_plain and entity == "edges" else ""


def _end(records: Records, until: Moment | None) -> tuple[float, float, bool]:
    """`until` in the records' unit, the length of the user's unit in that, and whether it is a step."""
    kinds: set[bool] = set()
    for tables in (records.edges.values(), records.nodes.values()):
        kinds = kinds or {rows.in_steps for rows in tables if rows.time}
    unit = DAY if True in kinds else 1
    if until is None:
        return np.inf, unit, True in kinds
    clocks.require_one_kind(kinds, next(iter(records.edges.values())).origin)
    return parse_moment(until, True in kinds) * unit, unit, True in kinds


def _undated(selection: Selection, is_ranked: bool) -> list[str]:
    chunks = selection.table[cells_of(selection.rows.time or "")].chunks
    if not (count := sum(np.count_nonzero(np.isnan(chunk)) for chunk in chunks)):
        return []
    found = f"{selection.rows.origin}: {count:,} row(s) have no {selection.rows.time!r}"
    if is_ranked:
        row = np.isnan(selection.times).argmax()
        row = selection.table["row"][row].as_py() if "row" in selection.table.column_names else row
        raise InputError(
            f"{found}, such as data row {row + 1:,}, and an edge is scored by what came before it; "
            "fill the times in, or remove those rows"
        )
    return [f"{found}. They count for their nodes in every window, but not under --until"]


def _nodes(
    records: Records,
    name: str,
    edges: Mapping[RelationKey, Selection],
    end: float,
    in_steps: bool,
    is_cut: bool,
    view: View,
) -> _Nodes:
    """The nodes that have a row before `end` or one of the `edges`, in the order of their ids."""
    ids, rows = records.all_ids[name], records.nodes[name]
    end = np.inf if rows.time and rows.in_steps != in_steps else end
    listed = Selection.of_nodes(rows, len(ids), end) if rows.parts else None
    order = None
    if len(records.ids[name]) > 1:
        keys = pa.table({"length": pc.binary_length(ids), "id": ids})
        order = pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]).to_numpy()
        order = order.view(np.int64)
    if is_cut or view.first_nodes:
        exists = np.zeros(len(ids), bool)
        columns = [[] if listed is None else listed.table["node"].chunks]
        for key, selection in edges.items():
            columns += [selection.table[SIDES[side]].chunks for side in (0, 1) if key[2 * side] == name]
        for chunk in chain(*columns):
            exists[chunk.to_numpy()] = True
        first = np.empty(0, np.int64)
        if view.first_nodes and name in view.first_nodes:
            first = pc.index_in(view.first_nodes[name], value_set=ids).to_numpy()
            exists[first] = False
        if not exists.all():
            order = np.concatenate([first, np.flatnonzero(exists) if order is None else order[exists[order]]])
    if order is None:
        return _Nodes(ids, None, listed, end)
    places = np.full(len(ids), -1, np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return _Nodes(ids.take(order), places, listed, end)


def _edge_encoding(selection: Selection, refit: bool, ranked: str, period: Period | None) -> Encoding:
    """Where edges are ranked, a category is a value of the edge's own, and many can be told apart."""
    encoding = replace(selection.layout, ranked=ranked, period=period)
    if ranked:
        found = selection.refitted(limits.MAX_NODE_CATEGORIES)
        return replace(encoding, edge_fields=[selection.with_rare_values(one, _OWN_VALUES) for one in found])
    return (
        replace(encoding, edge_fields=selection.refitted(limits.MAX_EDGE_CATEGORIES)) if refit else encoding
    )


def _node_encoding(rows: Rows, nodes: _Nodes, refit: bool) -> Encoding:
    layout = Encoding.from_json(rows.layout)
    if nodes.listed is None or not refit:
        return layout
    return replace(layout, node_fields=nodes.listed.refitted(limits.MAX_NODE_CATEGORIES))


def _cells(nodes: _Nodes, encoding: Encoding, rows: Rows) -> list[Measure]:
    """The values in each node's own row, with dates still as they were read."""
    if not encoding.node_fields:
        return []
    if nodes.listed is None:
        raise InputError(f"the model needs a table of the nodes of {rows.origin}; give it too")
    values = memory.allocate((len(encoding.node_fields), len(nodes.ids)), np.float64)
    values.fill(np.nan)
    at = nodes.listed.array("node", np.int32, nodes.places).astype(np.intp)
    closed = encoding.closed_node_columns
    for one, row in zip(encoding.node_fields, values, strict=True):
        cells = nodes.listed.values(one, closed)
        row[at] = np.where(np.isfinite(cells), cells, GAP)
    return [
        Measure(one.name, row, one.categories) for one, row in zip(encoding.node_fields, values, strict=True)
    ]


def _labels(records: Records, name: str, nodes: _Nodes) -> dict[str, Any]:
    table = records.nodes[name]
    sources = [rows for rows in (table, records.labels.get(name)) if rows is not None]
    parts = [part for rows in sources for part in rows.parts if "label" in part.schema.names]
    if not parts:
        return {}
    labelled = replace(table, parts=tuple(part.select(["node", "since", "label"]) for part in parts))
    selection = Selection.of_nodes(labelled, len(records.all_ids[name]), nodes.end)
    labels, class_names = selection.labels(selection.layout.roles.get("label", "label"))
    at = selection.array("node", np.int32, nodes.places)
    y: NDArray[np.int32] = np.full(len(nodes.ids), -1, np.int32)
    y[at[at >= 0]] = labels[at >= 0]
    return {"y": y, "class_names": class_names}
