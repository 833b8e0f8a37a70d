"""Which alerts belong together. docs/report.md gives the method."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.budget import highest
from ocgnn_scale.decision.coincidences import edge_links, timed_links
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.decision.links import CHANCE, Floats, Indices, Links, places_of, structural_links
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.system.memory import allocate

MOST_GROUPED = 20_000
"""Of more alerts than this, the lowest are in no group. It bounds the work, whatever share is flagged."""

_STRONG = CHANCE / 4
_FEW = 0.02  # of the nodes: a list of alerts that is no longer than this needs no shorter one
_FEW_IN_PERIODS = 0.06  # the same where each period is a short list already
_TIER = 3  # times as long as the next is each list
_STRETCH = 4  # and likewise each stretch of periods
_LARGEST = 100  # alerts in a group, beyond which it is cut at its weaker links


@dataclass(frozen=True)
class Groups:
    """Groups are numbered from 1, in the order of their first alerts. An alert may be a group by itself."""

    alerts: Indices
    """Positions in the graph."""
    numbers: NDArray[np.int32]
    """Each alert's group."""
    earlier: Indices
    """Positions of the earlier alerts that belong to some group."""
    earlier_numbers: NDArray[np.int32]

    def __len__(self) -> int:
        return int(self.numbers.max(initial=0))

    def column(self, num_nodes: int) -> NDArray[np.int32]:
        """[nodes] each alert's group, and 0 for every other node."""
        column = allocate(num_nodes, np.int32)
        column[self.alerts] = self.numbers
        return column


def group_alerts(graph: Graph, alerts: Indices, earlier: Indices | None = None) -> Groups:
    """Group the `alerts`, which are distinct positions, the highest score first.

    A ring is often alerted over several days, so `earlier` alerts and known cases join groups and link them.
    They are other positions, also the highest score first.
    """
    alerts = np.asarray(alerts, np.int64)
    earlier = alerts[:0] if earlier is None or not len(alerts) else earlier
    everyone = np.concatenate([alerts, earlier])
    sizes = {len(alerts), *_tiers(len(everyone), _FEW * graph.num_nodes)} - {0, 1}
    labels = _components(len(everyone), (links for size in sizes for links in _links(graph, everyone[:size])))
    numbers, joined = _numbered(labels), labels[len(alerts) :] < len(alerts)
    return Groups(alerts, numbers[: len(alerts)], earlier[joined], numbers[len(alerts) :][joined])


def with_groups(
    graph: Graph, columns: Columns, nodes: Indices | None = None, earlier: Indices | None = None
) -> tuple[Columns, Groups]:
    """The results at `nodes`, or at all, with "group" as their last column. `earlier` are not flagged."""
    alerts: Indices = highest(columns["score"], MOST_GROUPED, columns["flagged"])
    if nodes is not None:  # which may have repeats
        alerts = nodes[alerts[np.sort(np.unique(nodes[alerts], return_index=True)[1])]]
    elif earlier is not None:
        earlier = earlier[np.argsort(-columns["score"][earlier], kind="stable")]
    groups = group_alerts(graph, alerts, None if earlier is None else earlier[:MOST_GROUPED])
    column = groups.column(graph.num_nodes)
    return columns | {"group": column if nodes is None else column[nodes]}, groups


def group_periods(graph: Graph, periods: Sequence[Indices], scores: Sequence[Floats]) -> NDArray[np.int32]:
    """The group of each alert of several `periods`, in their order. No position is in two of them.

    Links are sought in each period, in overlapping stretches of 4, 16 and more periods, and among all.
    """
    alerts, ends = np.concatenate(periods).astype(np.int64), np.cumsum([0, *map(len, periods)])
    by_score = np.argsort(-np.concatenate(scores), kind="stable")
    sizes = _tiers(min(len(alerts), MOST_GROUPED), _FEW_IN_PERIODS * graph.num_nodes)
    lists = [by_score[:size] for size in sizes]
    length = 1
    while length < len(periods):
        firsts = range(0, len(periods), max(1, length // 2))
        lists += [np.arange(ends[at], ends[min(at + length, len(periods))])[:MOST_GROUPED] for at in firsts]
        length *= _STRETCH
    found = (
        Links(rows[first], rows[second], chance)
        for rows in lists
        if len(rows) > 1
        for first, second, chance in _links(graph, alerts[rows])
    )
    return _numbered(_components(len(alerts), found))


def _tiers(count: int, few: float) -> list[int]:
    """Lengths of ever shorter lists of the highest scores, each of which is searched for links.

    The more nodes are alerts, the less a link between two of them says. Without the shorter lists, a larger
    budget would dissolve the groups that a smaller one finds.
    """
    sizes = [count]
    while sizes[-1] > few:
        sizes.append(sizes[-1] // _TIER)
    return sizes


def _numbered(labels: Indices) -> NDArray[np.int32]:
    return np.cumsum(labels == np.arange(len(labels)), dtype=np.int32)[labels]


def _links(graph: Graph, alerts: Indices) -> Iterator[Links]:
    if isinstance(graph, EdgeGraph):
        yield from edge_links(graph.whole, graph.ranked, graph.places(alerts))
        return
    places = places_of(alerts, graph.num_nodes)
    yield from structural_links(graph, alerts, places)
    yield from timed_links(graph, places)


def _components(count: int, found: Iterable[Links]) -> Indices:
    """For each alert, the first of its group. A group that is too large loses its weaker links."""
    parts = [links.where(links.chance <= CHANCE) for links in found]
    if not parts:
        return np.arange(count)
    links = Links(*map(np.concatenate, zip(*parts, strict=True)))
    links = _without_bridges(count, links.where(links.first != links.second))
    labels = _first_connected(np.arange(count), links)
    while True:
        large = np.bincount(labels)[labels] > _LARGEST
        links = links.where(large[links.first])
        if not len(links.chance):
            return labels
        # The links of one shared partner are equally strong, so a large group of those alone stays whole.
        strongest = np.full(count, np.inf)
        np.minimum.at(strongest, labels[links.first], links.chance)
        weaker = links.chance > strongest[labels[links.first]]
        if not weaker.any():
            return labels
        links = links.where(~weaker | (links.chance < np.median(links.chance[weaker])))
        labels = _first_connected(np.where(large, np.arange(count), labels), links)


def _without_bridges(count: int, links: Links) -> Links:
    """Weak links never fuse two groups that strong ones hold together.

    They join the other alerts to each other, and each such cluster to one of those groups, by its best link.
    """
    strong, is_held = links.chance <= _STRONG, np.zeros(count, bool)
    is_held[links.first[strong]] = is_held[links.second[strong]] = True
    first_held, second_held = is_held[links.first], is_held[links.second]
    loose = ~(first_held | second_held)
    clusters = _first_connected(np.arange(count), links.where(loose))
    joining = np.flatnonzero(first_held != second_held)
    joining = joining[links.chance[joining].argsort(kind="stable")]
    ends = np.where(first_held[joining], links.second[joining], links.first[joining])
    kept = strong | loose
    kept[joining[np.unique(clusters[ends], return_index=True)[1]]] = True
    return links.where(kept)


def _first_connected(labels: Indices, links: Links) -> Indices:
    """Connected components, by hooking each root to a lower one and shortening the paths."""
    first, second = links.first, links.second
    while len(first):
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(shorter := labels[labels], labels):
            labels = shorter
        first, second = labels[first], labels[second]
        first, second = first[first != second], second[first != second]
    return labels
