"""Whether any one of a node's columns holds a gross outlier."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk, Executor
from ocgnn_scale.features.scaling import Scale
from ocgnn_scale.features.tails import Tails

_LEAST_FENCE = (
    10  # times the usual distance from the median, which is 7 standard deviations under a normal law
)
_SLOPE = 8.0  # of the score, for each factor e past the fence
_CHANCE = 0.01  # the share of the training nodes that may cross some fence before all fences are moved out


class ExtremeValues(Detector):
    """8 log(how many times farther out than its fence the most extreme column is), and 0 within the fences.

    The other detectors are weighted by the anomalies at hand, and blend many columns. This one has no
    weight, so a gross outlier is flagged whatever they have learned, and it adds nothing to ordinary nodes.
    It reads the columns before they are scaled, since a common placeholder leaves little of the others.
    """

    name, weighted = "extremes", False
    reason = "One of its values lies far beyond the range of the others"
    median: Tensor  # [F]
    inverse_fence: Tensor  # [2, F] for the lower side, which is negative, and the upper
    groups: Tensor  # [3, G] the column, start and end of each common group of values beyond a fence

    def __init__(self, *scales: Scale, skipped: Sequence[int] = ()) -> None:
        """The `skipped` columns of the first scale get no fence."""
        super().__init__()
        self.skipped = list(skipped)
        self.reads, self.scaled = tuple(scale.reads[0] for scale in scales), [scale.name for scale in scales]

    def fit(self, run: Executor) -> None:
        rows = torch.column_stack([run.rows(name, run.sample()) for name in self.reads])
        tails, side = Tails.of(rows), torch.tensor([[-1.0], [1.0]])
        self.median = tails.median.float()
        self.inverse_fence = (side / torch.maximum(tails.fence, _LEAST_FENCE * tails.usual + 1e-37)).float()
        self.inverse_fence[:, self.skipped] = 0
        columns = torch.arange(len(self.median)).expand(1, 2, -1)
        bounds = torch.stack([tails.group_start * side, tails.group_end * side]).sort(0).values
        self.groups = torch.cat([columns, bounds])[:, tails.group_end > 0].float()
        self.inverse_fence /= self._ratios(rows).amax(1).clamp(1, 2).quantile(1 - _CHANCE)

    def forward(self, chunk: Chunk) -> Tensor:
        ratios = self._ratios(torch.column_stack([chunk[name] for name in self.reads]))
        return _SLOPE * ratios.amax(1).clamp(1, 1e30).log()

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """Each column that lies beyond its fence, by the logarithm of how far."""
        ratios = self._ratios(torch.column_stack([chunk[name] for name in self.reads])).clamp(1, 1e30)
        scaled = torch.column_stack([chunk[name] for name in self.scaled])
        return Drivers(own=scaled * (ratios.log() / scaled.detach()).nan_to_num(0, 0, 0))

    def _ratios(self, rows: Tensor) -> Tensor:
        offsets = rows - self.median
        if self.groups.shape[1]:
            columns, start, end = self.groups
            values = offsets[:, columns.long()]
            in_group = torch.zeros_like(offsets).index_add_(
                1, columns.long(), ((values >= start) & (values <= end)).float()
            )
            offsets.masked_fill_(in_group > 0, 0)
        lower = offsets * self.inverse_fence[0]
        return torch.maximum(lower, offsets.mul_(self.inverse_fence[1]), out=lower)
