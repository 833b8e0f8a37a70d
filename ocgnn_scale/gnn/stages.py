"""The steps that layers are made of. Each turns the rows that a block points at into the block's own rows.

None has a bias: with one, a network could map every node to the centre.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.kernels import Masks, Neighbors
from ocgnn_scale.kernels.neighbors import Reduce


class Stage(nn.Module):
    """`own` holds the nodes' own rows, where those are not the rows of `x`."""

    reads_neighbors = True
    relu = True
    bf16_product = False
    """Whether a training step may multiply in bfloat16. Scoring never does."""
    width: int

    def forward(
        self,
        x: Tensor,
        block: Neighbors,
        own: Tensor,
        *,
        masks: Masks | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """`masks` are its dropout. The result may be written into `out`, where no gradient is needed."""
        raise NotImplementedError

    def distance(self, x: Tensor, block: Neighbors, own: Tensor, center: Tensor) -> Tensor:
        """The squared distance of each output row from the centre."""
        return (self.forward(x, block, own) - center).square().sum(1)


class Convolution(Stage):
    """`reduce(neighbours) @ weight`, plus `own row @ own_weight` where there is a root.

    Whole-graph scoring may multiply the rows beforehand, and then names the weights that it has `applied`.
    """

    def __init__(self, inputs: int, width: int, reduce: Reduce = "mean", root: bool = False) -> None:
        super().__init__()
        self.width, self.reduce = width, reduce
        self.weight = nn.Parameter(torch.empty(inputs, width))
        self.own_weight = nn.Parameter(torch.empty(inputs, width)) if root else None

    def forward(
        self,
        x: Tensor,
        block: Neighbors,
        own: Tensor,
        *,
        masks: Masks | None = None,
        out: Tensor | None = None,
        applied: tuple[str, ...] = (),
    ) -> Tensor:
        rounds = self.training and self.bf16_product and torch.is_grad_enabled()
        if masks is not None:
            operands = self._operands(own, applied)
            return kernels.aggregate_with_dropout(
                x, block, masks=masks, relu=self.relu, bf16_product=rounds, **operands
            )
        return kernels.aggregate(
            x, block, relu=self.relu, out=out, bf16_product=rounds, **self._operands(own, applied)
        )

    def distance(
        self, x: Tensor, block: Neighbors, own: Tensor, center: Tensor, applied: tuple[str, ...] = ()
    ) -> Tensor:
        return kernels.aggregate_distance(x, block, center, **self._operands(own, applied))

    def _operands(self, own: Tensor, applied: tuple[str, ...]) -> dict[str, Any]:
        own_weight = torch.eye(self.width, device=own.device) if "own_weight" in applied else self.own_weight
        root = {} if own_weight is None else {"own": own, "own_weight": own_weight}
        return {"weight": None if "weight" in applied else self.weight, "reduce": self.reduce, **root}


class Linear(Convolution):
    """`own row @ weight`: a convolution whose block holds only the node itself."""

    reads_neighbors = False

    def __init__(self, inputs: int, width: int, relu: bool = True) -> None:
        super().__init__(inputs, width)
        self.relu = relu


class Attention(Stage):
    """GAT's weighted sum of projected rows, with the heads side by side."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.width = width
        self.source = nn.Parameter(torch.empty(heads, width // heads))
        self.target = nn.Parameter(torch.empty(heads, width // heads))

    def forward(
        self,
        x: Tensor,
        block: Neighbors,
        own: Tensor,
        *,
        masks: Masks | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        z = kernels.attend(x, block, self.source, self.target)
        z = z.relu() if self.relu else z
        if masks is None or masks.output_stream is None:  # it is never the stage that reads the features
            return z
        return kernels.dropout(z, masks.nodes, masks.rate, masks.key, masks.output_stream)
