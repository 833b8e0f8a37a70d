"""A graph as an encoder reads it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ocgnn_scale.engine import passes
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.ranks import Ranks


@dataclass(frozen=True)
class Inputs:
    """The tensors are on the device where whole-graph passes run."""

    x: Tensor  # [N, F] prepared features
    neighbors: Neighbors  # normalised for the encoder
    first_hop: Tensor | None  # like x: the first layer's aggregate, where it was computed beforehand
    ranks: Ranks

    def map_rows(self, description: str, compute: Callable[[slice], Tensor], *width: int) -> Tensor:
        """[N, *width] `compute` of each chunk of nodes."""
        shape = (len(self.x), *width)
        return passes.map_rows(self.ranks, description, shape, compute, device=self.x.device)
