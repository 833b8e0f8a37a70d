"""The graph that dated cases are learned from, in which each looks as it did on its date.

It holds a copy of the graph for each group of dates. All other nodes are spread over the same copies, in the
same shares as the cases. Otherwise a detector would learn to tell the past from the present, and not the
cases from the normal nodes. That is easy, above all where an early date has a shorter history.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.moments import as_of, extent
from ocgnn_scale.datasets.protocol import Nodes, Protocol, Roles
from ocgnn_scale.graph import Graph, induced
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.precision import name_of
from ocgnn_scale.graph.times import DAY, format_duration, format_moment
from ocgnn_scale.graph.union import disjoint_union

Moments = NDArray[np.float64]

_LATENESS = 0.25  # of the window: how long after its date a case is seen at most, up to `_MOST_COPIES`
_MOST_COPIES = 64
_ROOM = 1 << 22  # nodes and edges in all copies, up to which dates are told apart more finely than that
_STREAM = 1 << 22


class DatedGraph(NamedTuple):
    graph: Graph
    places: Nodes
    """[N] the position in `graph` at which each node of the present graph is learned from."""
    notes: list[str]


def including(graph: Graph, departed: list[str]) -> Graph:
    """The graph with these ids after its own. They have left its window, and so have no edges."""
    import pyarrow as pa

    from ocgnn_scale.datasets.tables.assembly import View, graph_of  # late, as it brings in DuckDB

    assert graph.ids is not None
    ids = {name: part.ids for name, part in graph.types.items()}
    ids[graph.node_type] = pa.concat_arrays([graph.ids, pa.array(departed, graph.ids.type)])
    view = View(graph.until, graph.window, graph.node_type, ids)
    return graph_of(graph.current_records(), graph.encoding, view, name_of(graph.x.dtype))


def with_departed(graph: Graph, roles: Roles) -> tuple[Graph, Roles]:
    """The graph with the departed nodes after its own, and their roles in it."""
    if not len(gone := roles.departed):
        return graph, roles
    nodes = graph.num_nodes + np.arange(len(gone))
    return including(graph, gone["id"].tolist()), replace(
        roles,
        anomalies=np.concatenate([roles.anomalies, nodes[gone["is_case"]]]),
        dismissed=np.concatenate([roles.dismissed, nodes[~gone["is_case"]]]),
        dated=np.concatenate([roles.dated, nodes]),
        dates=np.concatenate([roles.dates, gone["date"]]),
        departed=gone[:0],
    )


def dated_graph(
    graph: Graph, roles: Roles, seed: int = 0, visible: NDArray[np.bool_] | None = None
) -> DatedGraph | None:
    """None where no date makes a difference. Entities that are not `visible` are in no copy, and get -1."""
    judged = np.union1d(roles.anomalies, roles.dismissed)
    dated = np.isin(roles.dated, judged)
    if not dated.any() or isinstance(graph, EdgeGraph):  # an edge is always seen as of its own time
        return None
    seen_at = np.full(graph.num_nodes, np.inf)  # which stands for the present
    seen_at[roles.dated[dated]], notes = _moments(graph, roles.dates[dated])
    if np.isinf(seen_at).all():
        return None

    rng, known = np.random.default_rng([seed, _STREAM]), seen_at[judged]
    seen_at = rng.choice(seen_at[roles.anomalies] if len(roles.anomalies) else known, graph.num_nodes)
    if graph.node_times is not None:
        seen_at[graph.node_times >= seen_at] = np.inf  # it did not exist yet
    seen_at[judged] = known

    visible = np.ones(graph.num_nodes, bool) if visible is None else visible
    copies: list[Graph] = []
    places = np.full(graph.num_nodes, -1)
    for moment in np.unique(seen_at[visible]).tolist():
        past = (
            graph if moment == np.inf else as_of(graph, moment, graph.window, graph.encoding, same_nodes=True)
        )
        learned = np.flatnonzero((seen_at == moment) & visible)
        kept = _linked(past)
        kept[learned] = True
        kept[: graph.num_nodes] &= visible
        places[learned] = sum(one.num_nodes for one in copies) + kept.cumsum()[learned] - 1
        copies.append(past if kept.all() else induced(past, kept))
    return DatedGraph(disjoint_union(copies, graph), places, notes)


def as_learned(graph: Graph, roles: Roles, seed: int = 0) -> tuple[Graph, Nodes | None, Roles]:
    """What another method needs to learn as the model does: a graph, each node's place in it, and the roles.

    Without dates, that is the graph itself and no places.
    """
    graph, roles = with_departed(graph, roles)
    found = dated_graph(graph, roles, seed)
    return (graph, None, roles) if found is None else (found.graph, found.places, roles)


def as_tested(graph: Graph, protocol: Protocol, seed: int = 0) -> tuple[Graph, Nodes]:
    """A graph and the test nodes' places in it, where a hidden case too looks as it did on its date."""
    roles, test = protocol.roles, protocol.test
    cases = test[protocol.truth.astype(bool)]
    if not np.isin(cases, roles.dated).any():
        return graph, test
    graph, places, _ = as_learned(graph, replace(roles, anomalies=np.union1d(roles.anomalies, cases)), seed)
    return graph, test if places is None else places[test]


def _moments(graph: Graph, dates: Moments) -> tuple[Moments, list[str]]:
    """The `until` at which each date is seen, and sentences on those that are seen at another."""
    (first, last), unit = extent(graph) or (np.inf, np.inf), 1 if graph.in_steps else DAY
    window = min(graph.window or np.inf, last - first)
    wanted = np.where(dates % unit == 0, dates + unit, np.nextafter(dates, np.inf))  # a day counts whole
    is_known = wanted > first
    moments = np.where(is_known, wanted, np.inf)
    in_the_past = moments <= (last if graph.until is None else np.nextafter(graph.until, -np.inf))
    moments[~in_the_past] = np.inf

    size = sum(part.num_nodes + part.num_edges for part in graph.types.values())
    size += sum(relation.num_edges for relation in graph.relations)
    grouped = _grouped(moments[in_the_past], _LATENESS * window, min(_ROOM // size, _MOST_COPIES))
    lateness = (grouped - moments[in_the_past]).max(initial=0)
    moments[in_the_past] = grouped

    notes = [f"{is_known.sum():,} dated nodes are learned as they looked on their dates"]
    notes = ["One dated node is learned as it looked on its date"] if is_known.sum() == 1 else notes
    notes[0] += (
        f", or up to {format_duration(lateness, graph.in_steps, rounded=True)} later." if lateness else "."
    )
    if unknown := np.count_nonzero(~is_known):
        notes.append(
            f"{unknown:,} nodes are dated before the data begins, at {format_moment(first, graph.in_steps)}, "
            "and are learned as they look now."
        )
    return moments, notes


def _grouped(moments: Moments, lateness: float, room: int) -> Moments:
    """Each moment moved to the last of its group. There are groups enough for `lateness`, or `room`."""
    distinct = np.unique(moments)
    most = min(max(room, len(_group_ends(distinct, lateness))), _MOST_COPIES)
    if len(distinct) <= most:
        return moments
    low, high = 0.0, distinct[-1] - distinct[0]
    for _ in range(24):  # bisect for the shortest groups of which there are few enough
        middle = (low + high) / 2
        low, high = (low, middle) if len(_group_ends(distinct, middle)) <= most else (middle, high)
    ends = np.array(_group_ends(distinct, high))
    return ends[ends.searchsorted(moments)]


def _group_ends(distinct: Moments, length: float) -> list[float]:
    """The last moment of each of the fewest groups that are no longer than `length`."""
    ends: list[float] = []
    start = 0
    while start < len(distinct) and len(ends) <= _MOST_COPIES:
        start = int(distinct.searchsorted(distinct[start] + length, "right"))
        ends.append(distinct[start - 1])
    return ends


def _linked(graph: Graph) -> NDArray[np.bool_]:
    """The entities that have an edge. Leaving the others out makes a copy's size follow its window."""
    linked = graph.degrees > 0
    linked[graph.indices] = True
    for relation in graph.incoming(graph.node_type):
        linked |= relation.degrees > 0
    return linked
