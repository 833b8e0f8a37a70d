"""Whether any one of a node's columns holds a gross outlier."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor
from ocgnn_scale.features.scaling import LIMIT
from ocgnn_scale.features.tails import RARE, Tails

_LEAST_FENCE = 7.0  # standard deviations
_EMPTY_SIDE = 12.0  # where training saw no value on a side; three steps of an indicator
_SLOPE = 8.0  # of the score for each factor e past the fence


class ExtremeValues(Detector):
    """8 log(how many times farther out than its fence the most extreme column is), and 0 within the fences.

    The other detectors are weighted by the anomalies at hand, and blend many columns. This one has no
    weight, so a gross outlier is flagged whatever they have learned, and it adds nothing to ordinary nodes.
    """

    name, weighted = "extremes", False
    reason = "One of its values lies far beyond the range of the others"
    median: Tensor  # [F]
    inverse_fence: Tensor  # [2, F] for the lower side, which is negative, and the upper
    groups: Tensor  # [3, G] the column, start and end of each common group of values beyond a fence

    def __init__(self, *columns: str) -> None:
        super().__init__()
        self.reads = columns

    def fit(self, run: Executor) -> None:
        nodes = run.sample()
        rows = torch.column_stack([run.rows(name, nodes) for name in self.reads])
        median, fence, start, end = (part.float() for part in Tails.of(rows))
        side = torch.tensor([[-1.0], [1.0]])
        fence = torch.where(fence > 0, fence.clamp(_LEAST_FENCE, LIMIT / 4), _EMPTY_SIDE)
        self.median, self.inverse_fence = median, side / fence
        columns = torch.arange(len(median)).expand(2, -1)
        bounds = torch.stack([start * side, end * side]).sort(0).values
        self.groups = torch.cat([columns[None], bounds])[:, end > 0]
        # Among many columns, some fence is crossed by chance. That must stay rare.
        self.inverse_fence /= self._farthest(rows).quantile(1 - RARE).clamp(1, 2)

    def forward(self, chunk: Chunk) -> Tensor:
        rows = torch.column_stack([chunk[name] for name in self.reads])
        return _SLOPE * self._farthest(rows).clamp(min=1).log()

    def _farthest(self, rows: Tensor) -> Tensor:
        offsets = rows - self.median
        if self.groups.shape[1]:
            columns, start, end = self.groups
            values = offsets[:, columns.long()]
            offsets = offsets.index_add(1, columns.long(), -values * ((values >= start) & (values <= end)))
        return torch.maximum(offsets * self.inverse_fence[0], offsets * self.inverse_fence[1]).amax(1)
