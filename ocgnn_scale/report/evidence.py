"""The edges behind a card: those that it lists, and those that it draws."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ocgnn_scale.decision.activity import Activity, Side, Story
from ocgnn_scale.decision.coincidences import BUSY
from ocgnn_scale.decision.links import Indices, is_private, ties_of
from ocgnn_scale.decision.wording import edge_name
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.events import Events

End = tuple[str, int]
"""A node's type and its position."""

CONTEXT, ASIDE, MAIN, LINK = range(4)
"""How much an edge matters to a card."""

_MOST = 2_000  # edges that are taken from one story, or from one side of a node
_LATEST = 3  # edges of each side, where nothing stands out
_PARTNERS = 40  # shared ones that are looked at, in each relation
_LARGE = 5  # times the median amount of a relation
_SOON = 1 / 30  # of the span of a relation


class Edge(NamedTuple):
    source: End
    target: End
    name: str
    """What its relation calls it."""
    amount: float | None
    weight: int
    """One of `CONTEXT`, `ASIDE`, `MAIN` and `LINK`."""
    events: Events | None = None
    place: int = 0
    """Among the `events`."""
    directed: bool = True
    is_alert: bool = False


def timed_edge(events: Events, place: int, weight: int) -> Edge:
    amount = None if events.amount is None else float(events.amount.values[place])
    source, target = (events.key[0], int(events.sources[place])), (events.key[2], int(events.targets[place]))
    return Edge(
        source, target, edge_name(events), amount if amount == amount else None, weight, events, place
    )


def of_nodes(activity: Activity, alerts: Sequence[int], earlier: Sequence[int]) -> list[Edge]:
    """What links the nodes, and what the reasons tell of. Failing both, their latest edges."""
    graph, inner = activity.graph, [*alerts, *earlier]
    sides = [side for node in inner for side in activity.sides[node]]
    found: list[tuple[int, Indices, int]] = []
    for relation in {side.relation for side in sides}:
        own = [(node, side) for node in inner for side in activity.sides[node] if side.relation == relation]
        found += [(relation, edges, LINK) for edges in _linking(graph, own, inner) if len(edges)]
    stories = [story for node in alerts for story in activity.stories(node)]
    anchors = found or [(story.relation, story.edges, MAIN) for story in stories[:1]]
    found = found + _placed(graph, stories, anchors)
    for story in stories[:1]:
        found += [(story.relation, activity.others_on(story), MAIN)] if story.is_of_sharing else []
    for node in alerts:  # the detectors' reasons name large amounts too
        if all(graph.events[story.relation].amount is None for story in activity.stories(node)):
            found += [
                (side.relation, _largest(side), CONTEXT + bool(stories)) for side in activity.sides[node]
            ]
    if all(weight == CONTEXT for _, _, weight in found):
        found += [(side.relation, side.edges[-_LATEST:], CONTEXT) for side in sides]
    elif len(inner) == 1:  # an alert is often for what has only just happened
        for side in sides:
            start, end = side.events.times[[0, -1]]
            found.append(
                (side.relation, side.edges[side.times > end - _SOON * (end - start)][-_LATEST:], CONTEXT)
            )
    weights: dict[tuple[int, int], int] = {}
    for relation, edges, weight in sorted(found, key=lambda one: one[2]):
        weights |= {(relation, place): weight for place in edges[-_MOST:].tolist()}
    return [timed_edge(graph.events[at], place, weight) for (at, place), weight in weights.items()]


def before_edge(activities: dict[str, Activity], edge: Edge) -> list[Edge]:
    """The latest edges of its two ends before it, in any relation. Recent ones of its own are drawn."""
    assert edge.events is not None
    found, moment = {}, edge.events.times[edge.place]
    for kind, node in (edge.source, edge.target):
        before = []
        for side in activities[kind].sides[node]:
            is_own = side.events.key == edge.events.key
            end = int(side.edges.searchsorted(edge.place) if is_own else side.times.searchsorted(moment))
            before += [(side.times[at], side, at) for at in range(max(0, end - _LATEST), end)]
        before.sort(key=lambda one: one[0])
        for number, (time, side, at) in enumerate(before, 1):
            is_close = side.events.key == edge.events.key and moment - time <= _SOON * (
                moment - side.events.times[0]
            )
            if is_close or number > len(before) - _LATEST:
                weight = MAIN if is_close else CONTEXT
                found[side.relation, side.edges[at]] = timed_edge(side.events, int(side.edges[at]), weight)
    return list(found.values())


def untimed(graph: Graph, cards: Sequence[Sequence[int]]) -> list[list[Edge]]:
    """For each list of nodes, the links among them and to the partners that they share with few others."""
    nodes = np.array([node for card in cards for node in card], np.int64)
    owners = np.repeat(np.arange(len(cards)), list(map(len, cards)))
    found: list[list[Edge]] = [[] for _ in cards]
    for ties in ties_of(graph, nodes) if len(nodes) else ():
        for number, card in enumerate(cards):
            own = np.flatnonzero(owners[ties.alerts] == number)
            partners = ties.partners[own]
            _, inverse, counts = np.unique(partners, return_inverse=True, return_counts=True)
            is_inner = np.isin(partners, card) & (ties.partner_type == graph.node_type)
            is_shared = (counts[inverse] > 1) & is_private(ties.degrees[partners], counts[inverse])
            for at, inner in zip(
                own[is_inner | is_shared][:_MOST], is_inner[is_inner | is_shared], strict=False
            ):
                ends = (
                    (graph.node_type, int(nodes[ties.alerts[at]])),
                    (ties.partner_type, int(ties.partners[at])),
                )
                if not inner or ends[0] < ends[1]:
                    amount = None if ties.weights is None else float(ties.weights[at])
                    found[number] += _as_given(graph, Edge(*ends, "link", amount, LINK if inner else MAIN))
    return found


def partner_degree(graph: Graph, end: End, name: str | None = None) -> int:
    """How many of the ranked nodes a node receives from, in the relation of this name or with the most."""
    rows = [
        one for one in graph.incoming(end[0]) if one.source == graph.node_type and name in (None, one.name)
    ]
    return max((len(one.neighbors(end[1])) for one in (rows if graph.relations else [graph])), default=0)


def _as_given(graph: Graph, edge: Edge) -> list[Edge]:
    """A link with its direction, or one for each direction, where the graph has directions."""
    if not graph.directed or edge.source[0] != edge.target[0]:
        return [edge._replace(directed=False)]
    found = []
    for source, target in ((edge.source, edge.target), (edge.target, edge.source)):
        row = graph.neighbors(target[1])
        if (at := row.searchsorted(source[1])) < len(row) and row[at] == source[1]:
            amount = None if graph.weights is None else float(graph.weights[graph.indptr[target[1]] + at])
            found.append(edge._replace(source=source, target=target, amount=amount))
    return found


def _linking(graph: Graph, sides: list[tuple[int, Side]], inner: list[int]) -> Iterator[Indices]:
    """In one relation, the edges among the `inner` nodes, and those to a partner that joins two of them."""
    first = sides[0][1]
    times, within = first.events.times, first.partner_type == graph.node_type
    if within:
        yield from (side.edges[np.isin(side.partners, inner)] for _, side in sides)
    owners = defaultdict(set)
    for node, side in sides:
        for partner in set(side.partners[-_MOST:].tolist()).difference(inner if within else ()):
            owners[partner].add(node)
    sharing = Counter({partner: len(nodes) for partner, nodes in owners.items() if len(nodes) > 1})
    soon = _SOON * (times[-1] - times[0])
    for partner, count in sharing.most_common(_PARTNERS):
        parts = [(node, side.edges[side.partners == partner]) for node, side in sides]
        degree = partner_degree(graph, (first.partner_type, partner), first.events.key[1])
        if not within and is_private(degree, count):
            yield from (edges for _, edges in parts)
        elif within and degree <= BUSY:
            # A partner of their own type joins them by a passing contact at one time, and not by a salary.
            parts = [
                (node, edges) for node, edges in parts if len(edges) and np.ptp(times[edges]) <= 2 * soon
            ]
            for node, edges in parts:
                gaps = [np.abs(times[edges[0]] - times[other]).min() for them, other in parts if them != node]
                if min(gaps, default=np.inf) <= soon / 2:
                    yield edges


def _placed(
    graph: Graph, stories: Sequence[Story], anchors: list[tuple[int, Indices, int]]
) -> list[tuple[int, Indices, int]]:
    """A story from another time than the `anchors`, which are the links or the first story, is an aside."""
    placed, moments = [], [graph.events[at].times[edges] for at, edges, _ in anchors]
    for story in stories:
        times = graph.events[story.relation].times
        gap = min(np.abs(some - times[story.edges[-1]]).min() for some in moments)
        placed.append(
            (story.relation, story.edges, ASIDE if gap > 2 * _SOON * np.ptp(times[[0, -1]]) else MAIN)
        )
    return placed


def _largest(side: Side) -> Indices:
    """Up to two edges whose amounts are far above those of their relation."""
    largest = side.amounts.argsort()[-2:]
    return side.edges[largest[side.amounts[largest] > _LARGE * (side.typical or np.inf)]]
