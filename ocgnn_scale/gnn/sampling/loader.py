"""The loader, for those who write their own loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ocgnn_scale.datasets import as_graph
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.sampling.blocks import Batch, BlockSampler
from ocgnn_scale.gnn.sampling.seeds import ShuffledSeeds
from ocgnn_scale.graph.normalization import adjacency, as_tensor
from ocgnn_scale.kernels import random_key
from ocgnn_scale.settings import Settings


class NeighborLoader:
    """Yields a `Batch` for every `batch_size` of the seeds. Each pass is a new epoch, with new samples.

    `seeds` are ids or a mask, and default to every node. `fanout` has the seeds' own hop first. The blocks
    carry the normalisation, so `kernels.aggregate(h, block)` estimates the normalised adjacency times h.
    """

    def __init__(
        self,
        graph: Any,
        seeds: Any = None,
        fanout: Sequence[int] = (15, 10),
        batch_size: int = 1024,
        *,
        shuffle: bool = True,
        seed: int = 0,
        normalization: str = "random-walk",
        self_loops: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        fanout = Settings(fanout=fanout, batch_size=batch_size, seed=seed).values()["fanout"]  # type: ignore[arg-type]
        graph = as_graph(graph)
        nodes = np.arange(graph.num_nodes) if seeds is None else graph.locate(seeds)
        if not len(nodes):
            raise InputError("there are no seeds; give at least one node")
        neighbors = adjacency(graph, normalization, self_loops).to(device)
        self._sampler = BlockSampler(neighbors, as_tensor(graph.x).to(device), fanout)
        self._seeds = ShuffledSeeds(nodes, batch_size, seed if shuffle else None)
        self._y = None if graph.y is None else as_tensor(graph.y).to(device)
        self._seed, self._device = seed, device
        self.epoch = 0

    def __len__(self) -> int:
        return self._seeds.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        return map(self._batch, range((self.epoch - 1) * len(self), self.epoch * len(self)))

    def _batch(self, step: int) -> Batch:
        key = torch.tensor([random_key(self._seed, step)], device=self._device)
        seeds = torch.from_numpy(self._seeds.at(step)).to(self._device)
        return self._sampler(seeds, key)._replace(y=self._y)
