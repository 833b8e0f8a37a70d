"""The head of the preset for edges."""

import torch

from ocgnn_scale.decision.weighted_sum import WeightedSum
from ocgnn_scale.detectors.detector import LearnedDetector
from ocgnn_scale.engine import Executor

_RESERVED = 0.4


class EdgeSum(WeightedSum):
    """A part of the weight is reserved for the detectors that need no labels, whatever the evidence says.

    The edges to be scored come after those that were learned from, and their anomalies may be of a new kind.
    """

    def fit(self, run: Executor) -> None:
        super().fit(run)
        fixed = torch.tensor(
            [one.prior * (not isinstance(one, LearnedDetector)) for one in self._detectors(run)]
        )
        self.weights = (1 - _RESERVED) * self.weights + _RESERVED * fixed / fixed.sum()
