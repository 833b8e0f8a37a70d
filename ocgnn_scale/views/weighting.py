"""Putting views on one scale, and weighting them without a single anomaly label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.views.passes import Nodes

_DECILES = torch.arange(10) / 10
_SIGNIFICANT = 3.5
_TOP = 0.03  # within this top share of the pool, rank matters little


class Scale(NamedTuple):
    """Turns a view into surprise: −log of the share of reference nodes that reach a value.

    That is interpolated between deciles. Past the ninth it goes on in the excess e, in units of its mean, as

        2 log(1 + e / 2) + max(0, e - knee)

    The first term is a Pareto tail, so that one view's ordinary stragglers do not drown the other views.
    The second lets a blatant outlier reach the top on the word of one view.
    """

    knots: Tensor  # [10] the view's deciles
    surprise: Tensor  # [10]
    excess: Tensor  # []
    knee: Tensor  # []

    @classmethod
    def fit(cls, reference: Tensor, knee: float = 3.0) -> "Scale":
        knots = reference.quantile(_DECILES)
        rounding = 1e-5 * knots.abs().max() + 1e-12  # a view that varies by less is constant, and adds 0
        reached = (reference >= knots[:, None] - rounding).float().mean(1)
        beyond = reference[reference >= knots[-1]] - knots[-1]
        return cls(
            knots, reached.reciprocal().log(), beyond.mean().clamp(min=1e3 * rounding), torch.tensor(knee)
        )

    def apply(self, values: Tensor) -> Tensor:
        body = torch.from_numpy(np.interp(values.numpy(), self.knots.numpy(), self.surprise.numpy())).float()
        excess = (values - self.knots[-1]).clamp(min=0) / self.excess
        return body + 2 * (excess / 2).log1p() + (excess - self.knee).clamp(min=0)


class Weighting(NamedTuple):
    """The fields of each view's `Scale`, stacked, and the views' weights."""

    knots: Tensor
    surprise: Tensor
    excess: Tensor
    knee: Tensor
    weights: Tensor

    @classmethod
    def of(cls, scales: Sequence[Scale], weights: Tensor) -> "Weighting":
        return cls._make([*(torch.stack(field) for field in zip(*scales, strict=True)), weights])

    def apply(self, views: Sequence[Tensor]) -> Tensor:
        """[rows, views] weight · surprise."""
        scales = map(Scale, *self[:-1])
        return torch.stack(list(map(Scale.apply, scales, views)), 1) * self.weights


def weigh(normal: Tensor, pooled: Tensor, pool: Nodes, prior: Tensor) -> Tensor:
    """[V] weights that sum to 1, from the views [·, V] of known normals and of the nodes `pool`.

    weight ∝ prior + (z / 3.5)⁴

    Every anomaly is in the pool, so a good view keeps the known normals out of the top of the pool, and z is
    the significance of that. Chance gives z up to 2 or so, which adds next to nothing: the prior stands where
    anomalies are too few to show. Where they do show, the best views soon outweigh it.
    """
    if len(pool):
        repeats = np.unique(pool, return_counts=True)[1] / len(pool)
        error = math.sqrt(1 / len(normal) + np.square(repeats).sum())
        z = torch.tensor(list(map(_gap, normal.T, pooled.T))) / error
        prior = prior + (z.clamp(min=0) / _SIGNIFICANT) ** 4
    return prior / prior.sum()


def _gap(normal: Tensor, pooled: Tensor) -> float:
    """The normals' mean log(share of the pool above them), in standard deviations from the pool's own."""
    ordered, scores = np.sort(pooled.numpy()), np.sort(normal.numpy())
    below = (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (
        2 * len(ordered)
    )
    above = np.log(1 + _TOP - below)
    chance = np.log(_TOP + np.linspace(0, 1, 1001))
    return float((above.mean() - chance.mean()) / chance.std())
