"""A batch as one small graph, which is how PyG's layers read it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels import Neighbors


class Subgraph(NamedTuple):
    """The sampled nodes and edges of a batch, under the names that PyG's `NeighborLoader` gives them."""

    n_id: Tensor  # int64 [n]: the seeds in their order, then the nodes that each hop met first; -1 is padding
    edge_index: Tensor  # int64 [2, e]: sources and targets as places in `n_id`, sorted by target
    edge_weight: Tensor | None  # float32 [e]: the graph's own weights, with no normalisation
    num_sampled_nodes: list[int]  # the seeds, then the new nodes of each hop
    num_sampled_edges: list[int]  # of each hop

    @property
    def batch_size(self) -> int:
        """The number of seeds, padding included."""
        return self.num_sampled_nodes[0]

    def gather(self, table: Tensor, padding: float = 0) -> Tensor:
        """`table[n_id]`, with `padding` in the rows of padded seeds."""
        rows = table.index_select(0, self.n_id.clamp(min=0))
        return rows.index_fill_(0, (self.n_id[: self.batch_size] < 0).nonzero()[:, 0], padding)


def merge_blocks(blocks: Sequence[Neighbors]) -> Subgraph:
    """Join a batch's blocks, given outermost first, into one graph.

    Each block samples anew for every node met so far. PyG samples a node's neighbours once, at the hop that
    first meets it, so only those rows are kept. A node has the same row number in every block that holds it.
    """
    outermost = blocks[0]
    nodes = torch.arange(blocks[-1].num_rows, device=outermost.own.device)  # as rows, until the last hop
    sampled_nodes, sampled_edges = [len(nodes)], []
    edges, weights = [nodes.new_empty(2, 0)], []
    for block in reversed(blocks):
        first = len(nodes) - sampled_nodes[-1]
        frontier = block.select(nodes[first:])
        if block is outermost:  # it points into the features, and not into another block
            nodes = block.own[nodes].long()
        if block.indices is block.own:  # a layer that reads only the node itself
            continue
        target, places = frontier.entries()
        new, source = number_new(nodes, block.indices[places].long())
        nodes = torch.cat([nodes, new])
        sampled_nodes.append(len(new))
        sampled_edges.append(len(source))
        edges.append(torch.stack([source, first + target]))
        if block.weight is not None:
            weights.append(block.weight[places])
    edge_weight = torch.cat(weights) if weights else None
    return Subgraph(nodes, torch.cat(edges, 1), edge_weight, sampled_nodes, sampled_edges)


def number_new(known: Tensor, met: Tensor) -> tuple[Tensor, Tensor]:
    """The nodes of `met` that are new, and the place of each of `met` once they follow the `known` ones."""
    distinct, inverse = torch.cat([known, met]).unique(return_inverse=True)
    place = torch.full_like(distinct, -1)
    place.scatter_reduce_(0, inverse[: len(known)], torch.arange(len(known), device=known.device), "amax")
    is_new = place < 0
    place = torch.where(is_new, len(known) - 1 + is_new.cumsum(0), place)
    return distinct[is_new], place[inverse[len(known) :]]
