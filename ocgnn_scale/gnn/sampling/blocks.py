"""Sampling the neighbourhood of a batch, hop by hop from the seeds outward."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.sampling.subgraph import EdgeTable, Subgraph, merge_blocks
from ocgnn_scale.kernels import Neighbors


class Batch(NamedTuple):
    """The blocks of a batch, in the order in which layers use them.

    The first block points straight into `x`, so no feature row is copied. Each later one points into the
    rows of the block before it, and the rows of the last are the seeds.
    """

    x: Tensor  # [sources, F]: the features of the whole graph, in the graph's order
    blocks: list[Neighbors]
    nodes: list[Tensor]  # the node in each row of each block; -1 is padding
    key: Tensor  # int64 [1], for dropout
    sampled_edges: Tensor  # int64 scalar
    first_hop: Tensor | None = None  # like x: the first block's aggregate, where it was computed beforehand
    y: Tensor | None = None  # the labels of the whole graph, where it has any
    # The rest are set in a temporal batch.
    seed_time: Tensor | None = None  # float64 [seeds]
    input_id: Tensor | None = None  # int64 [seeds]: each one's place among the loader's seeds
    edge_table: EdgeTable | None = None
    trees: list[Tensor] | None = None  # like `nodes`: the seed whose tree each row is in
    edges: list[Tensor] | None = None  # like each block's `indices`: the edge's number in `edge_table`

    @property
    def seeds(self) -> Tensor:
        return self.nodes[-1]

    def subgraph(self) -> Subgraph:
        """The batch as one graph, with the seeds first. Its `n_id` are rows of `x`."""
        if self.first_hop is not None:
            raise ValueError("a batch with a precomputed first hop lacks the edges of that hop")
        subgraph = merge_blocks(self.blocks, self.trees[0] if self.trees else None, self.edges)
        if self.edge_table is None or subgraph.edge_number is None:
            return subgraph
        attributes: dict[str, Any] = self.edge_table.at(subgraph.edge_number)
        return subgraph._replace(**attributes)

    def to_pyg(self) -> Any:
        """The `torch_geometric.data.Data` that PyG's `NeighborLoader` would yield, with the seeds first."""
        from torch_geometric.data import Data

        subgraph = self.subgraph()
        return Data(
            x=subgraph.gather(self.x).float(),
            y=None if self.y is None else subgraph.gather(self.y, padding=-1).long(),
            batch_size=subgraph.batch_size,
            seed_time=self.seed_time,
            input_id=self.input_id,
            **subgraph._asdict(),
        )


class Sampler(Protocol):
    """What a training step needs of a sampler, whether of a plain graph or of a typed one."""

    device: torch.device
    fanout: tuple[int, ...]

    def __call__(self, seeds: Tensor, key: Tensor) -> Any: ...

    def standalone(self, batch: Any, rows: Callable[[Tensor, Tensor], Tensor]) -> Any: ...


class BlockSampler:
    """Draws batches from one graph. A fan-out of 0 is a layer that reads only the node itself."""

    def __init__(
        self, neighbors: Neighbors, x: Tensor, fanout: Sequence[int], first_hop: Tensor | None = None
    ) -> None:
        self.neighbors, self.x, self.first_hop = neighbors, x, first_hop
        self.fanout = tuple(fanout) if first_hop is None else (*fanout[:-1], 0)
        self.device, self._slots = neighbors.indices.device, torch.full_like(neighbors.count, -1)

    def __call__(self, seeds: Tensor, key: Tensor) -> Batch:
        """`seeds` are valid positions or -1, on the graph's device."""
        blocks: list[Neighbors] = []
        nodes, frontier, edges = (
            [],
            seeds.to(self.neighbors.indices.dtype),
            seeds.new_zeros((), dtype=torch.int64),
        )
        for hop, fanout in enumerate(self.fanout):
            nodes.append(frontier)
            outermost = hop == len(self.fanout) - 1
            if fanout == 0:
                block = Neighbors.gathering(frontier, len(self.x)) if outermost else in_place(frontier)
            else:
                stream = sum(map(bool, self.fanout[:hop]))
                block = kernels.sample_neighbors(self.neighbors, frontier, fanout, key, stream)
                edges = edges + block.count.sum()
                if not outermost:
                    frontier, block = kernels.relabel(block, self._slots)
            blocks.append(block)
        return Batch(self.x, blocks[::-1], nodes[::-1], key, edges, self.first_hop)

    def standalone(self, batch: Batch, rows: Callable[[Tensor, Tensor], Tensor]) -> Batch:
        """The batch with tables of only the rows that it reads. `rows(table, positions)` copies those."""
        sources, first = kernels.relabel(batch.blocks[0], self._slots)
        sources = sources.clamp(min=0)  # nothing points at a padding row, so any will do
        first_hop = None if batch.first_hop is None else rows(batch.first_hop, sources)
        return batch._replace(
            x=rows(batch.x, sources), blocks=[first, *batch.blocks[1:]], first_hop=first_hop
        )


def in_place(nodes: Tensor) -> Neighbors:
    """The block in which row i reads row i and nothing else."""
    size = nodes.shape[0]
    return Neighbors.gathering(torch.arange(size, dtype=nodes.dtype, device=nodes.device), size)
