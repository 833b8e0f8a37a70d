"""Two GraphSAGE layers whose first hop is aggregated once, exactly, as our recipes do by default."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from bench.speed.contenders.peer import (
    Csr,
    descent,
    distances,
    fastest,
    read_store,
    seed_batches,
    with_gradients,
)
from bench.speed.work import BETA, CHECKED_SEEDS, DEFAULT_DROPOUT, Task, Work

if TYPE_CHECKING:
    from bench.speed.contenders.blocks import Block, Library


class FirstHopSage:
    """A batch samples one hop, and reads each node's aggregate and own row from one table."""

    def __init__(self, work: Work, x: Tensor, whole: "Block") -> None:
        self.whole, width = whole, x.shape[1]
        self.table = torch.from_numpy(np.empty((len(x), 2 * width), np.float32))  # NumPy asks for huge pages
        self.table[:, :width], self.table[:, width:] = whole.reduce(x, "mean"), x
        first, last = work.weights(width)
        self.weights = [torch.from_numpy(part).requires_grad_() for part in (np.concatenate(first), *last)]

    def embed(
        self, library: "Library", seeds: Tensor, drop: Callable[[Tensor], Tensor] = lambda rows: rows
    ) -> Tensor:
        first, weight, own_weight = self.weights
        nodes, blocks = library.sample(seeds)
        (block,), h = blocks(), drop((drop(self.table.index_select(0, nodes)) @ first).relu_())
        return (block.reduce(h, "mean") @ weight).addmm_(h[: block.rows], own_weight)

    @torch.no_grad()
    def embed_all(self) -> Tensor:
        first, weight, own_weight = self.weights
        h = (self.table @ first).relu_()
        return self.whole.reduce(h @ weight, "mean").addmm_(h, own_weight)


def default_step(work: Work, library_for: Callable[[Work, Csr], "Library"]) -> Task:
    """The default recipe's step: a batch of normals and one of unlabelled nodes, under dropout."""
    graph = read_store(work.graph)
    library = library_for(work.one_hop(), graph)
    x = torch.from_numpy(work.widened(graph.x.numpy()))
    network = FirstHopSage(work, x, library.whole_graph())
    batches, drop = seed_batches(len(x), 2 * work.batch), fastest(_DROPOUTS, torch.ones(4096, 256))

    def loss(d: Tensor) -> Tensor:
        normal, unlabelled = d.tensor_split(2)
        excess = (normal - normal.detach().quantile(1 - BETA)).relu()
        return (normal + excess).mean() - (unlabelled + 1e-6).log().mean()

    def outputs() -> list[Tensor]:
        embeddings = network.embed(library, torch.arange(CHECKED_SEEDS))
        d, first, *last = with_gradients(embeddings, network.weights)
        return [d, *first.tensor_split(2), *last]

    descend = descent(network.weights, library.fused_update, loss)
    return Task(lambda: descend(distances(network.embed(library, next(batches), drop))), outputs)


_DROPOUTS = (
    lambda rows: torch.nn.functional.dropout(rows, DEFAULT_DROPOUT),
    lambda rows: rows * torch.rand_like(rows).ge_(DEFAULT_DROPOUT).div_(1 - DEFAULT_DROPOUT),
)
