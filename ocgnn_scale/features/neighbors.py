"""The first hop: an aggregate over the neighbours that depends on no weights, and so is computed once."""

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.engine import Chunk, Executor, Operator
from ocgnn_scale.features.scaling import narrowed
from ocgnn_scale.kernels.neighbors import Reduce


class FirstHop(Operator):
    """Â x, or the maximum of x over the neighbours. Equal aggregates have one name, and so are shared."""

    keep = False

    def __init__(
        self,
        source: str,
        normalization: str | None = "random-walk",
        self_loops: bool = False,
        reduce: Reduce = "mean",
    ) -> None:
        super().__init__()
        self.name = f"{reduce} of {source} ({normalization}{', with self loops' * self_loops})"
        self.gathers = (source,)
        self.normalization, self.self_loops, self.reduce = normalization, self_loops, reduce

    def forward(self, chunk: Chunk) -> Tensor:
        neighbors = chunk.run.adjacency(self.normalization, self.self_loops).select(chunk.rows)
        return narrowed(
            kernels.aggregate(chunk.run[self.gathers[0]], neighbors, reduce=self.reduce),
            self.held_as(chunk.run),
        )

    def held_as(self, run: Executor) -> torch.dtype:
        return run[self.gathers[0]].dtype
