"""Whether a node's features differ from those of its neighbours."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk
from ocgnn_scale.features.structure import LIKENESS

_PSEUDO_COUNT = 2  # neighbours of ordinary likeness that every node is credited with


class Affinity(Detector):
    """How far the mean cosine to the neighbours falls short of the usual. Few neighbours prove little."""

    name, reads, keep, prior = "affinity", ("structure_columns", "degree"), False, 1.5
    reason = "It is unlike its neighbours"

    def forward(self, chunk: Chunk) -> Tensor:
        degree = chunk["degree"]
        return -chunk["structure_columns"][:, LIKENESS] * degree / (degree + _PSEUDO_COUNT)

    @torch.no_grad()
    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        usual = chunk.run.operators["structure_columns"].mean[LIKENESS]
        around = chunk.run.at(neighbors.numpy())["reduced"]
        return Drivers(neighbors=usual - torch.cosine_similarity(chunk["reduced"], around))
