"""The columns of edges, from one pass in order of time.

An edge's history is the edges of the window before it. Of its own moment, that includes those that stand
before it in its table, and none of another relation.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ocgnn_scale.errors import InputError
from ocgnn_scale.features.edges.layout import Category, Layout, Number, number_values
from ocgnn_scale.features.edges.windows import Array, CountWindow, KeyWindow, Summary
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.events import EventColumn, Events
from ocgnn_scale.graph.pairs import number_pairs
from ocgnn_scale.graph.relation import RelationKey, side_name
from ocgnn_scale.graph.times import format_duration
from ocgnn_scale.system import memory

ENDS = ("source", "target")
TIME, SINCE_LAST = "time ", "time since the last "
"""How the labels of lengths of time begin."""

# Each of `Counts`: what it is called, and at which levels of `Layout.period` it is taken.
_COUNTS = {
    "from_source": ("edges from the source", range(6)),
    "to_target": ("edges to the target", range(6)),
    "pair": ("edges of this pair", range(6)),
    "targets_of_source": ("distinct targets of the source", (0, 2)),
    "sources_of_target": ("distinct sources of the target", (0, 2)),
}
_COUNTS_WITHIN_A_TYPE = {
    "to_source": ("edges to the source", range(4)),
    "from_target": ("edges from the target", range(4)),
    "back": ("edges in the other direction", (0,)),
    "sources_of_source": ("distinct senders to the source", (0,)),
    "targets_of_target": ("distinct recipients of the target", (0,)),
    "mutual_of_source": ("two-way partners of the source", (0,)),
    "mutual_of_target": ("two-way partners of the target", (0,)),
}
_RATES = {"from_source": (1, 2, 3), "to_target": (1, 2, 3), "pair": (1, 2, 3)}
_RATIO_UNIT = 0.05
_LARGEST = 1e30


class Column(NamedTuple):
    """One column at some edges, in the user's units."""

    label: str
    values: Array
    unit: float = 1.0
    """The model takes the column as log(1 + value / unit)."""
    role: str = ""
    """How the detectors find it."""


Part = Callable[[Array], Iterator[Column]]


class History:
    """Computes the columns of a graph's edges. They are asked for by rising place, in any number of calls."""

    def __init__(self, layout: Layout, graph: EdgeGraph) -> None:
        self.layout, self.graph, self.events = layout, graph, graph.ranked
        if self.events.in_steps != layout.in_steps:
            found, wanted = ("step numbers", "dates")[:: 1 if self.events.in_steps else -1]
            raise InputError(f"the edges' times are {found}, but the model was trained on {wanted}")
        self.ends = self.events.sources, self.events.targets
        self.sizes = graph.whole.types[graph.key[0]].num_nodes, graph.whole.types[graph.key[2]].num_nodes
        self.is_one_type = graph.key[0] == graph.key[2]
        self.amount = next((one for one in layout.numbers if one.name == layout.amount), None)
        self.logs = None if self.amount is None else self._logs(self.amount)
        self.recent = layout.period(layout.recent)
        self._lengths = {one: format_duration(one, layout.in_steps, rounded=True) for one in layout.periods}
        self.parts: list[Part] = [
            partial(own_columns, layout, self.events),
            *map(self._counts, range(len(layout.periods))),
            self._ends_and_pair(),
            *map(self._category, layout.categories),
            *(part for key in layout.timed for part in self._other_relation(key)),
            self._node_columns,
        ]

    def columns(self, places: Array) -> list[Column]:
        columns = [column for part in self.parts for column in part(places)]
        return [*columns, *self._rates({column.role: column for column in columns})]

    def _rates(self, counts: dict[str, Column]) -> Iterator[Column]:
        """Counts of short periods over what the rate of the whole window would give, with 1 added to both."""
        for name, levels in _RATES.items():
            for level in levels[: len(self.layout.periods) - 1]:
                now, share = counts[f"{name} {level}"], self.layout.period(level) / self.layout.window
                ratios = (now.values + 1) / (counts[f"{name} 0"].values * np.float32(share) + 1)
                yield Column(f"{now.label} as a multiple of the usual", ratios, _RATIO_UNIT)

    def _counts(self, level: int) -> Part:
        period = self.layout.period(level)
        window = CountWindow(self.events, self.sizes, self.graph.pairs, period)
        kinds = _COUNTS | (_COUNTS_WITHIN_A_TYPE if self.is_one_type else {})

        def columns(places: Array) -> Iterator[Column]:
            counts = window(places)._asdict()
            for name, (label, levels) in kinds.items():
                if level in levels:
                    yield Column(f"{label} {self._within(period)}", counts[name], role=f"{name} {level}")

        return columns

    def _ends_and_pair(self) -> Part:
        """For each kind of earlier edge: how long ago those were, and this edge's amount against theirs."""
        (sources, targets), (pairs, num_pairs), times = self.ends, self.graph.pairs, self.events.times
        sent, received, by_pair = (
            KeyWindow(times, keys, size, self.layout.window, self.logs)
            for keys, size in zip((sources, targets, pairs), (*self.sizes, num_pairs), strict=True)
        )

        def columns(places: Array) -> Iterator[Column]:
            source, target, pair, moments = sources[places], targets[places], pairs[places], times[places]
            asked = [
                (sent, {"from the source": source, "from the target": target}),
                (received, {"to the target": target, "to the source": source}),
                (by_pair, {"of this pair": pair, "in the other direction": pair ^ 1}),
            ]
            for window, keys in asked:  # the second kind needs both ends to be of one type
                found = window.at_several([*keys.values()][: 1 + self.is_one_type], moments, places)
                for kind, summary in zip(keys, found, strict=False):
                    yield from self._earlier(kind, summary, places)

        return columns

    def _earlier(self, kind: str, found: Summary, places: Array) -> Iterator[Column]:
        yield self._duration(f"{SINCE_LAST}edge {kind}", found.since_last)
        if kind.endswith(ENDS):
            yield self._duration(f"{TIME}since the average edge {kind}", found.mean_age)
        if self.amount and kind == "to the source":  # money that passes straight through
            yield self._ratio(f"that of the last edge {kind}", found, found.last_value, places)
        elif self.amount and kind != "in the other direction":
            usual = self._ratio(f"the usual {kind}", found, found.mean_value, places)
            yield usual._replace(role="amount ratio" * (kind in ("from the source", "to the target")))

    def _category(self, category: Category) -> Part:
        column, times, name = (
            _column(self.events, category.name, is_category=True),
            self.events.times,
            category.name,
        )
        codes, size = memory.allocate(len(times), np.int32), len(column.categories) + 2
        for rows in memory.row_chunks(len(times), 8):
            codes[rows] = np.nan_to_num(column.values[rows], nan=size - 1, posinf=size - 1).clip(0, size - 1)
        with_source, combinations = number_pairs(self.ends[0], codes)
        lately = KeyWindow(times, codes, size, self.recent, None)
        ever = KeyWindow(times, codes, size, self.layout.window, self.logs)
        by_source = KeyWindow(times, with_source, combinations, self.layout.window, None)
        code_of = {value: code for code, value in enumerate(column.categories)}

        def columns(places: Array) -> Iterator[Column]:
            own, moments, within = codes[places], times[places], self._within(self.layout.window)
            for value in category.common:
                yield Column(f"{name} = {value}", own == code_of.get(value, -1))
            found = ever(own, moments, places)
            yield Column(f"edges with this {name} {within}", found.number)
            recently = lately(own, moments, places).number
            yield Column(f"edges with this {name} {self._within(self.recent)}", recently)
            of_source = by_source(with_source[places], moments, places).number
            yield Column(f"edges from the source with this {name} {within}", of_source)
            if self.amount:
                yield self._ratio(f"the usual with this {name}", found, found.mean_value, places)

        return columns

    def _other_relation(self, key: RelationKey) -> Iterator[Part]:
        """What each end did in another relation. One that the graph lacks counts as having no edges."""
        found = next((one for one in self.graph.whole.events if one.key == key), None)
        other = self.events.between(0, 0) if found is None else found

        def columns(end: int, name: str, windows: list[KeyWindow], places: Array) -> Iterator[Column]:
            moments = self.events.times[places]
            asked = self.ends[end][places], moments, other.times.searchsorted(moments)
            lately, ever = (window(*asked) for window in windows)
            yield Column(f"{name} {self._within(self.layout.window)}", ever.number)
            yield Column(f"{name} {self._within(self.recent)}", lately.number)
            yield self._duration(f"{SINCE_LAST}{name}", ever.since_last)

        for end in (0, 1):
            for side, keys in enumerate((other.sources, other.targets)):
                if key[2 * side] == self.graph.key[2 * end]:
                    name = f"{side_name(key[1], key[2 - 2 * side], not side)} of the {ENDS[end]}"
                    lengths = self.recent, self.layout.window
                    windows = [KeyWindow(other.times, keys, self.sizes[end], one, None) for one in lengths]
                    yield partial(columns, end, name, windows)

    def _node_columns(self, places: Array) -> Iterator[Column]:
        whole = self.graph.whole
        relations = {relation.key: relation for relation in whole.relations}
        for end, own in enumerate(self.layout.node_columns):
            nodes, node_type = self.ends[end][places], self.graph.key[2 * end]
            part: Graph = whole.types[node_type]
            if own and part.num_features <= max(own):
                raise InputError(f"the type {node_type!r} lacks features that the model was trained on")
            rows = part.rows(nodes) if own else None
            for j in own:
                name = part.feature_names[j] if part.feature_names else f"feature {j}"
                yield Column(f"the {ENDS[end]}'s {name}", rows[:, j])  # type: ignore[index]
            for key in (key for key in self.layout.untimed if key[2] == node_type):
                degrees = relations[key].degrees[nodes] if key in relations else np.zeros(len(nodes))
                yield Column(f"the {ENDS[end]}'s partners in {key[1]}", degrees)

    def _logs(self, number: Number) -> Array:
        """The amounts on a logarithmic scale, rounded so that their sums are exact."""
        column, logs = (
            _column(self.events, number.name, is_category=False),
            memory.allocate(len(self.events), np.float32),
        )
        for rows in memory.row_chunks(len(logs), 64):
            values = np.where(np.isfinite(column.values[rows]), column.values[rows], number.median)
            sizes = np.abs(values).clip(max=_LARGEST) + _RATIO_UNIT * number.unit
            logs[rows] = np.rint(1024 * np.log(sizes)) / 1024
        return logs

    def _ratio(self, what: str, found: Summary, others: Array, places: Array) -> Column:
        """The size of the edge's amount over that of others. With no others it is 1."""
        assert self.amount is not None and self.logs is not None
        logs = np.where(found.number > 0, self.logs[places] - others, 0).clip(-40, 40)
        return Column(f"{self.amount.name} as a multiple of {what}", np.exp(logs), _RATIO_UNIT)

    def _duration(self, label: str, values: Array) -> Column:
        return Column(label, values, self.layout.periods[0])

    def _within(self, period: float) -> str:
        return f"in the last {self._lengths[period]}"


def by_column(columns: list[Column], count: int) -> Array:
    """[columns, count] their values. A long row of one column is what vector instructions work best on."""
    values = np.empty((len(columns), count), np.float32)
    for row, column in zip(values, columns, strict=True):
        row[:] = column.values
    return values


def as_graph(x: Array, labels: Sequence[str], directed: bool = False) -> Graph:
    """A graph without links that has a node for each row of x, which holds the columns of an edge."""
    x, count = np.ascontiguousarray(x), len(x)
    return Graph(
        np.zeros(count + 1, np.int64),
        np.empty(0, np.int32),
        x,
        feature_names=tuple(labels),
        directed=directed,
    )


def own_columns(layout: Layout, events: Events, places: Array) -> Iterator[Column]:
    """The numbers in some edges' own rows."""
    for number in layout.numbers:
        column = _column(events, number.name, is_category=False)
        values = number_values(events, column, places)
        gaps, label = ~np.isfinite(values), number.name
        if column.kind == "date":
            label = f"{TIME}from the edge to its {label}"
        filled = np.where(gaps, number.median, values).clip(-_LARGEST, _LARGEST)
        yield Column(label, filled, number.unit, "amount" * (number.name == layout.amount))
        if number.has_gaps:
            yield Column(f"{number.name} is missing", gaps)


def _column(events: Events, name: str, *, is_category: bool) -> EventColumn:
    for column in events.columns:
        if column.name == name and (column.kind == "category") == is_category:
            return column
    kind = "categories" if is_category else "numbers"
    raise InputError(f"the edges have no column of {kind} {name!r}, which the model was trained on")
