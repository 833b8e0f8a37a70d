"""The columns of edges on the scale that the detectors take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Operator

_LIMIT = 10.0  # standard deviations


class Logarithms(Operator):
    """± log(1 + |value| / unit). Counts, ages and amounts all range over many orders of magnitude."""

    name, reads, keep = "logarithms", ("raw",), False
    inverse_units: Tensor

    def __init__(self, units: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("inverse_units", 1 / torch.tensor(units), persistent=False)

    def forward(self, chunk: Chunk) -> Tensor:
        values = chunk["raw"]
        sizes = values.abs().mul_(self.inverse_units).add_(1)
        if sizes.is_cpu:  # NumPy's takes a third of the time
            np.log(sizes.numpy(), out=sizes.numpy())
        else:
            sizes.log_()
        return sizes.clamp_(max=88).copysign_(values)


class RowByRow(Operator):
    """The column "reduced" with each edge's values side by side, as the fused kernels read them."""

    name, reads, keep = "row by row", ("reduced",), False

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["reduced"].contiguous()


class Clipped(Operator):
    """The column "x" that the learned detectors take. After the logarithm, no tail needs more than this."""

    name, reads = "x", (RowByRow.name,)

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk[RowByRow.name].clamp(-_LIMIT, _LIMIT)
