"""Putting views on one scale, and weighting them, for which no anomaly need be known."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_DECILES = torch.arange(10) / 10
_SIGNIFICANT = 3.0
_TOP = 0.03  # within this top share, rank matters little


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


def weigh(normal: Tensor, unlabelled: Tensor, anomalous: Tensor, prior: Tensor) -> Tensor:
    """[V] weights that sum to 1, from the views [·, V] of three kinds of node.

    weight ∝ prior + (z / 3)⁴

    Unknown anomalies are among the unlabelled nodes, so a good view keeps the known normals out of their top.
    It also puts known anomalies at the top of the normals. z is the significance of both together.
    Chance gives z up to 2 or so, which adds little: the prior stands where anomalies are too few to show.
    Where they do show, the best views soon outweigh it.
    """
    z = _depth(normal, unlabelled).clamp(min=0).hypot(_depth(anomalous, normal).clamp(max=0))
    weights = prior + (z / _SIGNIFICANT) ** 4
    return weights / weights.sum()


def _depth(rows: Tensor, among: Tensor) -> Tensor:
    """[V] the mean log of the share of `among` that lies above each row, in standard errors from chance."""
    if not len(rows) or not len(among):
        return torch.zeros(rows.shape[1])
    ordered, values = among.T.contiguous().sort().values, rows.T.contiguous()
    below = torch.searchsorted(ordered, values) + torch.searchsorted(
        ordered, values, right=True
    )  # ties halve
    found = (_TOP + 1 - below / (2 * len(among))).log().mean(1)
    chance = (_TOP + torch.linspace(0, 1, 1001)).log()
    return (found - chance.mean()) / (chance.std() * math.sqrt(1 / len(rows) + 1 / len(among)))
