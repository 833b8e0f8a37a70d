"""A batch as one small graph, which is how PyG's layers read it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels import Neighbors, number_new

TREE_SHIFT = 32
"""A node in one seed's tree is the value `tree << TREE_SHIFT | node`."""


class EdgeTable(NamedTuple):
    """A relation's edges, in order of time. A temporal batch's `edges` point into it."""

    time: Tensor | None = None  # float64
    weight: Tensor | None = None  # float32, with no normalisation
    row: Tensor | None = None  # int64: the edge's row in its table, where that is not its number

    def at(self, edges: Tensor) -> dict[str, Tensor]:
        """The attributes of some edges, under PyG's names."""
        names = {"e_id": self.row, "edge_time": self.time, "edge_weight": self.weight}
        found = {name: column.index_select(0, edges) for name, column in names.items() if column is not None}
        return {"edge_number": edges, "e_id": edges} | found


class Subgraph(NamedTuple):
    """The sampled nodes and edges of a batch, under the names that PyG's `NeighborLoader` gives them."""

    n_id: Tensor  # int64 [n]: the seeds in their order, then the nodes that each hop met first; -1 is padding
    edge_index: Tensor  # int64 [2, e]: sources and targets as places in `n_id`, sorted by target
    edge_weight: Tensor | None  # float32 [e]: the graph's own weights, with no normalisation
    num_sampled_nodes: list[int]  # the seeds, then the new nodes of each hop
    num_sampled_edges: list[int]  # of each hop
    # The rest are set in a temporal batch.
    batch: Tensor | None = None  # int64 [n]: the seed whose tree each node is in
    edge_number: Tensor | None = None  # int64 [e]: as in the batch's `edges`
    e_id: Tensor | None = None  # int64 [e]: each edge's row in its table
    edge_time: Tensor | None = None  # float64 [e]

    @property
    def batch_size(self) -> int:
        """The number of seeds, padding included."""
        return self.num_sampled_nodes[0]

    def gather(self, table: Tensor, padding: float = 0) -> Tensor:
        """`table[n_id]`, with `padding` in the rows of padded seeds."""
        rows = table.index_select(0, self.n_id.clamp(min=0))
        return rows.index_fill_(0, (self.n_id[: self.batch_size] < 0).nonzero()[:, 0], padding)


def merge_blocks(
    blocks: Sequence[Neighbors], trees: Tensor | None = None, edges: Sequence[Tensor] | None = None
) -> Subgraph:
    """Join a batch's blocks, given outermost first, into one graph.

    Each block samples anew for every node met so far. PyG samples a node's neighbours once, at the hop that
    first meets it, so only those rows are kept. A node has the same row number in every block that holds it.
    A temporal batch gives the `trees` of the outermost block's rows, and each block's `edges`.
    """
    outermost = blocks[0]
    nodes = torch.arange(blocks[-1].num_rows, device=outermost.own.device)  # as rows, until the last hop
    sampled_nodes, sampled_edges = [len(nodes)], []
    pairs, weights, numbers = [nodes.new_empty(2, 0)], [], []
    for depth, block in reversed(list(enumerate(blocks))):
        first = len(nodes) - sampled_nodes[-1]
        frontier, rows = block.select(nodes[first:]), nodes
        if block is outermost:  # it points into the features, and not into another block
            nodes = block.own[rows].long()
        if block.indices is block.own:  # a layer that reads only the node itself
            continue
        target, places = frontier.entries()
        met = block.indices.index_select(0, places).long()
        if block is outermost and trees is not None:
            shifted = trees[rows] << TREE_SHIFT
            nodes, met = nodes | shifted, met | shifted[first:].index_select(0, target)
        new, source = number_new(nodes, met)
        nodes = torch.cat([nodes, met.index_select(0, new)])
        sampled_nodes.append(len(new))
        sampled_edges.append(len(source))
        pairs.append(torch.stack([source, first + target]))
        if edges is not None:
            numbers.append(edges[depth].index_select(0, places).long())
        elif block.weight is not None:
            weights.append(block.weight[places])
    edge_weight = torch.cat(weights) if weights else None
    subgraph = Subgraph(nodes, torch.cat(pairs, 1), edge_weight, sampled_nodes, sampled_edges)
    if trees is None:
        return subgraph
    n_id = nodes & ((1 << TREE_SHIFT) - 1)
    return subgraph._replace(n_id=n_id, batch=nodes >> TREE_SHIFT, edge_number=torch.cat(numbers))
