"""The encoders over bipartite blocks, as fast as we know how to write them on a library's sparse ops.

Each layer computes only the rows that the next one reads. Batches aggregate before they project, whole
graphs project first where that narrows the rows, and GCN's source scale is folded into the rows.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from bench.speed.contenders.first_hop import default_step
from bench.speed.contenders.peer import Csr, descent, distances, read_store, seed_batches, with_gradients
from bench.speed.work import CHECKED_SEEDS, Task, Work


class Block(Protocol):
    """Edges from source rows to the first `rows` of them."""

    rows: int

    def reduce(self, h: Tensor, how: str) -> Tensor:
        """[rows, width] the sum, mean or max of each row's neighbours."""

    def attend(self, z: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """[rows, H, D] for z [sources, H, D] and the two halves of the logits, [sources, H] and [rows, H]."""


class Library(Protocol):
    fused_update: bool

    def sample(self, seeds: Tensor) -> tuple[Tensor, Callable[[], Sequence[Block]]]:
        """The source nodes, seeds first, and a function that gives the blocks, the outermost first."""

    def first_rows(self, rows: int) -> Block:
        """Whole rows of the graph."""

    def whole_graph(self) -> Block:
        """All rows, on the product that suits them best."""


class Network:
    def __init__(self, work: Work, graph: Csr) -> None:
        self.encoder, self.x = work.encoder, graph.x
        self.layers = [
            [torch.from_numpy(weight).requires_grad_() for weight in layer]
            for layer in work.weights(graph.x.shape[1])
        ]
        self.weights = [weight for layer in self.layers for weight in layer]
        if self.encoder == "gcn":
            self.degree = graph.indptr.diff().float()[:, None]
            self.scale = (self.degree + 1).rsqrt()
            self.x = torch.from_numpy(graph.x.numpy() * self.scale.numpy())

    def __call__(self, blocks: Sequence[Block], nodes: Tensor | None = None) -> Tensor:
        """Embeddings of the last block's rows. Without `nodes`, the blocks are the whole graph."""
        h = self.x if nodes is None else self.x.index_select(0, nodes)
        for block, weights in zip(blocks, self.layers, strict=True):
            own = slice(None) if nodes is None else nodes[: block.rows]
            h = self._layer(h, block, own, *weights)
            if weights is not self.layers[-1]:
                h = h.relu_() * self.scale[own] if self.encoder == "gcn" else h.relu_()
        return h

    def _layer(self, h: Tensor, block: Block, own: Tensor | slice, weight: Tensor, *others: Tensor) -> Tensor:
        def projected(aggregate: Callable[[Tensor], Tensor]) -> Tensor:
            narrows = isinstance(own, slice) and weight.shape[1] < weight.shape[0]
            return aggregate(h @ weight) if narrows else aggregate(h) @ weight

        rows = block.rows
        if self.encoder == "sage":
            return projected(lambda m: block.reduce(m, "mean")).addmm_(h[:rows], others[0])
        if self.encoder == "sage-max":
            return (block.reduce(h, "max") @ weight).addmm_(h[:rows], others[0])
        if self.encoder == "gcn":
            z = projected(lambda m: m[:rows].addcmul(self.degree[own], block.reduce(m, "mean")))
            return z * self.scale[own]
        if self.encoder == "gin":
            return projected(lambda m: block.reduce(m, "sum") + m[:rows]).relu_() @ others[0]
        z, (source, target) = h @ weight, (torch.block_diag(*vectors).T for vectors in others)
        return block.attend(z.view(len(z), *others[0].shape), z @ source, z[:rows] @ target).flatten(1)


def block_task(work: Work, library_for: Callable[[Work, Csr], Library]) -> Task:
    """GAT runs on a graph with self loops, as is usual: one of its sampled edges may then be the loop."""
    if work.kind == "default step":
        return default_step(work, library_for)
    graph = read_store(work.graph)
    library = library_for(work, graph.with_loops() if work.encoder == "gat" else graph)
    network = Network(work, graph)
    if work.kind in ("score", "fused"):
        block = library.first_rows(len(graph.x) if work.kind == "score" else min(work.batch, len(graph.x)))

        @torch.no_grad()
        def score() -> list[Tensor]:
            z = network([block] * len(work.fanout)) if work.kind == "score" else block.reduce(graph.x, "mean")
            return [distances(z, in_place=True)]

        return Task(score, score)

    batches, checked = seed_batches(len(graph.x), work.batch), torch.arange(CHECKED_SEEDS)
    if work.kind == "sample":
        return Task(lambda: library.sample(next(batches)), lambda: [library.sample(checked)[0].unique()])

    def embed(seeds: Tensor) -> Tensor:
        nodes, blocks = library.sample(seeds)
        return network(blocks(), nodes)

    descend = descent(network.weights, library.fused_update)
    return Task(
        lambda: descend(distances(embed(next(batches)))),
        lambda: with_gradients(embed(checked), network.weights),
    )
