"""Links between alerts, each with the number of such links that an alert would have by chance.

If alerts fell on nodes at random, some would still be neighbours or share a partner. Each rule here says how
often, from the share of the relation's edge ends that are alerts. None knows what a relation means.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.rows import entries
from ocgnn_scale.system import memory

Indices = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]

CHANCE = 0.01
"""A link counts if an alert would have at most this many like it by chance."""

POPULAR = 12
"""A partner of more nodes than this joins nobody, unless nearly all of them are alerts."""

_NEARLY_ALL = 0.8
_SELECTIVE = 0.15  # of the nodes: where more are alerts, so are nearly all users of many a public partner
_PARTS = 3.001  # of a node's whole flow, of which one is enough
_WEDGES = 6  # how many of an alert's other alerted neighbours each one is tested against
_CLUSTERING = 0.1  # the share of their partners that two ordinary neighbours are taken to have in common


class Links(NamedTuple):
    """Pairs of alerts, as places in the list of alerts."""

    first: Indices
    second: Indices
    chance: Floats

    def where(self, kept: NDArray[np.bool_]) -> "Links":
        return Links(self.first[kept], self.second[kept], self.chance[kept])


class Ties(NamedTuple):
    """The alerts' edges in one relation."""

    alerts: Indices
    """[edges] places in the list of alerts."""
    partners: Indices
    """[edges] positions among the partners' type."""
    weights: Floats | None
    degrees: NDArray[Any]
    """[nodes of the partners' type]"""
    partner_type: str


def structural_links(graph: Graph, alerts: Indices, places: Indices) -> Iterator[Links]:
    """From the edges alone. `places` are the `places_of` the alerts."""
    for ties in ties_of(graph, alerts):
        if len(ties.alerts):
            share = len(ties.alerts) / float(ties.degrees.sum(dtype=np.float64))
            shared = _shared_partners(ties, share, len(alerts) / graph.num_nodes, graph.num_nodes)
            if ties.partner_type != graph.node_type:
                yield shared
            else:
                # A model raises the scores around an odd node, so its neighbours are often alerted together.
                yield shared._replace(chance=shared.chance.clip(min=CHANCE / 2))
                direct = large_flows(ties, share, places)
                yield direct
                yield _dense_links(direct, ties.degrees[alerts], share)


def places_of(alerts: Indices, num_nodes: int) -> Indices:
    """[nodes] each one's place among the `alerts`, or -1."""
    places = np.full(num_nodes, -1, np.int32)
    places[alerts] = np.arange(len(alerts))
    return places


def is_private(degree: Any, alerts: Any, share: float = 0.0) -> Any:
    """Whether a partner of so many nodes may join the `alerts` among them, if a `share` of all are alerts."""
    return (degree <= POPULAR) | ((alerts >= _NEARLY_ALL * degree) & (share <= _SELECTIVE))


def at_least(count: NDArray[Any], expected: NDArray[Any]) -> Floats:
    """The chance that a Poisson variable with the mean `expected` reaches `count`."""
    pair = (
        torch.from_numpy(np.asarray(values, np.float64))
        for values in (count, expected.astype(float) + 1e-300)
    )
    return torch.special.gammainc(*pair).numpy()  # type: ignore[no-any-return]


def among(wanted: NDArray[np.bool_], column: Indices) -> Indices:
    """The edges whose end in this column is `wanted`."""
    chunks = memory.row_chunks(max(1, len(column)), 256)  # small, so that NumPy's copy of them stays in cache
    return np.concatenate([part.start + np.flatnonzero(wanted.take(column[part])) for part in chunks])


def large_flows(ties: Ties, share: float, places: Indices) -> Links:
    """Flows between two alerts that are a large part of all that each one moves. A third is always enough."""
    sizes = np.ones(len(ties.alerts)) if ties.weights is None else np.abs(ties.weights)
    others = places[ties.partners]
    direct = np.flatnonzero((others >= 0) & (sizes > 0))
    first, second = ties.alerts[direct], others[direct]
    totals = np.bincount(ties.alerts, sizes, minlength=second.max(initial=0) + 1)
    parts = np.maximum(totals[first], totals[second]) / sizes[direct]
    return Links(first, second, min(share, CHANCE / _PARTS) * parts)


def _dense_links(direct: Links, degrees: NDArray[Any], share: float) -> Links:
    """Links whose ends both have many alerts among their partners, or have alerted partners in common.

    `direct` has every link between two alerts, in both directions and in order of its first end.
    """
    first, second = direct.first.astype(np.int64), direct.second.astype(np.int64)
    many = degrees * at_least(np.bincount(first, minlength=len(degrees)), degrees * share)
    chance = np.maximum(many[first], many[second])

    wedges = [
        (second[:-lag] << 32 | second[lag:])[first[:-lag] == first[lag:]] for lag in range(1, _WEDGES + 1)
    ]
    closing, keys = np.sort(np.concatenate(wedges)), first << 32 | second
    common = closing.searchsorted(keys, "right") - closing.searchsorted(keys)
    closed = np.flatnonzero(common)
    expected = np.minimum(degrees[first[closed]], degrees[second[closed]]) * share
    chance[closed] = np.minimum(chance[closed], expected * at_least(common[closed], _CLUSTERING * expected))
    return Links(first, second, chance)


def _shared_partners(ties: Ties, share: float, alerted: float, num_nodes: int) -> Links:
    """Alerts around one partner that few others have, such as a device. `alerted` is their share of nodes."""
    counts = np.bincount(ties.partners, minlength=len(ties.degrees))
    shared = np.flatnonzero(counts > 1)
    shared = shared[is_private(ties.degrees[shared], counts[shared], alerted)]
    others, degrees = counts[shared] - 1, ties.degrees[shared]
    usual = edges_to_shared(ties.degrees)[degrees.clip(max=POPULAR + 1)] / num_nodes
    chance = usual * others * at_least(others, (degrees - 1) * share)
    kept = np.zeros(len(counts), bool)
    kept[shared[chance <= CHANCE]] = True
    chosen = np.flatnonzero(kept[ties.partners])
    partners, members = shared.searchsorted(ties.partners[chosen]), ties.alerts[chosen]
    firsts = np.full(len(shared), num_nodes, members.dtype)
    np.minimum.at(firsts, partners, members)
    return Links(firsts[partners], members, chance[partners])


def edges_to_shared(degrees: NDArray[Any]) -> Floats:
    """For each degree up to `POPULAR` + 1, the edges to partners that have at least that many.

    Where most edges go to private partners, a few public ones, such as a branch's terminals, are left out.
    """
    edges = np.bincount(degrees.clip(max=POPULAR + 1), degrees, minlength=POPULAR + 2)
    totals = edges[::-1].cumsum()[::-1]
    totals[:-1] -= edges[-1] * (2 * edges[-1] < totals[0])
    return totals


def ties_of(graph: Graph, alerts: Indices) -> Iterator[Ties]:
    """Within one type, a relation's two directions count as one."""
    if not graph.relations:
        degrees = graph.outgoing[:, 0].astype(np.int32) if graph.directed else graph.degrees
        into = _rows(graph.indptr, graph.indices, graph.weights, alerts, degrees, graph.node_type)
        yield _both(into, _columns(graph, alerts)) if graph.directed else into
    for relation in graph.incoming(graph.node_type):
        opposite, kind = graph.opposite(relation), relation.source
        ties = _rows(relation.indptr, relation.indices, relation.weights, alerts, opposite.degrees, kind)
        if kind != graph.node_type or opposite is relation:
            yield ties
        elif not relation.reverse:
            rows = opposite.indptr, opposite.indices, opposite.weights
            yield _both(ties, _rows(*rows, alerts, relation.degrees, kind))


def _rows(
    indptr: NDArray[np.int64],
    indices: Indices,
    weights: Floats | None,
    alerts: Indices,
    degrees: NDArray[Any],
    kind: str,
) -> Ties:
    parts = [
        (indices[at], None if weights is None else weights[at])
        for _, _, at in entries(indptr, alerts.astype(np.int64))
    ]
    partners, sizes = zip(*parts, strict=True)
    owners = np.repeat(np.arange(len(alerts), dtype=np.int32), indptr[alerts + 1] - indptr[alerts])
    return Ties(
        owners, np.concatenate(partners), None if weights is None else np.concatenate(sizes), degrees, kind
    )


def _columns(graph: Graph, alerts: Indices) -> Ties:
    """The edges out of the alerts, which a plain graph holds only in their targets' rows."""
    places = places_of(alerts, graph.num_nodes)
    at = among(places >= 0, graph.indices)
    weights = None if graph.weights is None else graph.weights[at]
    targets = graph.indptr.searchsorted(at, "right") - 1
    return Ties(places[graph.indices[at]], targets, weights, graph.degrees, graph.node_type)


def _both(into: Ties, out: Ties) -> Ties:
    """A pair that is linked both ways counts once, with the sum of its weights."""
    keys = np.concatenate([side.alerts.astype(np.int64) << 32 | side.partners for side in (into, out)])
    order = keys.argsort()
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    pairs, weights = keys[order[firsts]], None
    if into.weights is not None and out.weights is not None and len(keys):
        weights = np.add.reduceat(np.concatenate([into.weights, out.weights])[order], firsts)
    return Ties(pairs >> 32, pairs & 0xFFFFFFFF, weights, into.degrees + out.degrees, into.partner_type)
