"""A base detector of one's own. In the package it would be a file in `detectors/` and a line in a preset."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor


class NeighborResidual(Detector):
    """The distance of a node's prepared row from its neighbours' mean, in units of the normals' own."""

    name, reads, gathers = "neighbor_residual", ("x",), ("x",)
    reason = "Its features are far from its neighbours' mean"

    def fit(self, run: Executor) -> None:
        chunk = run.at(run.split.normal_sample)
        self.deviation = (chunk["x"] - chunk.mean("x")).std(0).cpu() + 0.1

    def forward(self, chunk: Chunk) -> Tensor:
        return torch.linalg.norm((chunk["x"] - chunk.mean("x")) / self.deviation, dim=1)
