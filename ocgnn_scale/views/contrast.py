"""A linear view of what sets the unlabelled nodes apart from the known normals.

It is Fisher's discriminant on [x, Ax, A²x], where x is the compressed prepared row and A takes the mean over
neighbours. Having a closed form, it can be cross-fitted, which the encoder cannot: so it also measures how
much there is for exposure to learn.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.views.fixed import compress
from ocgnn_scale.views.passes import Nodes
from ocgnn_scale.views.preparation import Profile

_RIDGE = 0.05
_FOLDS = 5
_BLOCK_VALUES = 1 << 27  # propagated at a time, in fp16, which is exact enough to fit on
_LEAST_COLUMNS = 32  # a cache line of each row


class Contrast(NamedTuple):
    weight: Tensor  # [width, 3] for 0, 1 and 2 hops
    origin: Tensor  # [width, 3] the normals' mean

    @classmethod
    def fit(
        cls, profile: Profile, normals: Nodes, pool: Nodes, rng: np.random.Generator
    ) -> tuple["Contrast", Tensor]:
        """Also returns the value at `normals`, then `pool`, each from a fit that never saw that node."""
        width, nodes = profile.x.shape[1], np.concatenate([normals, pool])
        if not len(pool):
            return cls(torch.zeros(width, 3), torch.zeros(width, 3)), torch.zeros(len(nodes))
        rows = _hops(profile, nodes).flatten(1)
        origin = rows[: len(normals)].mean(0)
        rows -= origin

        distinct, place = np.unique(nodes, return_inverse=True)  # a repeated node stays in one fold
        fold = torch.from_numpy(rng.permutation(len(distinct))[place] % _FOLDS)
        rows = torch.cat([rows, torch.ones(len(rows), 1)], 1)  # so that products hold sums and counts too
        sides = zip(rows.split([len(normals), len(pool)]), fold.split([len(normals), len(pool)]), strict=True)
        products = torch.stack([_products(side, folds) for side, folds in sides], 1)  # [folds, 2, ·, ·]
        whole = products.sum(0)
        weights = torch.stack([_discriminant(whole - left_out) for left_out in products], 1)
        unseen = (rows[:, :-1] @ weights).gather(1, fold[:, None])[:, 0]
        return cls(_discriminant(whole).reshape(width, 3), origin.reshape(width, 3)), unseen

    def terms(self, profile: Profile) -> tuple[Tensor, Tensor]:
        """[N] each: what a node adds to its own value, and what it passes on to its neighbours."""

        def compute() -> Tensor:
            own, near, far = profile.passes.each(lambda rows: compress(profile.x[rows]) @ self.weight, 3).T
            return torch.stack([own, near + profile.passes.mean(far)])

        own, passed = profile.once(self.weight, compute)
        return own, passed

    def measure(self, profile: Profile) -> Tensor:
        """[N] the discriminant. Projecting comes first, so only single columns travel along the edges."""
        if not self.weight.any():
            return torch.zeros(len(profile.x))
        own, passed = self.terms(profile)
        return own + profile.passes.mean(passed) - (self.weight * self.origin).sum()


def _hops(profile: Profile, nodes: Nodes) -> Tensor:
    """[nodes, width, 3] x, Ax and A²x."""

    passes = profile.passes

    def hops(block: Tensor) -> Tensor:
        own = passes.each(lambda rows: compress(block[rows]), block.shape[1], dtype=torch.float16)
        near = passes.mean(own)
        return torch.stack([own[nodes].float(), near[nodes].float(), passes.mean_at(near, nodes)], 2)

    columns = max(_LEAST_COLUMNS, _BLOCK_VALUES // len(profile.x))
    return torch.cat([hops(block) for block in profile.x.split(columns, 1)], 1)


def _products(rows: Tensor, fold: Tensor) -> Tensor:
    """[folds, D, D] the sum of outer products over each fold."""
    return torch.stack([part.T @ part for part in (rows[fold == k] for k in range(_FOLDS))]).double()


def _discriminant(products: Tensor) -> Tensor:
    """(mean of the two covariances + ridge)⁻¹ (pool's mean − normals' mean), from [2, D + 1, D + 1] sums.

    The ridge grows with the columns for each normal, as the noise in their covariance does.
    """
    moments = products / products[:, -1:, -1:].clamp(min=1)
    means = moments[:, -1, :-1]
    covariance = (moments[:, :-1, :-1] - means[:, :, None] * means[:, None, :]).mean(0)
    covariance.diagonal().add_(_RIDGE + len(covariance) / products[0, -1, -1].clamp(min=1))
    weight: Tensor = torch.linalg.solve(covariance, means[1] - means[0]).float()
    return weight
