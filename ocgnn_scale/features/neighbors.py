"""The first hop: an aggregate over the neighbours that depends on no weights, and so is computed once."""

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.engine import Chunk, Executor, Nodes, Operator, passes
from ocgnn_scale.features.scaling import narrowed
from ocgnn_scale.kernels.neighbors import Reduce
from ocgnn_scale.ranks import SOLO

_NODES = 4096  # whose neighbours' first hop is computed at a time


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


class TwoHops(Operator):
    """[x, Ax, A²x] side by side, where A takes the mean over the neighbours. It is never held whole."""

    keep = False

    def __init__(self, source: str) -> None:
        super().__init__()
        self.name, self.source, self.first_hop = f"two hops of {source}", source, FirstHop(source)
        self.reads, self.gathers = (source,), (self.first_hop.name,)

    def forward(self, chunk: Chunk) -> Tensor:
        return torch.cat([chunk[self.source], chunk[self.first_hop.name], chunk.mean(self.first_hop.name)], 1)

    def at(self, run: Executor, nodes: Nodes) -> Tensor:
        """Its rows at some nodes, on the host. The first hop is shared with a network that takes it."""
        if run.has_room_for_first_hop(self.source):
            run.compute(self.first_hop.name)
            return run.rows(self.name, nodes)
        with run.computing():
            parts = (nodes[first : first + _NODES] for first in range(0, max(len(nodes), 1), _NODES))
            return torch.cat([self._from_the_source(run.at(part)).cpu() for part in parts])

    def _from_the_source(self, chunk: Chunk) -> Tensor:
        """`forward` from the source alone. The first hop is computed at the rows and their neighbours."""
        sources, block = kernels.relabel(chunk.neighbors)
        around = passes.map_rows(
            SOLO,
            "First hop",
            (len(sources), chunk[self.source].shape[1]),
            lambda rows: self.first_hop(Chunk(chunk.run, sources[rows].long())),
            device=sources.device,
        )
        own = self.first_hop(chunk).float()
        return torch.cat([chunk[self.source], own, kernels.aggregate(around, block)], 1)
