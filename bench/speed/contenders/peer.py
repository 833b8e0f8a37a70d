"""What the peers share: the graph in memory, the order of the seeds, and the training step."""

import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.speed.work import BETA, CENTER, LEARNING_RATE, WEIGHT_DECAY, centered


class Csr(NamedTuple):
    """Row v lists the nodes that v receives from."""

    indptr: Tensor  # [N + 1] int64
    indices: Tensor  # [E] int64
    x: Tensor  # [N, F] centred

    def with_loops(self) -> "Csr":
        nodes = np.arange(len(self.x))
        indices = np.insert(self.indices.numpy(), self.indptr[1:].numpy(), nodes)
        return Csr(self.indptr + torch.arange(len(self.indptr)), torch.from_numpy(indices), self.x)


@lru_cache(maxsize=2)  # the graph of the checks, and the one being timed
def read_store(store: str) -> Csr:
    """Read through NumPy, which asks for huge pages, so that the peers' gathers have them as ours do."""
    indptr, indices, x = (np.load(Path(store, f"{name}.npy")) for name in Csr._fields)
    return Csr(*map(torch.from_numpy, (indptr, indices.astype(np.int64), centered(x))))


def seed_batches(nodes: int, batch: int) -> Iterator[Tensor]:
    return cycle(torch.randperm(nodes, generator=torch.Generator().manual_seed(0)).split(batch))


def distances(embeddings: Tensor, in_place: bool = False, center: Tensor | float = CENTER) -> Tensor:
    """[R] squared distances from the centre. Where no gradient is needed, `in_place` spares two copies."""
    if in_place:
        return torch.linalg.vector_norm(embeddings.sub_(center), dim=1).square_()
    return (embeddings - center).square().sum(1)


def paper_loss(d: Tensor) -> Tensor:
    """With the batch's own radius."""
    return (d - d.detach().quantile(1 - BETA)).relu().mean() / BETA


def descent(
    weights: Sequence[Tensor], fused: bool = True, loss: Callable[[Tensor], Tensor] = paper_loss
) -> Callable[[Tensor], None]:
    """A function that takes one step of AdamW on the loss of a batch's distances."""
    kind = {"fused": True} if fused else {"foreach": True}
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=WEIGHT_DECAY, **kind)

    def descend(d: Tensor) -> None:
        optimizer.zero_grad()
        loss(d).backward()
        optimizer.step()

    return descend


def fastest(ways: Sequence[Callable[[Tensor], Tensor]], sample: Tensor) -> Callable[[Tensor], Tensor]:
    """Whichever of several ways to do one thing is the fastest with this build of torch."""
    return min(ways, key=lambda way: min(timeit.repeat(partial(way, sample), number=1, repeat=3)))


def with_gradients(embeddings: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    d = distances(embeddings)
    return [d, *torch.autograd.grad(d.mean(), weights)]
