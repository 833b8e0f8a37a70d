"""The learned detectors on an edge's own row, since an edge has no neighbours."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Drivers
from ocgnn_scale.detectors.forest import Forest
from ocgnn_scale.detectors.hypersphere import Hypersphere
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.features.ranks import ROUNDING


class _OwnRow:
    """Takes the place of `TwoHops`."""

    name = source = "x"

    def at(self, run: Executor, nodes: Nodes) -> Tensor:
        return run.rows(self.name, nodes)


class LoneHypersphere(Hypersphere):
    """Where nothing is known there is no evidence, and no discriminant to judge the network by."""

    judged_by = None  # type: ignore[assignment]


class EdgeForest(Forest):
    def __init__(self, width: int) -> None:
        super().__init__(_OwnRow.name, width)
        del self.inputs
        self.inputs, self.width, self.reads = _OwnRow(), width, (_OwnRow.name,)  # type: ignore[assignment]

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        own = chunk[_OwnRow.name]
        with torch.no_grad():
            slope = self.contributions(own[0])[0] * own[0] / (own[0].square() + ROUNDING**2)
        return Drivers(own @ slope)  # so that slope · x is each column's contribution
