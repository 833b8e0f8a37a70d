"""The base detectors of nodes, as they work on edges: on one row, with no neighbours, and in less time."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Drivers
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.detectors.hypersphere import Hypersphere
from ocgnn_scale.detectors.mahalanobis import Gaussian, Mahalanobis
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.features.ranks import ROUNDING


class LoneHypersphere(Hypersphere):
    """Where nothing is known there is no evidence, and no discriminant to judge the network by."""

    judged_by = None  # type: ignore[assignment]


class _PlainGaussian(Gaussian):
    def _compressed(self, rows: Tensor) -> Tensor:
        """The columns are logarithms already."""
        return rows


class EdgeMahalanobis(Mahalanobis):
    reason = "Its columns are unusual"

    def __init__(self) -> None:
        super().__init__()
        self.gaussian = _PlainGaussian()


class EdgeDiscriminant(LinearDiscriminant):
    """The neighbours' terms are 0, so it sends no messages."""

    keep = False

    def __init__(self) -> None:
        super().__init__("x")
        self.hops = 0

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["x"] @ self.weight[:, 0].contiguous() - self.origin[:, 0] @ self.weight[:, 0]

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        return Drivers(own=self.forward(chunk))


class _OwnRow:
    """Takes the place of `TwoHops`."""

    name = source = "x"

    def at(self, run: Executor, nodes: Nodes) -> Tensor:
        return run.rows(self.name, nodes)


class EdgeForest(Forest):
    num_trees = 32

    def __init__(self, width: int) -> None:
        super().__init__(_OwnRow.name, width)
        del self.inputs
        self.inputs, self.width, self.reads = _OwnRow(), width, (_OwnRow.name,)  # type: ignore[assignment]

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        own = chunk[_OwnRow.name]
        with torch.no_grad():
            slope = self.contributions(own[0])[0] * own[0] / (own[0].square() + ROUNDING**2)
        return Drivers(own @ slope)  # so that slope · x is each column's contribution
