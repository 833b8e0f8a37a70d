"""Links between alerts whose edges meet at one node, close together in time and in amount.

Money that is passed on, or split in two, and accounts that turn up on one device within an hour all look
like this. The node in the middle need not be an alert.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.links import CHANCE, POPULAR, Floats, Indices, Links, Ties, among, large_flows
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.events import Events

_LAGS = 3  # how many of the alerts' following edges at a node an edge is compared with
_BATCH = 1 / 500  # of a relation's span: the time over which a payroll may be spread
_REGULAR = 0.3  # of that span
_SAMPLED = 100_000  # edges that show what is usual
_NEAREST = 0.002  # amounts that are nearer than this share of all amounts are no more alike
_TWO_WAYS = 4  # a product of two chances, of time and of amount, is small more often than one chance is
BUSY = 4 * POPULAR  # partners, beyond which a node that is no alert joins nobody even by sending

# Several lists of alerts are searched on one graph, and these take a pass over all of its edges.
_COUNTS: WeakKeyDictionary[Events, dict[tuple[int, ...], Indices]] = WeakKeyDictionary()


class _Ends(NamedTuple):
    """Edges as seen from one of their ends, in order of that node and then of time."""

    nodes: Indices
    others: Indices
    edges: Indices
    sends: NDArray[np.bool_]


def timed_links(graph: Graph, places: Indices) -> Iterator[Links]:
    """Between alerted nodes. `places` has each node's place among the alerts, or -1."""
    alerted = places >= 0
    for events in graph.events:
        # The sides on which the nodes in the middle lie: 0 for the sources, and 1 for the targets.
        sides = [side for side in (0, 1) if events.key[2 - 2 * side] == graph.node_type]
        touched = [among(alerted, (events.targets, events.sources)[side]) for side in sides]
        if sum(map(len, touched)):
            share = sum(map(len, touched)) / (len(sides) * len(events))
            edges = np.sort(np.concatenate(touched))
            yield from _links(graph, events, sides, edges[np.diff(edges, prepend=-1) > 0], places, share)


def edge_links(graph: Graph, events: Events, alerts: Indices) -> Iterator[Links]:
    """Between alerted edges that follow each other at one node. `alerts` are places in the `events`."""
    order, share = alerts.argsort(), len(alerts) / len(events)
    for sides in [[0, 1]] if events.key[0] == events.key[2] else [[0], [1]]:
        ends, counts = _ends(events, alerts[order], sides), _edge_counts(graph, events, sides)
        places = order[alerts[order].searchsorted(ends.edges)]
        one = np.flatnonzero(np.diff(ends.nodes) == 0)
        nodes, gaps = ends.nodes[one], np.diff(events.times[ends.edges])[one]
        limit = np.where(ends.sends[one] | ends.sends[one + 1], BUSY, POPULAR)
        chance = share * (counts[nodes] - 1) * _nearness(events, gaps + tick(events) / 2)
        chance[partner_counts(graph, events, sides[0])[nodes] > limit] = np.inf
        chance[2 * np.bincount(ends.nodes)[nodes] >= counts[nodes]] = 0
        yield Links(places[one], places[one + 1], chance)


def _links(
    graph: Graph, events: Events, sides: list[int], edges: Indices, places: Indices, share: float
) -> Iterator[Links]:
    """`edges` are those of the alerts, which are a `share` of all."""
    ends, counts, within = _ends(events, edges, sides), _edge_counts(graph, events, sides), len(sides) == 2
    far, middle = places[ends.others], places[ends.nodes] if within else np.full(len(ends.nodes), -1)
    times, amounts = events.times[ends.edges], events.amount and _sizes(events.amount.values[ends.edges])
    if within and amounts is not None:
        own = middle >= 0
        yield large_flows(
            Ties(middle[own], ends.others[own], amounts[own], counts, graph.node_type), share, places
        )

    # Each of an alert's edges has a chance to meet another alert's.
    meetings, step = share * len(events) * len(sides) / graph.num_nodes, tick(events) / 2
    least = meetings * (1 if amounts is None else _TWO_WAYS * _NEAREST)
    one, two = _close_pairs(events, ends.nodes, times, CHANCE / least / (counts - 1).clip(min=1))
    is_wanted = (middle[one] < 0) | (far[one] >= 0) | (far[two] >= 0)
    one, two = one[is_wanted], two[is_wanted]
    tries, gaps = np.full(len(one), meetings), times[two] - times[one] + step
    if amounts is not None:
        tries *= _TWO_WAYS * _likeness(events, amounts[one], amounts[two])
    chance = tries * (counts[ends.nodes[one]] - 1) * _nearness(events, gaps)
    one, two, gaps, tries, chance = (part[chance <= CHANCE] for part in (one, two, gaps, tries, chance))

    nodes, trio = ends.nodes[one], np.sort([far[one], middle[one], far[two]], axis=0)
    passes = within & (ends.sends[one] | ends.sends[two])
    limit = np.where(passes, np.where(middle[one] >= 0, np.inf, BUSY), POPULAR)
    kept = (partner_counts(graph, events, sides[0])[nodes] <= limit) & (trio[1] >= 0)
    kept[kept] = ~_are_regular(events, ends, len(counts), np.stack([one[kept], two[kept]])).all(axis=0)
    # A payroll pays many at once, so that no two of its payments are a coincidence.
    one, two, gaps = one[kept], two[kept], gaps[kept]
    reach = np.stack([gaps, gaps.clip(min=_BATCH * (events.times[-1] - events.times[0]))])
    crowds = _count(events, sides, len(counts), nodes[kept], times[one] - reach, times[two] + reach) - 2
    chance = chance[kept] + tries[kept] * (crowds * gaps / reach).max(axis=0)
    for first, second in zip(trio[:2, kept], trio[1:, kept], strict=True):
        yield Links(first, second, chance).where(first >= 0)


def _close_pairs(events: Events, nodes: Indices, times: Floats, limits: Floats) -> tuple[Indices, Indices]:
    """Pairs of ends at one node, up to `_LAGS` apart, whose `_nearness` may be within the node's limit."""
    span = events.times[-1] - events.times[0] + tick(events)
    longest, firsts = np.where(limits >= 1, np.inf, limits * span / 2), []
    at = np.flatnonzero((nodes[1:] == nodes[:-1]) & (np.diff(times) <= longest[nodes[1:]]))
    for lag in range(1, _LAGS + 1):
        at = at[at + lag < len(nodes)]
        at = at[(nodes[at + lag] == nodes[at]) & (times[at + lag] - times[at] <= longest[nodes[at]])]
        firsts.append(at)
    return np.concatenate(firsts), np.concatenate([at + lag for lag, at in enumerate(firsts, 1)])


def _edge_counts(graph: Graph, events: Events, sides: list[int]) -> Indices:
    known = _COUNTS.setdefault(events, {})
    if tuple(sides) not in known:
        counts = np.zeros(graph.types[events.key[2 * sides[0]]].num_nodes, np.int32)
        for side in sides:
            np.add.at(counts, (events.sources, events.targets)[side], np.int32(1))
        known[tuple(sides)] = counts
    return known[tuple(sides)]


def _ends(events: Events, edges: Indices, sides: list[int]) -> _Ends:
    """The `edges` from each of these sides."""
    columns = events.sources, events.targets
    keys = np.concatenate([columns[side][edges].astype(np.int64) << 33 | edges << 1 | side for side in sides])
    keys.sort()
    edges, sends = (keys & 0x1FFFFFFFF) >> 1, keys & 1 == 0
    return _Ends(keys >> 33, np.where(sends, events.targets[edges], events.sources[edges]), edges, sends)


def _count(
    events: Events, sides: list[int], size: int, nodes: Indices, start: Floats, end: Floats
) -> Indices:
    """How many edges each of the `nodes` in the middle has from its `start` to its `end`."""
    if not len(nodes):
        return np.zeros(start.shape, np.int64)
    wanted, columns = np.zeros(size, bool), (events.sources, events.targets)
    wanted[nodes] = True
    found = [(columns[side], among(wanted, columns[side])) for side in sides]
    keys = np.sort(np.concatenate([column[at].astype(np.int64) << 33 | at for column, at in found]))
    first, last = events.times.searchsorted(start), events.times.searchsorted(end, "right")
    return keys.searchsorted(nodes << 33 | last) - keys.searchsorted(nodes << 33 | first)


def _are_regular(events: Events, ends: _Ends, size: int, chosen: Indices) -> NDArray[np.bool_]:
    """Whether the pair of each `chosen` edge is in touch over much of the time, as for a salary or a rent."""
    wanted = np.zeros(size, bool)
    wanted[ends.nodes[chosen]] = True
    near = among(wanted, ends.nodes)
    keys = ends.nodes[near] << 32 | ends.others[near]
    order, own = keys.argsort(kind="stable"), ends.nodes[chosen] << 32 | ends.others[chosen]
    keys, times = keys[order], events.times[ends.edges[near[order]]]
    lengths = times[keys.searchsorted(own, "right") - 1] - times[keys.searchsorted(own)]
    return np.asarray(lengths > _REGULAR * (events.times[-1] - events.times[0]))


def _sizes(amounts: Floats) -> NDArray[np.float32]:
    return np.asarray(np.nan_to_num(np.abs(amounts).clip(max=1e38)), np.float32)


def _likeness(events: Events, first: NDArray[np.float32], second: NDArray[np.float32]) -> Floats:
    """The chance that some other edge's amount is as near to the `first` as the `second` is."""
    assert events.amount is not None
    usual = _sizes(events.amount.values[:: 1 + len(events) // _SAMPLED])
    # The leading bits of a float are a logarithmic bin, under 1% wide.
    usual_bins, *bins = (values.view(np.int32) >> 16 for values in (usual, first, second))
    below = np.bincount(usual_bins + 1, minlength=2**15 + 1).cumsum() / len(usual)
    between = below[np.maximum(*bins) + 1] - below[np.minimum(*bins)]
    return np.minimum(2 * between + _NEAREST, 1)  # type: ignore[no-any-return]


def _nearness(events: Events, gaps: Floats) -> Floats:
    """The chance that two edges are so close in time."""
    return np.minimum(2 * gaps / (events.times[-1] - events.times[0] + tick(events)), 1)  # type: ignore[no-any-return]


def tick(events: Events) -> float:
    """The finest step of the clock. Where times are whole days, two on one day may be a day apart."""
    steps = np.diff(events.times[:: 1 + len(events) // _SAMPLED])
    steps = np.concatenate([steps, np.diff(events.times[:_SAMPLED])])
    return float(steps[steps > 0].min()) if steps.any() else 1.0


def partner_counts(graph: Graph, events: Events, side: int) -> Indices:
    """How many partners each node of the sources' or the targets' type has in this relation."""
    if not graph.relations:
        return graph.degrees + graph.outgoing[:, 0].astype(np.int32) if graph.directed else graph.degrees
    types = {events.key[0], events.key[2]}
    rows = [
        one.degrees
        for one in graph.incoming(events.key[2 * side])
        if one.name == events.key[1] and {one.source, one.target} == types
    ]
    return sum(rows[1:], rows[0]) if rows else _edge_counts(graph, events, [side])
