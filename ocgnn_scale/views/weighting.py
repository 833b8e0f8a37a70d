"""Putting views on one scale, and weighting them without a single anomaly label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.views.passes import Nodes

_DECILES = torch.arange(10) / 10
_CANDIDATES = 200
_PRIOR_ODDS = 10.0  # of the prior weights, against all other candidates together
_TOP = 0.03  # within this top share of the pool, rank matters little


class Scale(NamedTuple):
    """Turns a view into surprise: −log of the share of reference nodes that reach a value.

    That is interpolated between deciles. Past the ninth it goes on as a Pareto tail, 2 log(1 + excess / 2)
    with the excess in units of its mean, so the extremes keep their order but no view drowns the others.
    """

    knots: Tensor  # [10] the view's deciles
    surprise: Tensor  # [10]
    excess: Tensor  # []

    @classmethod
    def fit(cls, reference: Tensor) -> "Scale":
        knots = reference.quantile(_DECILES)
        rounding = 1e-5 * knots.abs().max() + 1e-12  # a view that varies by less is constant, and adds 0
        reached = (reference >= knots[:, None] - rounding).float().mean(1)
        beyond = reference[reference >= knots[-1]] - knots[-1]
        return cls(knots, reached.reciprocal().log(), beyond.mean().clamp(min=1e3 * rounding))

    def apply(self, values: Tensor) -> Tensor:
        body = torch.from_numpy(np.interp(values.numpy(), self.knots.numpy(), self.surprise.numpy())).float()
        return body + 2 * ((values - self.knots[-1]).clamp(min=0) / (2 * self.excess)).log1p()


class Weighting(NamedTuple):
    """The fields of each view's `Scale`, stacked, and the views' weights."""

    knots: Tensor
    surprise: Tensor
    excess: Tensor
    weights: Tensor

    @classmethod
    def of(cls, scales: Sequence[Scale], weights: Tensor) -> "Weighting":
        return cls._make([*(torch.stack(field) for field in zip(*scales, strict=True)), weights])

    def apply(self, views: Sequence[Tensor]) -> Tensor:
        """[rows, views] weight · surprise."""
        scales = map(Scale, self.knots, self.surprise, self.excess)
        return torch.stack(list(map(Scale.apply, scales, views)), 1) * self.weights


def weigh(normal: Tensor, pooled: Tensor, pool: Nodes, prior: Tensor, rng: np.random.Generator) -> Tensor:
    """[V] weights that sum to 1, from the surprises [·, V] of known normals and of the nodes `pool`.

    Every anomaly is in the pool, so a weighting ranks anomalies well just when it keeps the known normals out
    of the top of the pool. Candidates are averaged by exp(z² / 2), with z the significance of that gap.
    The prior starts far ahead: it stands where anomalies are too few to show, and gives way from about z = 4.
    """
    prior = prior / prior.sum()
    if not len(pool):
        return prior
    drawn = torch.from_numpy(rng.dirichlet(np.full(len(prior), 0.5), _CANDIDATES)).float()
    candidates = torch.cat([prior[None], drawn])
    repeats = np.unique(pool, return_counts=True)[1] / len(pool)
    error = math.sqrt(1 / len(normal) + np.square(repeats).sum())
    gaps = torch.tensor([_gap(normal @ weights, pooled @ weights) for weights in candidates])
    evidence = (gaps / error).clamp(min=0).square() / 2
    evidence[0] += math.log(_PRIOR_ODDS * _CANDIDATES)
    return evidence.softmax(0) @ candidates


def _gap(normal: Tensor, pooled: Tensor) -> float:
    """The normals' mean log(share of the pool above them), in standard deviations from the pool's own."""
    ordered, scores = np.sort(pooled.numpy()), np.sort(normal.numpy())
    below = (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (
        2 * len(ordered)
    )
    above = np.log(1 + _TOP - below)
    chance = np.log(_TOP + np.linspace(0, 1, 1001))
    return float((above.mean() - chance.mean()) / chance.std())
