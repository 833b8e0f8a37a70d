"""The base detectors of nodes, as they work on edges: on one row, with no neighbours, and in less time."""

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.detectors.detector import Drivers
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.edge_trees import average_trees_by_column
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.detectors.hypersphere import Hypersphere
from ocgnn_scale.detectors.mahalanobis import Gaussian, Mahalanobis
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.features.edges.scaling import RowByRow
from ocgnn_scale.features.ranks import ROUNDING
from ocgnn_scale.gnn.stages import Stage
from ocgnn_scale.kernels import Neighbors


class EdgeHypersphere(Hypersphere):
    """An edge has no neighbours, so the network also computes a chunk at a time."""

    def forward(self, chunk: Chunk) -> Tensor:
        last, x, block = self._last_stage(chunk)
        return last.distance(x, block, x, self.sphere.center)

    def embed(self, chunk: Chunk) -> Tensor:
        last, x, block = self._last_stage(chunk)
        return last.forward(x, block, x)

    def _last_stage(self, chunk: Chunk) -> tuple[Stage, Tensor, Neighbors]:
        x, (*first, [last]) = chunk["x"], self.encoder.stages_by_depth()
        block = _own_rows(x)
        for [stage] in first:
            x = stage.forward(x, block, x)
        return last, x, block


class LoneHypersphere(EdgeHypersphere):
    """Where nothing is known there is no evidence, and no discriminant to judge the network by."""

    judged_by = None


class _PlainGaussian(Gaussian):
    """Its column is [N, 1], the Mahalanobis distance alone."""

    reads = (RowByRow.name,)  # type: ignore[assignment]

    def forward(self, chunk: Chunk) -> Tensor:
        rows, center = chunk[RowByRow.name], self.mean @ self.whitening
        return kernels.aggregate_distance(rows, _own_rows(rows), center, self.whitening).sqrt()[:, None]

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

    name = source = "reduced"

    def at(self, run: Executor, nodes: Nodes) -> Tensor:
        return run.rows(self.name, nodes)


class EdgeForest(Forest):
    num_trees = 32

    def __init__(self, width: int) -> None:
        super().__init__(_OwnRow.name, width)
        del self.inputs
        self.inputs, self.width, self.reads = _OwnRow(), width, (_OwnRow.name,)  # type: ignore[assignment]

    def forward(self, chunk: Chunk) -> Tensor:
        by_column = chunk[_OwnRow.name].T
        if by_column.is_cpu and by_column.is_contiguous() and by_column.shape[1] > 1:
            return average_trees_by_column(by_column, *self._trees(slice(None)))
        return super().forward(chunk)

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        own = chunk[_OwnRow.name]
        with torch.no_grad():
            slope = self.contributions(own[0])[0] * own[0] / (own[0].square() + ROUNDING**2)
        return Drivers(own @ slope)  # so that slope · x is each column's contribution


def _own_rows(x: Tensor) -> Neighbors:
    return Neighbors.gathering(torch.arange(len(x), dtype=torch.int32, device=x.device), len(x))
