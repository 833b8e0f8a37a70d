"""From scores to flags: split conformal p-values, or an alert budget where no node is known to be normal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.engine import Fitted, Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.memory import allocate, row_chunks
from ocgnn_scale.system.threads import in_threads

DEFAULT_RATE = 0.05

_BUDGET_POINTS = 100_000  # order statistics kept of the training graph's scores
_MANY = 1 / 3  # more of a graph than this is seldom anomalous
_ROUNDING = 1e-9  # 0.07 * 100 must count as 7, and 0.29 * 100 as 29


@dataclass(frozen=True)
class Conformal:
    """p = (1 + held-out normals that score at least as high) / (1 + held-out normals).

    A normal node that is exchangeable with them has p ≤ α with probability at most α, whatever the model.
    """

    scores: NDArray[np.float32]
    """Of the held-out normals, rising."""

    @property
    def default_rate(self) -> float:
        return max(DEFAULT_RATE, 1 / (len(self.scores) + 1))

    def threshold(self, rate: float) -> float:
        """A score is above this exactly when its p-value is at most `rate`."""
        require_normals(len(self.scores), rate)
        rank = math.floor(rate * (len(self.scores) + 1) + _ROUNDING)
        return float(self.scores[-min(rank, len(self.scores))])

    def p_values(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        found = allocate(len(scores), np.float64)

        def fill(rows: slice) -> None:
            at_least = len(self.scores) - self.scores.searchsorted(scores[rows], "left")
            found[rows] = (1 + at_least) / (1 + len(self.scores))

        list(in_threads(fill, row_chunks(len(scores), 64)))
        return found

    def describe(self, rate: float) -> str:
        count = len(self.scores)
        if rate == self.default_rate > DEFAULT_RATE:
            return (
                f"The false-alarm rate is {percent(rate)}, the least that {count} held-out normals allow; "
                f"{percent(DEFAULT_RATE)} needs {_needed(DEFAULT_RATE)}."
            )
        return f"The threshold keeps false alarms to {percent(rate)}, going by {count:,} held-out normals."


@dataclass(frozen=True)
class Budget:
    """Flags what lies in the top share of the training graph's scores. It promises nothing about errors."""

    scores: NDArray[np.float32]
    """Evenly spaced order statistics of those scores, rising."""

    default_rate: float = DEFAULT_RATE

    @classmethod
    def of(cls, scores: NDArray[np.float32]) -> "Budget":
        places = np.linspace(0, len(scores) - 1, min(len(scores), _BUDGET_POINTS))
        return cls(np.sort(scores)[places.round().astype(np.int64)])

    def threshold(self, rate: float) -> float:
        above = max(1, round(rate * len(self.scores)))
        return float(self.scores[max(0, len(self.scores) - 1 - above)])

    def describe(self, rate: float) -> str:
        return (
            f"The top {percent(rate)} of nodes are flagged, as an alert budget: "
            "with no normals held out there is no false-alarm rate, and no p-value."
        )


@dataclass(frozen=True)
class Cut:
    """How the scores of one graph become flags and p-values."""

    threshold: float | None
    """Scores above this are flagged. With None, none is."""
    normals: Conformal | None

    def columns(self, scores: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        flagged = np.zeros(len(scores), bool) if self.threshold is None else scores > self.threshold
        return {"flagged": flagged} | ({"p_value": self.normals.p_values(scores)} if self.normals else {})


class Calibrator(Fitted):
    """Sets the threshold: on held-out normals where there are any, and else as an alert budget."""

    held_out_scores: Tensor
    budget_scores: Tensor
    adapts = True
    """Whether the threshold is set again on a graph that has drifted."""

    def __init__(self, rate: float | None, budget: float = DEFAULT_RATE) -> None:
        """`rate` is the user's false-alarm rate, and `budget` the share to flag where nothing else says."""
        super().__init__()
        self.rate, self.budget = rate, budget

    def check(self, held_out: Nodes | None) -> None:
        """Refuse, before any work is done, a rate that the held-out normals are too few for."""
        if held_out is not None and self.rate is not None:
            require_normals(len(held_out), self.rate)

    def fit(self, scores: NDArray[np.float32], held_out: Nodes | None) -> None:
        if held_out is not None and len(held_out):
            self.held_out_scores = torch.from_numpy(np.sort(scores[held_out]))
        else:
            self.budget_scores = torch.from_numpy(Budget.of(scores).scores)

    def threshold(self, rate: float | None = None) -> float | None:
        """Scores above this are flagged. A rate of None is the model's own."""
        return self._rule.threshold(self.rate_or_default(rate))

    def rate_or_default(self, rate: float | None = None) -> float:
        return rate or self.rate or self._rule.default_rate

    def cut(self, rate: float | None = None) -> Cut:
        """For the training graph, and any graph that has not drifted from it."""
        normals = Conformal(self.held_out_scores.numpy()) if hasattr(self, "held_out_scores") else None
        return Cut(self.threshold(rate), normals)

    def describe(self, scores: NDArray[np.float32]) -> list[str]:
        """What the user should know about the flags of the training graph, which has these `scores`."""
        rate, flagged = self.rate_or_default(), self.cut().columns(scores)["flagged"].mean()
        notes = [self._rule.describe(rate)]
        chance = 0.5 / math.sqrt(len(self._rule.scores))  # a threshold from a few normals is often far off
        if isinstance(self._rule, Conformal) and flagged > max(_MANY, 2 * rate) + chance:
            notes.append(
                f"The known normals are unlike {'most' if flagged > 0.5 else 'much'} of the graph, so "
                f"{flagged:.0%} of its nodes are flagged. The false-alarm rate holds only for nodes like the "
                "known ones. Unless so many really are anomalous, give normals that are drawn at random "
                "from all kinds of node, or give none."
            )
        return notes

    @property
    def _rule(self) -> Conformal | Budget:
        if hasattr(self, "held_out_scores"):
            return Conformal(self.held_out_scores.numpy())
        return Budget(self.budget_scores.numpy(), self.budget)


class FixedThreshold(Calibrator):
    """For a model that holds no normals out. With a threshold of None it flags nothing."""

    adapts = False

    def __init__(self, rate: float | None, threshold: float | None = None) -> None:
        super().__init__(rate)
        self.fixed = threshold

    def check(self, held_out: Nodes | None) -> None:
        self.threshold(self.rate)

    def fit(self, scores: NDArray[np.float32], held_out: Nodes | None) -> None:
        pass

    def threshold(self, rate: float | None = None) -> float | None:
        if rate is not None:
            raise InputError("this model holds no normals out, so it cannot keep a false-alarm rate")
        return self.fixed

    def describe(self, scores: NDArray[np.float32]) -> list[str]:
        return []


def require_normals(held_out: int, rate: float) -> None:
    """Refuse a rate below the smallest p-value."""
    if rate * (held_out + 1) + _ROUNDING < 1:
        raise InputError(
            f"a false-alarm rate of {rate:g} needs at least {_needed(rate):,} held-out normals, or about "
            f"{5 * _needed(rate):,} known normals, and there are {held_out:,} held out; "
            "give more normals, or a higher rate"
        )


def _needed(rate: float) -> int:
    return math.ceil((1 - _ROUNDING) / max(rate, 1e-18)) - 1


def percent(rate: float) -> str:
    return f"{100 * rate:.3g}%"
