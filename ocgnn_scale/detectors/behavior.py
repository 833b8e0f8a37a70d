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
        return self._terms(self._signals(chunk)).sum(1)

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """Each column by its own term."""
        rows = self._signals(chunk)
        return Drivers(own=rows * (self._terms(rows) / rows).detach().nan_to_num(0, 0, 0))

    def _signals(self, chunk: Chunk) -> Tensor:
        rows = chunk["scaled"]
        return rows.gather(1, torch.tensor(self.columns, device=rows.device).expand(len(rows), -1))

    def _terms(self, rows: Tensor) -> Tensor:
        """About nine in ten values are ordinary and add nothing, so only the others are looked up."""
        ordinary = self.knots.masked_fill(self.levels > _ORDINARY, -torch.inf).amax(1)
        places = (rows > ordinary).flatten().nonzero()[:, 0]
        values = rows.detach().flatten().index_select(0, places)
        terms = self._interpolated(values, places % rows.shape[1])
        return rows.new_zeros(rows.numel()).index_copy_(0, places, terms).view(rows.shape)

    def _interpolated(self, values: Tensor, columns: Tensor) -> Tensor:
        """Past the last knot a term goes on as a logarithm, in units of the knots' range."""

        def each(of_columns: Tensor) -> Tensor:
            return of_columns.contiguous().index_select(0, columns)

        knots, levels = self.knots.T, self.levels.T
        unit = ((knots[-1] - knots[0]) / (levels[-1] - levels[0])).nan_to_num(1, 1).clamp(min=0.1)
        terms = (values - each(knots[-1])).clamp_(min=0).div_(each(unit)).log1p_()
        terms += each(levels[0] - _ORDINARY)
        for start, width, rise in zip(knots, knots.diff(dim=0), levels.diff(dim=0), strict=False):
            terms += (
                (values - each(start)).div_(each(width.clamp(min=ROUNDING))).clamp_(0, 1).mul_(each(rise))
            )
        return terms.clamp_(min=0)
