"""What a model keeps of its training edges, so that later edges get the same columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.engine import sample
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.events import EventColumn, Events
from ocgnn_scale.graph.graph import entity_encoding
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import DAY, parse_duration

PERIODS = 6
"""Lengths of time over which edges are counted, at most. The longest is the window."""

_RATIO = 8  # of one period to the next, before rounding
_ROUND_SECONDS = (1, 10, 60, 600, 3600, 6 * 3600, DAY, 3 * DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
_RECENT = 2
_COMMON = 0.03  # a category with this share of the edges gets a column of its own
_MOST_COMMON = 8
_SAMPLED = 100_000


class Number(NamedTuple):
    """A column of numbers. One of dates counts from the edge's own time."""

    name: str
    unit: float
    """A small size, above which the column is taken on a logarithmic scale."""
    median: float
    """It stands in for a gap."""
    has_gaps: bool


class Category(NamedTuple):
    name: str
    common: Sequence[str]


@dataclass(frozen=True)
class Layout:
    """Which columns an edge has. All of it is JSON."""

    key: RelationKey
    in_steps: bool
    span: float
    """From the first edge of training to the last."""
    periods: Sequence[float]
    """Rising. The last is the window."""
    numbers: Sequence[Number]
    amount: str | None
    """The number that is compared with what is usual for the two ends."""
    categories: Sequence[Category]
    node_columns: Sequence[Sequence[int]]
    """For the sources and for the targets, which columns of their `x` come from their own rows."""
    timed: Sequence[RelationKey]
    """The other relations with times that touch the type of either end."""
    untimed: Sequence[RelationKey]
    """Likewise those without times, by their key in `Graph.relations`. They count as known all along."""

    @classmethod
    def fit(cls, graph: EdgeGraph, window: Any = None) -> "Layout":
        events, whole, ends = graph.ranked, graph.whole, graph.key[::2]
        places = sample(len(events), np.random.default_rng(0), _SAMPLED)
        timed = [one for one in whole.events if one.key != events.key and {*one.key[::2]} & {*ends}]
        has_times = {one.key[1] for one in whole.events}
        span = span_of(events)
        return cls(
            events.key,
            events.in_steps,
            span,
            _periods(events, (span or 1.0) if window is None else parse_duration(window, events.in_steps)),
            [_number(events, one, places) for one in events.columns if one.kind != "category"],
            None if events.amount is None else events.amount.name,
            [_category(one, places) for one in events.columns if one.kind == "category"],
            [_own_columns(whole, node_type) for node_type in ends],
            [one.key for one in timed if one.in_steps == events.in_steps],
            [one.key for one in whole.relations if one.target in ends and one.name not in has_times],
        )

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        nested: dict[str, Any] = {
            "key": tuple(saved["key"]),
            "numbers": [Number(*entry) for entry in saved["numbers"]],
            "categories": [Category(*entry) for entry in saved["categories"]],
            "timed": list(map(tuple, saved["timed"])),
            "untimed": list(map(tuple, saved["untimed"])),
        }
        return cls(**saved | nested)

    @property
    def window(self) -> float:
        return self.periods[-1]

    @property
    def recent(self) -> int:
        """The level that stands for "lately". Levels count the periods from the window, which is 0, down."""
        return min(_RECENT, len(self.periods) - 1)

    def period(self, level: int) -> float:
        return self.periods[-1 - level]


def span_of(events: Events) -> float:
    """From the first edge to the last, leaving out placeholders such as 1970-01-01 and 9999-12-31."""
    from ocgnn_scale.datasets.tables.windows import extent  # late, as it brings in DuckDB and Arrow

    times = events.times[np.linspace(0, len(events) - 1, min(len(events), _SAMPLED), dtype=np.int64)]
    first, last = (not events.in_steps and extent(times)) or (times[0], times[-1])
    return float(last - first)


def number_values(events: Events, column: EventColumn, places: Any) -> NDArray[np.float64]:
    values: NDArray[np.float64] = column.values[places]
    return values - events.times[places] if column.kind == "date" else values


def _periods(events: Events, window: float) -> list[float]:
    """Round lengths that shrink from the window down, but not below the step of the table's clock."""
    gaps = np.diff(events.times[:1_000_000])
    tick = float(gaps[gaps > 0].min(initial=window))
    lengths = np.array([size * 10.0**power for power in range(-6, 19) for size in (1, 3)])
    if not events.in_steps:
        lengths = np.concatenate([lengths[lengths < 1], _ROUND_SECONDS])
    wanted = np.maximum(window / _RATIO ** np.arange(1.0, PERIODS), tick)
    nearest = lengths[np.abs(np.log(wanted[:, None] / lengths)).argmin(1)]
    return [*np.unique(nearest[2 * nearest <= window]).tolist(), window]


def _number(events: Events, column: EventColumn, places: NDArray[np.int64]) -> Number:
    values = number_values(events, column, places)
    known = values[np.isfinite(values)]
    sizes = np.abs(known[known != 0])
    unit = float(np.quantile(sizes, 0.05).clip(1e-20, 1e20)) if len(sizes) else 1.0
    return Number(column.name, unit, float(np.median(known)) if len(known) else 0.0, len(known) < len(values))


def _category(column: EventColumn, places: NDArray[np.int64]) -> Category:
    codes = column.values[places]
    counts = np.bincount(codes[np.isfinite(codes)].astype(np.int64), minlength=len(column.categories))
    shares = counts[: len(column.categories)] / len(codes)
    common = [code for code in np.argsort(-shares, kind="stable")[:_MOST_COMMON] if shares[code] >= _COMMON]
    return Category(column.name, [column.categories[code] for code in common])


def _own_columns(graph: Graph, node_type: str) -> list[int]:
    """Statistics of a node's edges are left out, and so are its dates, which count back from the export's
    end. Both would bring in what happened after an edge."""
    width, saved = graph.types[node_type].num_features, entity_encoding(graph.encoding, node_type)
    if not saved:
        return list(range(width))
    encoding = Encoding.from_json(saved)
    place = width - sum(len(encoder.features) for encoder in encoding.encoders)
    own = list(range(place))  # an object's own x comes first
    for field, encoder in zip(encoding.node_fields, encoding.encoders, strict=False):
        own += range(place, place + len(encoder.features)) if field.kind != "date" else ()
        place += len(encoder.features)
    return own
