"""Four views that need no unlabelled node. Each gives every node a number; higher is more anomalous."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.views.passes import Nodes, sample
from ocgnn_scale.views.preparation import STRUCTURE, Profile

PRIOR = {"features": 1.25, "affinity": 1.5, "structure": 1.25}
"""What these views weigh until the data says otherwise."""

LIKENESS = STRUCTURE.index("likeness to its neighbours") - len(STRUCTURE)
"""That column, counted from the end."""

_SHRINKAGE = 0.1  # of the mean variance, added in every direction
_LEAST_BEND = 0.05
_LANDMARKS = 256
_BANDWIDTH = 0.3  # squared standard deviations
_DOUBT = 2  # neighbours of ordinary likeness that every node is credited with


def compress(x: Tensor) -> Tensor:
    """asinh, which is linear near 0 and logarithmic beyond: counts and sums then look more Gaussian."""
    size = x.float().abs()
    return size.square().add_(1).sqrt_().add_(size).log_().copysign_(x)  # torch's asinh is not vectorised


class Gaussian(NamedTuple):
    """The normals' features, each compressed as far as its tails are heavy."""

    bend: Tensor  # [width] near 0 for a Gaussian column, in which a far outlier should count in full; up to 1
    mean: Tensor  # [width]
    whitening: Tensor  # [width, width] the inverse square root of the covariance
    floor: Tensor  # [] the variance in directions where the normals show none

    @classmethod
    def fit(cls, profile: Profile, normals: Nodes) -> "Gaussian":
        rows = profile.features(normals)
        squares = (rows - rows.mean(0)).double().square()
        kurtosis = (squares.square().mean(0) / squares.mean(0).square()).nan_to_num()
        bend = (kurtosis / 3).log().clamp(_LEAST_BEND, 1).float()
        rows = (compress(rows * bend) / bend).double()
        offsets = rows - rows.mean(0)
        variances, axes = torch.linalg.eigh(offsets.T @ offsets / len(rows))
        floor = _SHRINKAGE * variances.mean().nan_to_num().clamp(min=1e-3)  # NaN: there are no features
        whitening = (axes * (variances + floor).rsqrt()).float().contiguous()  # as saved, so it rounds alike
        return cls(bend, rows.mean(0).float(), whitening, floor.float())

    def measure(self, profile: Profile, fitted_on: Nodes | None = None) -> tuple[Tensor, Tensor]:
        """[N] each: the Mahalanobis distance of a node's features, and the rarity of their direction.

        rarity = √(distance² + residual² / floor) / ‖features‖

        The n nodes that were fitted on look too ordinary. Name them, and each gets the distance that it would
        have had if left out: d² / (1 − (d² + 1) / n), by the Sherman–Morrison formula.
        """

        def lengths(rows: slice) -> Tensor:
            x = compress(profile.features(rows) * self.bend).div_(self.bend)
            return torch.stack([((x - self.mean) @ self.whitening).norm(dim=1), x.norm(dim=1)], 1)

        distance, norm = profile.once(self.whitening, lambda: profile.passes.each(lengths, 2)).T.clone()
        if fitted_on is not None:
            leverage = (distance[fitted_on].square() + 1) / len(fitted_on)
            distance[fitted_on] /= (1 - leverage).clamp(min=0.05).sqrt()
        rarity = distance.hypot(profile.residual / self.floor.sqrt()) / (norm.hypot(profile.residual) + 0.1)
        return distance, rarity


def novelty(profile: Profile, rarity: Tensor) -> Tensor:
    """Rarity, averaged twice over each node and its neighbours.

    A kind of node that training never saw is only a little rare one node at a time, but its members link to
    each other, and the average brings that out.
    """
    degree = profile.passes.degrees
    for _ in range(2):
        rarity = torch.lerp(profile.passes.mean(rarity), rarity, 1 / (degree + 1))
    return rarity


def affinity(profile: Profile) -> Tensor:
    """How far the mean cosine to the neighbours falls short of the usual. Few neighbours prove little."""
    degree = profile.passes.degrees
    likeness = profile.x[:, LIKENESS].float()
    return -likeness * degree / (degree + _DOUBT)


class Landmarks(NamedTuple):
    """The structure columns of some nodes. They are drawn from the whole graph, and not from the known
    normals, which are often the better connected."""

    points: Tensor  # [landmarks, 6]

    @classmethod
    def fit(cls, profile: Profile, rng: np.random.Generator) -> "Landmarks":
        return cls(profile.structure(sample(np.arange(len(profile.x)), rng, _LANDMARKS)))

    def measure(self, structure: Tensor) -> Tensor:
        """Of each row s, the distance to the nearer landmarks: (mean 1 / (0.3 + ‖s - landmark‖²))^-1/2."""
        spans = torch.addmm(_BANDWIDTH + self.points.square().sum(1), structure, self.points.T, alpha=-2)
        spans += structure.square().sum(1, keepdim=True)
        return spans.clamp_(min=_BANDWIDTH).reciprocal_().mean(1).rsqrt()
