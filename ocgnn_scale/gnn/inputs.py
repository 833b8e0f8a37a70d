"""A graph as an encoder reads it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ocgnn_scale.engine import passes
from ocgnn_scale.gnn.sampling.blocks import BlockSampler, Sampler
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.ranks import Ranks


@dataclass(frozen=True)
class Inputs:
    """The tensors are on the device where whole-graph passes run."""

    x: Tensor  # [N, F] prepared features
    neighbors: Neighbors  # normalised for the encoder
    first_hop: Tensor | None  # like x: the first layer's aggregate, where it was computed beforehand
    ranks: Ranks

    def sampler(self, fanout: Sequence[int], *, precomputed: bool = True) -> Sampler:
        """Draws batches, which read the first hop where it is held, unless told not to."""
        return BlockSampler(self.neighbors, self.x, fanout, self.first_hop if precomputed else None)

    def parts(self) -> Iterator[object]:
        """All that `to` would move."""
        yield from (self.x, self.first_hop, *self.neighbors)

    def to(self, device: torch.device) -> "Inputs":
        first_hop = None if self.first_hop is None else self.first_hop.to(device)
        return replace(self, x=self.x.to(device), neighbors=self.neighbors.to(device), first_hop=first_hop)

    def map_rows(self, description: str, compute: Callable[[slice], Tensor], *width: int) -> Tensor:
        """[N, *width] `compute` of each chunk of nodes."""
        shape = (len(self.x), *width)
        return passes.map_rows(self.ranks, description, shape, compute, device=self.x.device)

    def write_rows(self, description: str, write: Callable[..., list[Tensor]], *widths: int) -> list[Tensor]:
        """A table [N, width] for each width, filled by `write(rows, *those rows of each)`."""
        shapes = ((len(self.x), width) for width in widths)
        tables = [passes.allocate(self.ranks, shape, torch.float32, self.x.device) for shape in shapes]
        passes.fill(self.ranks, description, tables, lambda rows: write(rows, *(out[rows] for out in tables)))
        return tables
