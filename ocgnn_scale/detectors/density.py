"""Whether few nodes are linked as a node is."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk, Executor

_BANDWIDTH = 0.3  # squared standard deviations


class StructureDensity(Detector):
    """A kernel density estimate over the structure columns s, as (mean 1 / (0.3 + ‖s − landmark‖²))^−1/2."""

    name, reads, prior = "structure", ("structure_columns",), 1.25
    reason = "Few nodes are linked as it is"
    landmarks: Tensor  # [256, 6]

    def fit(self, run: Executor) -> None:
        self.landmarks = run.rows("structure_columns", run.split.landmarks)

    def forward(self, chunk: Chunk) -> Tensor:
        rows = chunk["structure_columns"]
        squares = torch.addmm(_BANDWIDTH + self.landmarks.square().sum(1), rows, self.landmarks.T, alpha=-2)
        squares += rows.square().sum(1, keepdim=True)
        return squares.clamp_(min=_BANDWIDTH).reciprocal_().mean(1).rsqrt()

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        return Drivers(own=chunk["structure_columns"].square())
