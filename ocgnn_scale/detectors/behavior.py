"""Whether a node's recent or busiest period stands out, on any of the columns that tables with dates give."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk, Executor, Split
from ocgnn_scale.features.ranks import ROUNDING

_ORDINARY = 3.0  # a value that more than e⁻³ of the nodes reach, or about 5%, adds nothing
_BESIDE_CASES = 0.15
_KNOTS = 8
_FEWEST = 4  # nodes at or beyond the last knot


class UnusualBehavior(Detector):
    """The sum over some columns of max(0, −log(the share of nodes that reach the value) − 3).

    These are ECOD's upper tails (Li et al., 2022), without the bulk, whose noise over many columns would hide
    a few rare values. Most of the columns set a node against its own past, so its size counts for little.
    """

    name, reads, prior = "behavior", ("scaled",), 12.0
    promise = 1.25 - prior  # evidence counts for no more than that of the other fixed detectors
    reason = "Its activity, or a partner's, stands out from the usual"
    knots: Tensor  # [columns, 8] rising values, between which −log of the share is interpolated
    levels: Tensor  # [columns, 8] that, at each knot

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.columns = list(columns)

    def least_weight(self, split: Split) -> float:
        """Confirmed cases show neither what the latest period is worth, nor the other kinds of case."""
        return _BESIDE_CASES * bool(len(split.anomalies))

    def fit(self, run: Executor) -> None:
        ordered = run.rows("scaled", run.sample())[:, self.columns].T.contiguous().sort().values
        count = ordered.shape[1]
        beyond = torch.linspace(_ORDINARY - 1, max(_ORDINARY, math.log(count / _FEWEST)), _KNOTS).neg().exp()
        self.knots = ordered[:, count - (beyond * count).ceil().long()]
        self.levels = -(1 - torch.searchsorted(ordered, self.knots - ROUNDING) / count).log()

    def forward(self, chunk: Chunk) -> Tensor:
        return self._terms(chunk["scaled"][:, self.columns]).sum(1)

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """Each column by its own term."""
        rows = chunk["scaled"][:, self.columns]
        return Drivers(own=rows * (self._terms(rows) / rows).detach().nan_to_num(0, 0, 0))

    def _terms(self, rows: Tensor) -> Tensor:
        """Past the last knot a term goes on as a logarithm, in units of the knots' range."""
        knots, levels = self.knots.T, self.levels.T
        unit = ((knots[-1] - knots[0]) / (levels[-1] - levels[0])).nan_to_num(1, 1).clamp(min=0.1)
        terms = (rows - knots[-1]).clamp(min=0).div(unit).log1p() + (levels[0] - _ORDINARY)
        for start, width, rise in zip(knots, knots.diff(dim=0), levels.diff(dim=0), strict=False):
            terms = terms + (rows - start).div(width.clamp(min=ROUNDING)).clamp(0, 1) * rise
        return terms.clamp(min=0)
