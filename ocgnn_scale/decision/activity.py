"""What stands out in a node's own timed edges, set against what is usual for it.

The sentences state facts from the user's tables. None of them is a score, and none knows any kind of fraud.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.coincidences import partner_counts, tick
from ocgnn_scale.decision.links import POPULAR, Floats, Indices, among, at_least, edges_to_shared
from ocgnn_scale.decision.wording import Calendar, counted, edge_name, figure, noun
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.relation import side_name

_LENGTHS = (1 / 500, 1 / 100, 1 / 30)  # of a short stretch of time, as shares of a relation's span
_TOLD = 3  # stories of one node, at most
_MINOR = 0.65  # of the strongest story
_LARGE = 9.0  # times the usual amount, from which an amount is worth telling
_RARE = 0.003  # and likewise the chance of so many edges at some time
_PASSED = (0.8, 1.1)  # what goes out, over what came in just before
_REGULAR = 0.3  # of the span
_HOUSEHOLD = 3  # nodes that may share a partner without remark
_FEW = 0.1  # of the nodes may have a partner that is shared as widely
_SAMPLED = 10_000  # edges that show the usual amount


class Story(NamedTuple):
    text: str
    strength: float
    """About 1 where it is only just worth telling."""
    relation: int
    """A place in `Graph.events`."""
    edges: Indices
    """The places of the edges that it tells of, rising."""
    sides: tuple[str, ...] = ()
    """The `side_name` of the columns that say the same."""
    is_of_sharing: bool = False
    """Whether it tells of the one partner of its edges, which other nodes have too."""


@dataclass(frozen=True)
class Side:
    """The edges that one node sends, or receives, in one relation, in order of time."""

    events: Events
    relation: int
    sends: bool
    edges: Indices
    typical: float | None
    """The median amount of the relation, unless it has none that can be added up."""
    tick: float

    @cached_property
    def times(self) -> Floats:
        return self.events.times[self.edges]

    @cached_property
    def amounts(self) -> Floats:
        if self.typical is None or self.events.amount is None:
            return np.zeros(len(self.edges))
        return np.nan_to_num(self.events.amount.values[self.edges]).clip(0, 1e100)

    @cached_property
    def partners(self) -> Indices:
        return (self.events.targets if self.sends else self.events.sources)[self.edges]

    @property
    def partner_type(self) -> str:
        return self.events.key[2 * self.sends]

    @property
    def names(self) -> tuple[str, str]:
        """In a typed graph's columns, and in a plain graph's."""
        return side_name(self.events.key[1], self.partner_type, self.sends), "out" if self.sends else "in"

    def between(self, starts: Floats, ends: Floats) -> tuple[Indices, Indices, Floats]:
        """The first edge, the end of the edges, and the total amount, of each of these stretches of time."""
        low, high = self.times.searchsorted(starts), self.times.searchsorted(ends, "right")
        sums = np.concatenate([[0], self.amounts.cumsum()])
        return low, high, sums[high] - sums[low]


class Activity:
    """The timed edges of some nodes, found in one pass over each relation."""

    def __init__(self, graph: Graph, nodes: Sequence[int] | Indices) -> None:
        self.graph, self.calendar = graph, Calendar.of(*graph.events)
        self.sides: dict[int, list[Side]] = {int(node): [] for node in nodes}
        self._told: dict[int, list[Story]] = {}
        self._sharing: dict[int, tuple[Indices, Floats]] = {}
        wanted = np.zeros(graph.num_nodes, bool)
        wanted[list(self.sides)] = True
        for relation, events in enumerate(graph.events):
            for sends, column in ((True, events.sources), (False, events.targets)):
                if events.key[2 - 2 * sends] == graph.node_type and len(edges := among(wanted, column)):
                    edges = edges[column[edges].argsort(kind="stable")]
                    scales = _typical(events), tick(events)
                    for own in np.split(edges, np.flatnonzero(np.diff(column[edges])) + 1):
                        self.sides[int(column[own[0]])].append(Side(events, relation, sends, own, *scales))

    def stories(self, node: int) -> list[Story]:
        """The strongest first."""
        if node not in self._told:
            sides = self.sides[node]
            found = [
                story
                for side in sides
                for story in chain(self._busiest(side), self._latest(side), self._shared(side))
            ]
            for out, into in pairwise(sides):
                if out.relation == into.relation:
                    found += self._passed_on(into, out)
            told: list[Story] = []
            for story in sorted(found, key=lambda story: -story.strength):
                if story.strength >= 1 and not any(_repeats(story, other) for other in told):
                    told.append(story)
            told = [story for story in told[:_TOLD] if story.strength >= min(_MINOR * told[0].strength, 1.5)]
            untold = [side for side in sides if all(side.relation != story.relation for story in told)]
            self._told[node] = told + [new for side in untold for new in self._first_use(side, told[:1])]
        return self._told[node]

    def others_on(self, story: Story) -> Indices:
        """Each node's first edge with the partner that a story says is shared."""
        events = self.graph.events[story.relation]
        own, shared = (events.sources, events.targets)[:: 1 if events.key[0] == self.graph.node_type else -1]
        edges = np.flatnonzero(shared == shared[story.edges[0]])
        return np.sort(edges[np.unique(own[edges], return_index=True)[1]])

    def _busiest(self, side: Side) -> Iterator[Story]:
        """The short stretch with the most edges for its length, and the one with the largest amount."""
        span, count = _span(side.events), len(side.edges)
        for share in _LENGTHS if span else ():
            low, high, totals = side.between(side.times, side.times + max(share * span, side.tick / 2))
            share = max(share, side.tick / span)
            at = _last_largest(high - low)
            if (most := high[at] - low[at]) > 2:
                chance = at_least(np.array([most]), np.array([(count - most + 2) * share]))[0] / share
                yield from self._stretch(side, low[at], high[at], math.log(chance + 1e-12, _RARE))
            if side.typical is not None:
                at = _last_largest(totals)
                large = low[at] + np.flatnonzero(side.amounts[low[at] : high[at]] >= totals[at] / 10)
                first, last = large[[0, -1]] if len(large) else (low[at], high[at] - 1)
                usual = self._usual(side, first, last + 1) * max(1, 3 * count * share)
                excess = side.amounts[first : last + 1].sum() / usual
                yield from self._stretch(side, first, last + 1, math.log(excess + 1e-12, _LARGE))

    def _latest(self, side: Side) -> Iterator[Story]:
        """The end of the data is one stretch and not the largest of many, so less is worth telling there."""
        share, count = _LENGTHS[-1], len(side.edges)
        low = int(side.times.searchsorted(side.events.times[-1] - share * _span(side.events), "right"))
        if low < count:
            chance = at_least(np.array([count - low]), np.array([(low + 2) * share]))[0]
            strength = math.log(chance + 1e-12, _RARE) * (count - low > 1)
            if side.typical is not None:
                excess = side.amounts[low:].sum() / self._usual(side, low, count) / max(1, 2 * count * share)
                strength = max(strength, math.log(2 * excess + 1e-12, _LARGE))
            yield from self._stretch(side, low, count, strength)

    def _stretch(self, side: Side, low: int, high: int, strength: float) -> Iterator[Story]:
        if strength >= 1:
            text = f"{self._told_of(side, slice(low, high))}; {self._habit(side, low, high)}"
            yield self._story(text, strength, side, side.edges[low:high], side.names)

    def _passed_on(self, into: Side, out: Side) -> Iterator[Story]:
        """Money that comes in, and soon goes out again."""
        span = _span(into.events)
        for share in _LENGTHS if into.typical is not None and span else ():
            low, high, received = into.between(into.times, into.times + max(share * span, into.tick))
            first, last, sent = out.between(into.times, into.times + max(share * span, into.tick))
            passes = (sent >= _PASSED[0] * received) & (sent <= _PASSED[1] * received) & (sent > 0)
            if not passes[at := _last_largest(sent * passes)]:
                continue
            came, went = slice(low[at], high[at]), slice(first[at], last[at])
            start, end = into.times[came.start], max(out.times[went][-1], into.times[came][-1])
            # The quicker it goes on, the less that is chance, and the smaller an amount is worth telling.
            speed = math.sqrt(_LENGTHS[-1] * span / max(end - start, _LENGTHS[0] * span, into.tick))
            usual = self._usual(out, went.start, went.stop) * max(1, 3 * len(out.edges) * share)
            if (strength := math.log(1.5 * speed * sent[at] / usual, _LARGE)) >= 1:
                text = (
                    f"Received {self._total(into, came)} {self._whom(into, came)} and passed on "
                    f"{self._total(out, went)} {self._whom(out, went)} {self.calendar.within(start, end)}; "
                    + self._habit(out, went.start, went.stop, with_verb=True)
                )
                edges = np.union1d(into.edges[came], out.edges[went])
                yield self._story(text, strength, out, edges, into.names + out.names)

    def _shared(self, side: Side) -> Iterator[Story]:
        """A partner of another type, such as a device, that has more nodes on it than most do."""
        graph, events = self.graph, side.events
        if side.partner_type == graph.node_type:
            return
        if side.relation not in self._sharing:
            degrees = partner_counts(graph, events, int(side.sends))
            self._sharing[side.relation] = degrees, edges_to_shared(degrees) / graph.num_nodes
        degrees, shares = self._sharing[side.relation]
        sizes = degrees[side.partners] * (degrees[side.partners] <= POPULAR)
        size, at = int(sizes.max()), int(sizes.argmax())
        if size > _HOUSEHOLD and shares[size] <= _FEW:
            partner = self._whom(side, slice(at, at + 1)).split(" ", 1)[1]
            first = (
                f"first {noun(edge_name(events), 1, 'edge')} {self.calendar.during(*side.times[[at, at]])}"
            )
            others = f"{size - 1} other {noun(graph.node_type, 2)}"
            text = f"It shares {partner} with {others} ({events.key[1]}); {first}"
            edges = side.edges[side.partners == side.partners[at]]
            yield self._story(text, math.sqrt(size / 2), side, edges, side.names)._replace(is_of_sharing=True)

    def _first_use(self, side: Side, stories: Sequence[Story]) -> Iterator[Story]:
        """A new partner, such as a device, just before or during a story, where partners seldom change."""
        firsts = np.unique(side.partners, return_index=True)[1]
        if side.events.amount or not 1 < len(firsts) <= POPULAR // 3:
            return
        for story in stories:
            events = self.graph.events[story.relation]
            start, end = events.times[story.edges[[0, -1]]] - [_span(events) * _LENGTHS[-1], 0]
            for at in [at for at in firsts if at and start <= side.times[at] <= end][:1]:
                when, name = self.calendar.during(*side.times[[at, at]]), edge_name(side.events)
                text = f"First {noun(name, 1, 'edge')} {self._whom(side, slice(at, at + 1))} {when}"
                yield Story(text, 1.0, side.relation, side.edges[at : at + 1])

    def _story(self, text: str, strength: float, side: Side, edges: Indices, names: tuple[str, ...]) -> Story:
        """Of two stories that are about as strong, the later one is the news."""
        age = (side.events.times[-1] - side.events.times[edges[-1]]) / _span(side.events)
        return Story(text, strength * (1 + 0.5 * math.exp(-8 * age)), side.relation, edges, names)

    def _told_of(self, side: Side, part: slice) -> str:
        """Such as "Received 14 transfers from 14 customers, all new, 3,120 in all, on 9 March"."""
        count, partners = len(side.edges[part]), np.unique(side.partners[part])
        within = side.events.key[0] == side.events.key[2]
        verb = ("Sent" if within else "Made") if side.sends else "Received"
        edges, whom = counted(count, edge_name(side.events), "edge"), self._whom(side, part)
        start, end = side.times[part][[0, -1]]
        new = np.count_nonzero(~np.isin(partners, side.partners[: part.start]))
        if 2 * new > len(partners) and start - side.events.times[0] > _span(side.events) / 4:
            whom += " (new)" if len(partners) == 1 else f" ({'all' if new == len(partners) else new} new)"
        when = self.calendar.during(start, end)
        if side.typical is None:
            return f"{verb} {edges} {whom} {when}"
        if count == 1:
            return f"{verb} {edges} of {self._total(side, part)} {whom} {when}"
        return f"{verb} {edges} {whom}, {self._total(side, part)} in all, {when}"

    def _habit(self, side: Side, low: int, high: int, with_verb: bool = False) -> str:
        """What the node does, apart from its edges from `low` up to `high`."""
        span, others = _span(side.events), np.r_[:low, high : len(side.edges)]
        sends, sent = ("sends ", "it sent ") if with_verb else ("", "")
        if not len(others):
            return f"{sent}no other in {self.calendar.length(span)}"
        if side.typical is not None and len(others) <= 2:  # too few for a habit, and one may be as odd
            amounts = " and ".join(map(figure, np.sort(side.amounts[others])))
            count = "1 other" if len(others) == 1 else "2 others"
            return f"{sent}only {count} in {self.calendar.length(span)}, of {amounts}"
        rate = f"usually {sends}{self.calendar.rate(len(others), span)}"
        median = float(np.median(side.amounts[others]))
        return rate if side.typical is None else f"{rate}, of about {figure(median)}"

    def _whom(self, side: Side, part: slice) -> str:
        partners, kind = np.unique(side.partners[part]), side.partner_type
        whom = counted(len(partners), kind if self.graph.is_typed else "partner")
        if len(partners) == 1:
            whom = f"{kind} " * self.graph.is_typed + str(self.graph.types[kind].names(partners)[0])
        way = "from" if not side.sends else "to" if kind == self.graph.node_type else "with"
        return f"{way} {whom}"

    def _total(self, side: Side, part: slice) -> str:
        assert side.events.amount is not None
        name, value = side.events.amount.name, float(side.amounts[part].sum())
        # With its cents, a small sum is not taken for a count, as in "7 purchases, 14 in all".
        total = f"{value:.2f}" if 1 <= value < 100 else figure(value)
        return total if name.lower() in ("amount", "value") else f"{total} ({name})"

    def _usual(self, side: Side, low: int, high: int) -> float:
        """The median of the node's other amounts, but no less than everyone's.

        An amount that the same partners had long before or after, such as a salary or a rent, is usual too.
        """
        typical, away = side.typical or 1e-100, _REGULAR * _span(side.events)
        is_away = (side.times < side.times[low] - away) | (side.times > side.times[high - 1] + away)
        regular = side.amounts[is_away & np.isin(side.partners, side.partners[low:high])].max(initial=0)
        return max(
            typical, regular, float(np.median(np.r_[side.amounts[:low], side.amounts[high:], typical]))
        )


def stories_of(graph: Graph, nodes: Indices) -> list[list[Story]]:
    activity = Activity(graph, nodes)
    return [activity.stories(node) for node in nodes.tolist()]


def _typical(events: Events) -> float | None:
    """A column with many negative values, such as a rating, is no amount."""
    if events.amount is None:
        return None
    values = events.amount.values[:: 1 + len(events) // _SAMPLED]
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.any() and np.mean(values < 0) < 0.05 else None


def _span(events: Events) -> float:
    return float(events.times[-1] - events.times[0])


def _last_largest(values: NDArray[np.number]) -> int:
    return len(values) - 1 - int(values[::-1].argmax())


def _repeats(story: Story, other: Story) -> bool:
    """Whether most of the edges of either are in the other."""
    common = np.isin(story.edges, other.edges).sum() * (story.relation == other.relation)
    return bool(2 * common >= min(len(story.edges), len(other.edges)))
