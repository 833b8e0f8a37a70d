"""Which stretch of time is read of each relation.

A window that the user gives counts back from `until`, or else from the last edge. Without one, a model reads
of each relation as much as it saw in training, counted back from the last edge before `until`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.clocks import require_one_kind
from ocgnn_scale.datasets.tables.encoding import Period
from ocgnn_scale.datasets.tables.measures import latest
from ocgnn_scale.datasets.tables.selection import Selection
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import DAY, Duration, format_duration, format_moment, parse_duration

SHORTEST = 0.5
"""An export that covers less than this share of the model's window is too short for it."""

_SLACK = 1.01  # two exports of one day each differ by a few seconds
_SAMPLE = 1 << 16


@dataclass
class Windows:
    """Times are in the unit of the records, where a step counts as a day."""

    starts: dict[RelationKey, float] = field(default_factory=dict)
    """The first moment to read, for the relations that have earlier rows."""
    lengths: dict[RelationKey, float] = field(default_factory=dict)
    """From the first row that is read of each timed relation to the end of the export."""
    given: float = 0.0
    notes: list[str] = field(default_factory=list)


def choose(
    relations: Mapping[RelationKey, Selection],
    periods: Mapping[RelationKey, Period],
    until: float,
    window: Duration | None,
    *,
    refuse_short: bool,
) -> Windows:
    """The `relations` end before `until`, and a model has kept `periods` of them."""
    clocks = {name: rows.clock for name, rows in relations.items() if rows.clock}
    found = Windows(given=max((period.window for period in periods.values()), default=0.0))
    if window is not None:
        require_one_kind(
            {clock.in_steps for clock in clocks.values()}, next(iter(relations.values())).rows.origin
        )
        clock = next(iter(clocks.values()))
        found.given = parse_duration(window, clock.in_steps) * clock.time_unit
    extents = {name: span for name in clocks if (span := extent(relations[name].times))}
    busiest = max(periods, key=lambda name: periods[name].rows * (name in extents), default=None)
    for name, (first, _) in extents.items():
        clock, period, origin = clocks[name], periods.get(name), relations[name].rows.origin
        end = max(last for other, (_, last) in extents.items() if clocks[other].in_steps == clock.in_steps)
        length = found.lengths[name] = end - first
        start, wanted = -np.inf, found.given or (period.length if period else np.inf)
        if found.given:
            start = until - wanted if until < np.inf else np.nextafter(end - wanted, np.inf)
        elif length > _SLACK * wanted:
            start = end - wanted
        times = relations[name].times
        if start > np.nanmin(times):
            first = max(first, np.min(times, where=times >= start, initial=end))
            found.starts[name], found.lengths[name] = start, end - first
            since = format_moment(np.ceil(start / clock.time_unit - 1e-3), clock.in_steps)
            found.notes.append(
                f"{origin}: covers {_length(length, clock.in_steps)}, of which a window of "
                f"{_length(wanted, clock.in_steps)} is read, from about {since}"
            )
        if not period:
            continue
        usual = period.window or period.length
        if name == busiest and max(wanted, usual) > _SLACK * min(wanted, usual):
            found.notes.append(
                f"The model was trained on {_length(usual, clock.in_steps)}, so a window of "
                f"{_length(wanted, clock.in_steps)} gives other counts and totals than it knows."
            )
        if refuse_short and end - first < SHORTEST * period.length * min(wanted / (usual or 1), 1):
            complaint = _too_short(origin, end - first, min(wanted, usual), clock.in_steps)
            if name != busiest:
                found.notes.append(complaint.partition(";")[0])
            elif found.given and SHORTEST * wanted < until - end < np.inf and name in found.starts:
                last = format_moment(end / clock.time_unit, clock.in_steps)
                raise InputError(
                    f"{origin}: ends at {last}, so it covers only {_length(end - first, clock.in_steps)} of "
                    f"the {_length(wanted, clock.in_steps)} before --until; give the later rows too, or "
                    "correct --until"
                )
            else:
                raise InputError(complaint)
    return found


def _too_short(origin: str, length: float, wanted: float, in_steps: bool) -> str:
    enough = np.ceil(length / DAY) or 1
    short = f"{enough:.0f}" + "d" * (not in_steps)
    return (
        f"{origin}: covers {_length(length, in_steps)}, but the model reads {_length(wanted, in_steps)}, so "
        f"its counts and totals would be too low; give the earlier rows too (repeat --edges, or keep a store "
        f"with prepare --append), or train with a shorter window, such as --window {short}"
    )


def _length(length: float, in_steps: bool) -> str:
    return format_duration(length / DAY if in_steps else round(length), in_steps, rounded=True)


def extent(times: NDArray[np.float64]) -> tuple[float, float] | None:
    """The first and the last time, leaving out placeholders such as 1970-01-01 and 9999-12-31."""
    first, last = np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)
    if first > last:
        return None
    sample = times[:: len(times) // _SAMPLE + 1]  # only a time far beyond these calls for a sort of all
    return (
        first if abs(-latest(-sample) - first) <= DAY else -latest(-times),
        last if abs(last - latest(sample)) <= DAY else latest(times),
    )
