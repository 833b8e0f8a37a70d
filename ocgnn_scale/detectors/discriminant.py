"""Linear discriminant analysis (LDA) of the positive groups against the negative ones."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Drivers, LearnedDetector
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.features.neighbors import TwoHops

_TRACED = 1_000  # neighbours, beyond which an explanation leaves out what each passes on from its own
_RIDGE = 0.05


class LinearDiscriminant(LearnedDetector):
    """Fisher's discriminant on [x, Ax, A²x], where A takes the mean over the neighbours.

    It is evaluated as x·w₀ + A(x·w₁ + A(x·w₂)), so that only single numbers travel along the edges.
    """

    name, prior = "contrast", 0.2
    weight: Tensor  # [width, 3] for 0, 1 and 2 hops
    origin: Tensor  # [width, 3] the normals' mean

    def __init__(self, source: str = "x") -> None:
        super().__init__()
        self.inputs = TwoHops(source)
        self.reads, self.hops = (source,), 2
        self._by_fold = np.zeros(0, np.float32)  # [3 · width, folds] the weights without each fold; not saved
        self.separation = 0.5  # the AUROC between the two sides, out of fold; not saved

    def fit(self, run: Executor) -> None:
        split = run.split
        if not len(split.suspects):
            width = run.rows(self.reads[0], split.reference[:1]).shape[1]
            self.weight, self.origin = torch.zeros(2, width, 3)
            return
        rows, sizes = self._hops(run, split.compared), [len(split.reference), len(split.suspects)]
        origin = rows[: sizes[0]].mean(0)
        rows = torch.cat([rows - origin, torch.ones(len(rows), 1)], 1)  # so products hold sums and counts
        folds = torch.from_numpy(split.folds(split.compared))
        sides = zip(rows.split(sizes), folds.split(sizes), strict=True)
        products = torch.stack([_products(*side, split.num_folds) for side in sides], 1)  # [folds, 2, ·, ·]
        whole = products.sum(0)
        self._by_fold = torch.stack([_discriminant(whole - left_out) for left_out in products], 1).numpy()
        low, high = self._out_of_fold(rows[:, :-1], folds).split(sizes)
        self.separation = float(torch.searchsorted(low.sort().values, high).double().mean()) / len(low)
        self.weight, self.origin = _discriminant(whole).reshape(-1, 3), origin.reshape(-1, 3)

    def forward(self, chunk: Chunk) -> Tensor:
        """[rows, 3] the three terms, each less its mean among the normals."""
        terms = chunk[self.reads[0]] @ self.weight
        terms[:, 0] -= (self.weight * self.origin).sum()
        return terms

    def message(self, values: Tensor) -> Tensor:
        return values[:, -1]

    def update(self, values: Tensor, mean: Tensor, chunk: Chunk) -> Tensor:
        """Fold the last term into the one before it."""
        folded = values[:, -2] + mean
        return folded if values.shape[1] == 2 else torch.stack([values[:, 0], folded], 1)

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        if not len(self._by_fold):
            return torch.zeros(len(nodes))
        rows = self._hops(run, nodes) - self.origin.cpu().flatten()
        return self._out_of_fold(rows, torch.from_numpy(run.split.folds(nodes)))

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        with torch.no_grad():
            around = chunk.run.at(neighbors.numpy())
            passed = (around[self.reads[0]] - self.origin[:, 1]) @ self.weight[:, 1]
            if len(neighbors) <= _TRACED:
                passed += (around.mean_of(chunk.run[self.reads[0]]) - self.origin[:, 2]) @ self.weight[:, 2]
        return Drivers(chunk[self.reads[0]] @ self.weight[:, 0], passed / max(len(neighbors), 1))

    def _out_of_fold(self, rows: Tensor, folds: Tensor) -> Tensor:
        return (rows @ torch.from_numpy(self._by_fold)).gather(1, folds[:, None])[:, 0]

    def _hops(self, run: Executor, nodes: Nodes) -> Tensor:
        """[nodes, width · 3] x, Ax and A²x, in the order of the flattened `weight`."""
        return self.inputs.at(run, nodes).view(len(nodes), 3, -1).transpose(1, 2).flatten(1)


def _products(rows: Tensor, fold: Tensor, folds: int) -> Tensor:
    """[folds, D, D] the sum of outer products over each fold."""
    return torch.stack([part.T @ part for part in (rows[fold == k] for k in range(folds))]).double()


def _discriminant(products: Tensor) -> Tensor:
    """(mean of the two covariances + ridge)⁻¹ (difference of the two means), from [2, D + 1, D + 1] sums.

    The ridge grows with the columns for each normal, as the noise in their covariance does.
    """
    moments = products / products[:, -1:, -1:].clamp(min=1)
    means = moments[:, -1, :-1]
    covariance = (moments[:, :-1, :-1] - means[:, :, None] * means[:, None, :]).mean(0)
    covariance.diagonal().add_(_RIDGE + len(covariance) / products[0, -1, -1].clamp(min=1))
    weight: Tensor = torch.linalg.solve(covariance, means[1] - means[0]).float()
    return weight
