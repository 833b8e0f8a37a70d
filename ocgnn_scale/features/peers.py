"""A node's peers on a typed graph: its neighbours of its own type, and those that share any other with it."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.engine import Chunk, Executor, Nodes, Operator, passes
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.relation import Relation


def typed_degrees(graph: Graph, rows: Nodes | slice = slice(None)) -> NDArray[np.int64]:
    """The number of neighbours of some entities, in all relations."""
    degrees = (relation.degrees_of(rows).astype(np.int64) for relation in graph.incoming(graph.node_type))
    return sum(degrees, np.zeros(len(graph.degrees[rows]), np.int64))


def random_peers(graph: Graph, nodes: Nodes, random: np.random.Generator) -> Nodes:
    """Follow a random edge of each node. From a node of another type, follow a random one back."""
    relations = graph.incoming(graph.node_type)
    ends = np.cumsum([relation.degrees_of(nodes) for relation in relations], 0)
    chosen, peers = (ends <= random.integers(ends[-1])).sum(0), np.empty_like(nodes)
    for place, relation in enumerate(relations):
        found = random_neighbors(relation, nodes[chosen == place], random)
        if relation.source != relation.target:
            found = random_neighbors(graph.opposite(relation), found, random)
        peers[chosen == place] = found
    return peers


def random_neighbors(rows: Graph | Relation, nodes: Nodes, random: np.random.Generator) -> Nodes:
    return rows.indices[random.integers(rows.indptr[nodes], rows.indptr[nodes + 1])].astype(np.int64)


class PeerTotal(Operator):
    """The expected row of `source` at one of a node's `random_peers`, times the node's degree."""

    name, whole_graph, gather_hops = "peer_total", True, 2

    def __init__(self, source: str) -> None:
        super().__init__()
        self.gathers = (source,)

    def compute(self, run: Executor) -> Tensor:
        x, graph, parts = run[self.gathers[0]], run.graph, []
        for relation in graph.incoming(graph.node_type):
            table = x
            if relation.source != relation.target:
                back = run.relation(graph.opposite(relation).key, None)
                shape, mean = (back.num_rows, x.shape[1]), partial(_mean, x, back)
                table = passes.map_rows(run.ranks, "Finding peers", shape, mean, device=run.device)
            parts.append((table, run.relation(relation.key, None)))

        def total(rows: slice) -> Tensor:
            sums = [kernels.aggregate(table, found.select(rows), reduce="sum") for table, found in parts]
            return torch.stack(sums).sum(0)

        return run.map_rows("Finding peers", total, x.shape[1])


class WithPeers(Operator):
    """A column, and beside it its mean over a node's `random_peers`."""

    name = "with_peers"

    def __init__(self, source: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.peers, self.dtype = PeerTotal(source), dtype
        self.reads = (source, self.peers.name)

    def forward(self, chunk: Chunk) -> Tensor:
        own, total = (chunk[name] for name in self.reads)
        rows = chunk.rows if isinstance(chunk.rows, slice) else chunk.rows.cpu().numpy()
        degrees = torch.as_tensor(typed_degrees(chunk.run.graph, rows), device=total.device)
        return torch.cat([own, total / degrees.clamp(min=1)[:, None]], 1)


def _mean(x: Tensor, neighbors: kernels.Neighbors, rows: slice) -> Tensor:
    return kernels.aggregate(x, neighbors.select(rows))
