"""A graph as it looked at some moment."""

from typing import Any

import numpy as np

from ocgnn_scale.datasets.timed_arrays import cut_arrays
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph, for_entity
from ocgnn_scale.graph.precision import name_of
from ocgnn_scale.graph.times import DAY, Duration, Moment, parse_duration, parse_moment


def as_of(
    graph: Graph,
    until: Moment | None,
    window: Duration | None = None,
    encoding: dict[str, Any] | None = None,
    *,
    entity: str | None = None,
    same_nodes: bool = False,
) -> Graph:
    """The graph, its features and its events as they were just before `until`. See docs/time.md.

    Only the edges of the last `window` are read, and a node that has no row or edge by then is left out. With
    the `encoding` of a model, the features are that model's and so is the window. Without one, they are
    fitted afresh on what is left. A result keeps the earlier rows too, so it can be cut again.

    If `entity` names a relation, the graph is made for ranking its edges. With `same_nodes`, every node of
    `graph` keeps its position, any others follow, and no history is refused as too short.
    """
    if isinstance(graph, EdgeGraph):
        if until is None:
            return graph
        return for_entity(as_of(graph.whole, until, None, encoding, entity=graph.key[1]), graph.key[1])
    in_steps = graph.in_steps
    is_timed = (
        graph.records or graph.events or any(part.node_times is not None for part in graph.types.values())
    )
    if not is_timed and (until, window) != (None, None):
        raise InputError(
            "the graph has no times, which --until and --window need; give the edges a column of times, and "
            "name it with --time-column, or give arrays with edge_time or a time for each node"
        )
    if until is not None:
        until = min(parse_moment(until, in_steps), np.inf if graph.until is None else graph.until)
    if window is None and (not encoding or encoding == graph.encoding):
        window = graph.window
    ranks_edges = graph.names_relation(entity)
    is_same = until in (None, graph.until) and (
        window is None or ranks_edges or parse_duration(window, in_steps) == graph.window
    )
    until = graph.until if until is None else until
    if graph.records is None:
        window = None if ranks_edges else window
        return (graph if is_same else cut_arrays(graph, until, window, encoding, same_nodes)).with_entity(
            entity
        )
    is_ranked = bool((graph.encoding or {}).get("ranked"))
    if is_same and (encoding == graph.encoding if encoding else entity is None or ranks_edges == is_ranked):
        return graph.with_entity(entity)

    from ocgnn_scale.datasets.tables.assembly import View, graph_of  # late, as it brings in DuckDB and Arrow

    if entity is None and is_ranked:
        entity = (graph.encoding or {})["ranked"]
    first = {name: part.ids for name, part in graph.types.items()} if same_nodes else None
    found = graph_of(
        graph.current_records(), encoding, View(until, window, entity, first), name_of(graph.x.dtype)
    )
    keeps_entity = entity not in found.types and graph.node_type in found.types
    return found.with_entity(graph.node_type) if keeps_entity else found


def extent(graph: Graph) -> tuple[float, float] | None:
    """The first and the last moment of the graph's history, which may begin before its window.

    They are those of its edges, or where those have no times, of its nodes. None if nothing has a time.
    """
    from ocgnn_scale.datasets.tables import windows
    from ocgnn_scale.datasets.tables.selection import Selection

    unit = DAY if graph.in_steps else 1
    end = np.inf if graph.until is None else graph.until * unit
    if graph.records:
        timed = [rows for rows in graph.records.edges.values() if rows.time and rows.parts]
        times = [Selection.of_edges(rows, end=end).times for rows in timed]
    else:
        times = [events.times * unit for events in graph.all_events or graph.events]
    dated = [part.node_times for part in graph.types.values() if part.node_times is not None]
    times = times or [one[np.isfinite(one)] * unit for one in dated]
    spans = np.array([span for one in times if (span := windows.extent(one))]) / unit
    return (float(spans[:, 0].min()), float(spans[:, 1].max())) if len(spans) else None
