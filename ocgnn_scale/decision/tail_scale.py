"""Putting detectors' values on one scale: −log of a tail probability."""

from typing import NamedTuple

import torch
from torch import Tensor


class TailScale(NamedTuple):
    """Turns a value into −log of the share of reference nodes that reach it. Fields have a row a detector.

    That is interpolated between deciles. Past the ninth it goes on in the excess e, in units of its mean, as

        2 log(1 + e / 2) + max(0, e - knee)

    The first term is a Pareto tail, so that one detector's ordinary stragglers do not drown the others.
    The second lets a blatant outlier reach the top on the word of one detector.
    """

    deciles: Tensor  # [D, 10]
    levels: Tensor  # [D, 10] the result at each decile
    excess: Tensor  # [D]
    knee: Tensor  # [D]

    @classmethod
    def fit(cls, reference: Tensor, knee: Tensor) -> "TailScale":
        """From values [D, n]. A detector that varies by no more than rounding gives 0."""
        deciles = reference.quantile(torch.arange(10) / 10, dim=1).T.contiguous()
        rounding = 1e-5 * deciles.abs().amax(1) + 1e-12
        reached = (reference[:, None] >= (deciles - rounding[:, None])[:, :, None]).float().mean(2)
        beyond = reference - deciles[:, -1:]
        excess = beyond.clamp(min=0).sum(1) / (beyond >= 0).sum(1)
        return cls(deciles, reached.reciprocal().log(), torch.maximum(excess, 1e3 * rounding), knee)

    def apply(self, values: Tensor) -> Tensor:
        """Of values [D, n]."""
        slopes = (self.levels.diff() / self.deciles.diff()).nan_to_num(0, 0, 0)
        body = self.levels[:, :1].expand_as(values).clone()
        for low, high, slope in zip(self.deciles.T, self.deciles.T[1:], slopes.T, strict=False):
            body.addcmul_(values.clamp(low[:, None], high[:, None]).sub_(low[:, None]), slope[:, None])
        excess = (values - self.deciles[:, -1:]).clamp_(min=0).div_(self.excess[:, None])
        tail = (excess / 2).add_(1).log_()  # `log1p` is not vectorised on every processor
        return body.add_(tail, alpha=2).add_(excess.sub_(self.knee[:, None]).clamp_(min=0))
