"""From scores to flags: split conformal p-values, or an alert budget where no node is known to be normal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError

DEFAULT_RATE = 0.05

_BUDGET_POINTS = 100_000  # order statistics kept of the training graph's scores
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
        at_least = len(self.scores) - self.scores.searchsorted(scores, "left")
        return (1 + at_least) / (1 + len(self.scores))

    def describe(self, rate: float) -> str:
        count = len(self.scores)
        if rate == self.default_rate > DEFAULT_RATE:
            return (
                f"The false-alarm rate is {_percent(rate)}, the least that {count} held-out normals allow; "
                f"{_percent(DEFAULT_RATE)} needs {_needed(DEFAULT_RATE)}."
            )
        return f"The threshold keeps false alarms to {_percent(rate)}, going by {count:,} held-out normals."


@dataclass(frozen=True)
class Budget:
    """Flags what lies in the top share of the training graph's scores. It promises nothing about errors."""

    scores: NDArray[np.float32]
    """Evenly spaced order statistics of those scores, rising."""

    default_rate = DEFAULT_RATE

    @classmethod
    def of(cls, scores: NDArray[np.float32]) -> "Budget":
        places = np.linspace(0, len(scores) - 1, min(len(scores), _BUDGET_POINTS))
        return cls(np.sort(scores)[places.round().astype(np.int64)])

    def threshold(self, rate: float) -> float:
        above = max(1, round(rate * len(self.scores)))
        return float(self.scores[max(0, len(self.scores) - 1 - above)])

    def describe(self, rate: float) -> str:
        return (
            f"The top {_percent(rate)} of nodes are flagged, as an alert budget: "
            "with no normals held out there is no false-alarm rate, and no p-value."
        )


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


def _percent(rate: float) -> str:
    return f"{100 * rate:.3g}%"
