"""Parts of a graph, as graphs. Nodes keep their order, so rows stay sorted."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.csr import Csr
from ocgnn_scale.graph.events import Events, LazyEvents
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.nodes import as_ids, locate
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.graph.rows import entries
from ocgnn_scale.system import memory

Positions = dict[str, NDArray[np.int64]]
"""Sorted positions of some nodes of each type."""


def neighborhood(graph: Graph, nodes: Any, hops: int) -> tuple[Graph, NDArray[np.int64], NDArray[np.int64]]:
    """The ball of radius `hops` around the positions `nodes`, along any relation.

    Rows of nodes nearer than `hops` are whole and rows on the rim are empty, while `degrees`, `strengths` and
    `relation_columns` stay those of `graph`. So a model of `hops` layers gives the full graph's outputs at
    `nodes`. Nothing outside the ball is read, except to count the edges of its nodes and their partners.
    Returns the ball, the positions of `nodes` in it, and the position in `graph` of each of its entities.
    In the ball, the nodes of other types have their ids, or else their former positions as ids.
    """
    nodes = locate(nodes, graph.num_nodes, None)
    if not len(nodes):
        raise InputError("no nodes were given; name at least one")
    inner, ball = _reach(graph, nodes, hops)
    parts = {}
    for name, part in _restricted_types(graph, ball, inner).items():
        parts[name] = _with_full_counts(part, graph, ball[name])
        if name != graph.node_type and part.ids is None:
            parts[name] = replace(parts[name], ids=as_ids(ball[name], name))
    relations = tuple(
        replace(
            relation,
            full_degrees=whole.degrees_of(ball[whole.target]),
            full_strengths=None if whole.weights is None else whole.strengths_of(ball[whole.target]),
        )
        for whole, relation in zip(graph.relations, _restricted_relations(graph, ball, inner), strict=True)
    )
    entities = ball[graph.node_type]
    part = replace(parts.pop(graph.node_type), other_types=parts, relations=relations)
    return part, entities.searchsorted(nodes), entities


def induced(graph: Graph, keep_mask: NDArray[np.bool_]) -> Graph:
    """The entities of the mask, all other types' nodes, and the edges among them, which degrees count."""
    kept = {name: np.arange(part.num_nodes) for name, part in graph.other_types.items()}
    kept[graph.node_type] = np.unique(locate(keep_mask, graph.num_nodes, None))
    if not len(kept[graph.node_type]):
        raise InputError("the mask keeps no node; keep at least one")
    return restricted(graph, kept)


def restricted(graph: Graph, kept: Positions) -> Graph:
    """The nodes of each type at the `kept` positions, which rise, and the edges and events among them."""
    parts = _restricted_types(graph, kept, kept)
    relations = _restricted_relations(graph, kept, kept)

    def events(number: int) -> Events:
        whole = graph.events[number]
        sources, targets = (
            _places(kept[name], graph.types[name].num_nodes)[ends] - 1
            for name, ends in zip(whole.key[::2], (whole.sources, whole.targets), strict=True)
        )
        return replace(whole, sources=sources, targets=targets).at(np.flatnonzero((sources | targets) >= 0))

    timed = LazyEvents(partial(events, number) for number in range(len(graph.events)))
    return replace(parts.pop(graph.node_type), other_types=parts, relations=relations, events=timed or ())


def _reach(graph: Graph, nodes: NDArray[np.int64], hops: int) -> tuple[Positions, Positions]:
    """The nodes that are nearer than `hops`, and those that are no further."""
    # Pages that are never touched cost nothing.
    reached = {name: np.zeros(part.num_nodes, bool) for name, part in graph.types.items()}
    reached[graph.node_type][nodes] = True
    own = Relation("", graph.node_type, graph.node_type, graph.indptr, graph.indices)
    inner = {name: np.empty(0, np.int64) for name in reached}
    ball = {name: np.flatnonzero(mask) for name, mask in reached.items()}
    for _ in range(hops):
        rim = {name: np.setdiff1d(ball[name], inner[name], assume_unique=True) for name in ball}
        for relation in (own, *graph.relations):
            for _, _, at in entries(relation.indptr, rim[relation.target]):
                reached[relation.source][relation.indices[at]] = True
        inner, ball = ball, {name: np.flatnonzero(mask) for name, mask in reached.items()}
    # Every type needs a node, so one that was not reached keeps its first.
    return inner, {name: found if len(found) else np.zeros(1, np.int64) for name, found in ball.items()}


def _with_full_counts(part: Graph, graph: Graph, ball: NDArray[np.int64]) -> Graph:
    whole, name = graph.types[part.node_type], part.node_type
    own = Relation(
        "",
        name,
        name,
        whole.indptr,
        whole.indices,
        whole.weights,
        False,
        whole.full_degrees,
        whole.full_strengths,
    )
    return replace(
        part,
        full_degrees=own.degrees_of(ball),
        full_strengths=None if whole.weights is None else own.strengths_of(ball),
        full_outgoing=whole.outgoing[ball] if whole.directed else None,
        full_relation_columns=graph.relation_columns(name, ball) if graph.relations else None,
    )


def _restricted_types(graph: Graph, kept: Positions, receivers: Positions) -> dict[str, Graph]:
    """For each type, the plain graph on `kept`, with the edges from `kept` into `receivers`."""
    parts = {}
    for name, whole in graph.types.items():
        rows, place = kept[name], _places(kept[name], whole.num_nodes)
        splits = {split: place[nodes].astype(np.int64) - 1 for split, nodes in whole.splits.items()}
        parts[name] = replace(
            whole,
            **_restricted_rows(whole, place, rows, receivers[name])._asdict(),
            x=_take(whole.x, rows),
            y=None if whole.y is None else _take(whole.y, rows),
            ids=None if whole.ids is None else whole.ids.take(rows),
            row_counts=None if whole.row_counts is None else _take(whole.row_counts, rows),
            unseen=None if whole.unseen is None else _take(whole.unseen, rows),
            splits={split: moved[moved >= 0] for split, moved in splits.items()},
            full_degrees=None,
            full_strengths=None,
            full_outgoing=None,
            full_relation_columns=None,
            other_types={},
            relations=(),
            events=(),
            all_events=(),
            records=None,
            node_times=None if whole.node_times is None else _take(whole.node_times, rows),
        )
    return parts


def _restricted_relations(graph: Graph, kept: Positions, receivers: Positions) -> tuple[Relation, ...]:
    relations = []
    for whole in graph.relations:
        place = _places(kept[whole.source], graph.types[whole.source].num_nodes)
        rows = _restricted_rows(whole, place, kept[whole.target], receivers[whole.target])
        relations.append(Relation(whole.name, whole.source, whole.target, *rows, reverse=whole.reverse))
    return tuple(relations)


def _places(kept: NDArray[np.int64], num_nodes: int) -> NDArray[np.int32]:
    """[num_nodes] the new position plus 1, or 0 for a dropped node."""
    place = np.zeros(num_nodes, np.int32)
    place[kept] = np.arange(1, len(kept) + 1, dtype=np.int32)
    return place


def _restricted_rows(
    whole: Graph | Relation, place: NDArray[np.int32], kept: NDArray[np.int64], receivers: NDArray[np.int64]
) -> Csr:
    """A row for each of `kept`. Those of `receivers` hold the sources that have a `place`."""
    most = int((whole.indptr[receivers + 1] - whole.indptr[receivers]).sum())
    indptr, indices = memory.allocate(len(kept) + 1, np.int64), memory.allocate(most, np.int32)
    weights = None if whole.weights is None else memory.allocate(most, np.float32)
    done = 0
    for rows, offsets, at in entries(whole.indptr, receivers):
        sources = place[whole.indices[at]]
        stay = np.flatnonzero(sources)
        indptr[kept.searchsorted(receivers[rows]) + 1] = np.diff(stay.searchsorted(offsets))
        indices[done : done + len(stay)] = sources[stay] - 1
        if weights is not None and whole.weights is not None:
            weights[done : done + len(stay)] = whole.weights[at[stay]]
        done += len(stay)
    np.cumsum(indptr, out=indptr)
    return Csr(indptr, indices[:done], None if weights is None else weights[:done])


def _take(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    taken = memory.allocate((len(rows), *array.shape[1:]), array.dtype)
    for chunk in memory.row_chunks(len(rows), array[:1].nbytes):
        taken[chunk] = array[rows[chunk]]
    return taken
