"""A desk spends a budget of alerts each period, and never alerts anyone twice."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.budget import highest
from ocgnn_scale.engine import Nodes


class Alerts(NamedTuple):
    """Those of one period, highest first."""

    nodes: Nodes
    """Positions in the whole graph."""
    scores: NDArray[Any]


class Hits(NamedTuple):
    """The alerts on those that the truth lists."""

    nodes: Nodes
    periods: Nodes
    chances: NDArray[np.float64]
    """The probability of each alert, which is 1 unless alerts are drawn at random."""


class RankingDesk:
    """Alerts the highest scores."""

    def __init__(self, top: int, allowed: NDArray[np.bool_], listed: NDArray[np.bool_]) -> None:
        """`allowed` may be alerted, and `listed` are in the truth. Both are masks over the whole graph."""
        self.top, self.waiting, self.listed = top, allowed.copy(), listed
        self.alerts: list[Alerts] = []

    def review(self, nodes: Nodes, scores: NDArray[Any]) -> None:
        """Spend the next period's budget on `nodes`."""
        rows = highest(scores, self.top, self.waiting[nodes])
        self.waiting[nodes[rows]] = False
        self.alerts.append(Alerts(nodes[rows], scores[rows]))

    @property
    def counts(self) -> list[int]:
        """How many alerts each period had."""
        return [len(alerts.nodes) for alerts in self.alerts]

    @property
    def alerted(self) -> Nodes:
        return np.concatenate([alerts.nodes for alerts in self.alerts])

    def hits(self) -> Hits:
        nodes = self.alerted
        periods, listed = np.repeat(np.arange(len(self.alerts)), self.counts), self.listed[nodes]
        return Hits(nodes[listed], periods[listed], np.ones(listed.sum()))


class RandomDesk:
    """Alerts at random. It follows the probabilities and draws nothing, so its figures are expectations."""

    def __init__(self, top: int, allowed: NDArray[np.bool_], listed: NDArray[np.bool_]) -> None:
        self.top, self.listed = top, listed
        self.waiting = allowed.astype(np.float64)  # the probability of not having been alerted yet
        self.counts: list[int] = []
        self._hits: list[Hits] = []

    def review(self, nodes: Nodes) -> None:
        left = float(self.waiting[nodes].sum())
        share = 1.0 if left <= self.top else self.top / left
        listed = nodes[self.listed[nodes]]
        self._hits.append(Hits(listed, np.full(len(listed), len(self.counts)), share * self.waiting[listed]))
        self.waiting[nodes] *= 1 - share
        self.counts.append(round(share * left))

    def hits(self) -> Hits:
        return Hits(*map(np.concatenate, zip(*self._hits, strict=True)))
