"""The columns of edges on the scale that the detectors take."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Operator


class Logarithms(Operator):
    """± log(1 + |value| / unit). Counts, ages and amounts all range over many orders of magnitude."""

    name, reads, keep = "logarithms", ("raw",), False

    def __init__(self, units: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("inverse_units", 1 / torch.tensor(units), persistent=False)

    def forward(self, chunk: Chunk) -> Tensor:
        values = chunk["raw"]
        return values.abs().mul_(self.inverse_units).add_(1).clamp_(max=1e38).log_().copysign_(values)
