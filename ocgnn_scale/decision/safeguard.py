"""What keeps learning from silencing the detectors that need no labels."""

import math

import torch
from torch import Tensor

from ocgnn_scale.engine import Fitted

_FENCE = 5.0  # in the tail's own unit; an exponential tail puts one node in 1,500 beyond it
_CROSSING = 0.001  # of the nodes
_MARGIN = 0.2  # of the rate, by which the least score stays clear of the threshold
_GROWTH = 0.1  # of the least score, for each factor e past the fence


class Safeguard(Fitted):
    """A least score for a node that lies far out on any one fixed detector, whatever that detector weighs.

    Confirmed cases give nearly all the weight to what resembles them. An anomaly of another kind is lifted
    to just above the threshold: it is flagged, but does not displace the likely cases from the top.
    """

    start: Tensor  # [D] the reference nodes' ninth decile
    fence: Tensor  # [D] how far past that a value is lifted to `level`; infinite for a learned detector
    level: Tensor  # []

    def __init__(self, heavy_tails: bool = False) -> None:
        """With `heavy_tails`, a fence that many nodes cross is moved out, to at most twice as far."""
        super().__init__()
        self.heavy_tails = heavy_tails

    def fit(self, reference: Tensor, fixed: Tensor, scores: Tensor, rate: float, taken: float) -> None:
        """From the values [D, n] and the scores [n] of the reference nodes.

        `rate` is the share of nodes that will be flagged, and `taken` the part that other nodes use up.
        """
        self.start, median = reference.quantile(torch.tensor([0.9, 0.95]), dim=1)
        unit = (median - self.start) / math.log(2)  # by the tail's median, which the anomalies hardly move
        varies = unit > 1e-3 * reference.abs().amax(1).clamp(max=1)
        self.fence = torch.where(fixed & varies, _FENCE * unit, torch.inf)
        if self.heavy_tails:
            reach = (reference - self.start[:, None]) / self.fence[:, None]
            self.fence *= reach.quantile(1 - _CROSSING, dim=1).clamp(1, 2)
        lifted = float((self._reach(reference).values > 1).float().mean())
        self.level = scores.quantile(1 - max((1 - _MARGIN) * rate - taken - lifted, _MARGIN * rate))

    def forward(self, values: Tensor, terms: Tensor) -> Tensor:
        """The terms [D, n] of the score. Where their sum falls short, the farthest out adds the rest."""
        reach, farthest = self._reach(values)
        least = self.level * torch.minimum(4 * reach - 3, 1 + _GROWTH * reach.clamp(min=1).log())
        return terms.scatter_add(0, farthest[None], (least - terms.sum(0)).clamp_(min=0)[None])

    def _reach(self, values: Tensor) -> torch.return_types.max:
        """How far out each node's farthest detector is, where the fence is 1, and which detector that is."""
        return ((values - self.start[:, None]) / self.fence[:, None]).max(0)
