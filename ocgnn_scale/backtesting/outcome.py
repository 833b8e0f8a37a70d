"""What each method of a back-test caught, how early, and at what precision."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.backtesting.desks import Hits
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.engine import Nodes
from ocgnn_scale.estimator import OCGNN
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.times import format_duration, format_moment

MODEL, RANDOM = "ocgnn-scale", "random choice"

_IN_WORDS = {"1h": "an hour", "1d": "a day", "7d": "a week"}


@dataclass(frozen=True)
class Periods:
    """Period i reaches from the end of the one before it, or from `start`, up to `ends[i]`."""

    start: float
    every: float
    ends: NDArray[np.float64]
    in_steps: bool

    def moment(self, time: float) -> str:
        return format_moment(time, self.in_steps)

    def length(self, duration: float) -> str:
        return format_duration(duration, self.in_steps, rounded=True)


@dataclass(frozen=True)
class Outcome:
    """Of one method at one budget. For random choice, the counts are expectations."""

    method: str
    top: int
    alerts: int
    caught: float
    """New cases that were alerted after they began. A case is new if it began in the replayed time."""
    recall: float | None
    """That as a share of the new cases."""
    older: float
    """Alerts on cases that began before the replay, and that training was not told of."""
    too_early: float
    """Alerts on those that went bad only later. They count as false alarms."""
    precision: float | None
    """The share of the alerts that were on a case which had begun, new or older."""
    median_delay: float | None
    """From the start of a case that was caught to its alert, in seconds or steps."""
    caught_by_period: list[float]
    """How many had been caught by the end of each period."""
    caught_within: list[float]
    """How many were caught in the period in which they began, within two periods, and so on."""

    @classmethod
    def of(
        cls, method: str, top: int, alerts: int, hits: Hits, began: NDArray[np.float64], periods: Periods
    ) -> "Outcome":
        """`began` has the time at which each node went bad, or infinity."""
        starts, alerted = began[hits.nodes], periods.ends[hits.periods]
        is_bad = starts < alerted
        is_new = is_bad & (starts >= periods.start)
        chances, delays = hits.chances[is_new], (alerted - starts)[is_new]
        waited = hits.periods[is_new] - periods.ends.searchsorted(starts[is_new], "right")
        caught, cases = float(chances.sum()), count_new(began, periods)
        older = float(hits.chances[is_bad & ~is_new].sum())

        def running(places: NDArray[np.int64]) -> list[float]:
            return list(np.bincount(places, chances, len(periods.ends)).cumsum().round(3).tolist())

        return cls(
            method,
            top,
            alerts,
            round(caught, 3),
            caught / cases if cases else None,
            round(older, 3),
            round(float(hits.chances[~is_bad].sum()), 3),
            (caught + older) / alerts if alerts else None,
            _median(delays, chances) if caught else None,
            running(hits.periods[is_new]),
            running(waited),
        )


@dataclass(frozen=True, repr=False)
class Backtest:
    """Printing it gives the table."""

    outcomes: tuple[Outcome, ...]
    """For each budget: the model's, the baselines', and that of random choice."""
    graph: Graph
    alerted: Nodes
    """The position in `graph` of each of the model's alerts, by budget, period and rank."""
    columns: Columns
    """The rest of alerts.csv."""
    periods: Periods
    begun_by_period: list[int]
    """How many new cases had begun by the end of each period."""
    notes: tuple[str, ...]
    detector: OCGNN
    """The detector that was trained."""

    @property
    def alerts(self) -> Columns:
        """The model's alerts at every budget, with their ids. `pandas.DataFrame` takes it as it is."""
        return {"edge" if self.ranks_edges else "node": self.graph.names(self.alerted)} | self.columns

    @property
    def ranks_edges(self) -> bool:
        return isinstance(self.graph, EdgeGraph)

    @property
    def cases(self) -> int:
        """How many new cases there were to catch."""
        return self.begun_by_period[-1]

    @property
    def budgets(self) -> list[int]:
        return list(dict.fromkeys(outcome.top for outcome in self.outcomes))

    def outcome(self, method: str = MODEL, top: int | None = None) -> Outcome:
        """By default the model's, at the first budget."""
        return {(one.method, one.top): one for one in self.outcomes}[method, top or self.budgets[0]]

    def summary(self) -> dict[str, Any]:
        """All but the alerts, as JSON."""
        periods = self.periods
        return {
            "from": periods.moment(periods.start),
            "every": format_duration(periods.every, periods.in_steps),
            "period_ends": [periods.moment(end) for end in periods.ends.tolist()],
            "cases": self.cases,
            "begun_by_period": self.begun_by_period,
            "outcomes": list(map(asdict, self.outcomes)),
            "notes": list(self.notes),
        }

    def table(self, top: int) -> list[list[str]]:
        """The headings and a row for each method. An edge is caught in its own period or not at all."""
        rows = [
            ["Method", f"Caught of {self.cases:,}", "Precision", "Median delay", "Older cases", "Too early"]
        ]
        for one in self.outcomes:
            if one.top == top:
                digits = int(one.method == RANDOM)
                caught = f"{one.caught:,.{digits}f}" + ("" if one.recall is None else f" ({one.recall:.0%})")
                precision = "-" if one.precision is None else f"{one.precision:.1%}"
                delay = "-" if one.median_delay is None else self.periods.length(one.median_delay)
                others = (f"{count:,.{digits}f}" for count in (one.older, one.too_early))
                rows.append([one.method, caught, precision, delay, *others])
        return [row[:3] for row in rows] if self.ranks_edges else rows

    def heading(self, top: int) -> str:
        every = self.periods.length(self.periods.every)
        every = _IN_WORDS.get(every, f"every {every}")
        return f"{top:,} alert{'s' * (top > 1)} {every}, {self.outcome(top=top).alerts:,} in all"

    def save(self, folder: str | os.PathLike[str], title: str = "") -> None:
        """Write alerts.csv, backtest.json and backtest.html, in place of an earlier back-test's."""
        from ocgnn_scale.backtesting.files import write_files

        write_files(self, Path(folder), title)

    def __str__(self) -> str:
        lines = list(self.notes)
        for top in self.budgets:
            rows = self.table(top)
            first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
            lines += ["", self.heading(top)]
            lines += ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
        return "\n".join(lines)

    __repr__ = __str__


def count_new(began: NDArray[np.float64], periods: Periods) -> int:
    return int(np.count_nonzero((began >= periods.start) & (began < periods.ends[-1])))


def _median(values: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    order = values.argsort()
    reached = weights[order].cumsum()
    lower, upper = (reached.searchsorted(reached[-1] / 2, side) for side in ("left", "right"))
    return float(values[order[[lower, upper]]].mean())
