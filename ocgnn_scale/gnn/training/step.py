"""One step of training."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.sampling import Batch, Sampler, Seeds
from ocgnn_scale.gnn.sampling.seeds import share
from ocgnn_scale.gnn.training.adamw import AdamW
from ocgnn_scale.kernels import random_key
from ocgnn_scale.ranks import Ranks


class Step:
    """Calling it with a step's number trains on that step's batch, without waiting for the device."""

    def __init__(
        self,
        network: Network,
        optimizer: AdamW,
        sampler: Sampler,
        groups: Sequence[Seeds],
        seed: int,
        ranks: Ranks,
    ) -> None:
        self.network, self.optimizer, self.sampler = network, optimizer, sampler
        self.groups, self.seed, self.ranks = groups, seed, ranks
        self.sizes = [-(-group.batch_size // ranks.size) for group in groups]
        self.seeds_taken = 0  # by all ranks

    def __call__(self, step: int) -> Tensor:
        """Returns float64 [3]: this rank's part of the loss, its sampled edges, and the squared radius."""
        return self.learn(*self.batch(step))

    def batch(self, step: int) -> tuple[Batch, Tensor]:
        """The step's batch and its seeds' weights, on the training device."""
        seeds, weights, key = (part.to(self.sampler.device, non_blocking=True) for part in self.inputs(step))
        return self.sampler(seeds, key), weights

    def inputs(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """This rank's seeds, their weights and the random key, on the host. Their shapes never change."""
        drawn = [group.at(step) for group in self.groups]
        self.seeds_taken += sum(map(len, drawn))
        parts = [
            share(*group, self.ranks.rank, self.ranks.size) for group in zip(drawn, self.sizes, strict=True)
        ]
        seeds, weights = (torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True))
        return seeds, weights, torch.tensor([random_key(self.seed, step)])

    def run(self, seeds: Tensor, weights: Tensor, key: Tensor) -> Tensor:
        return self.learn(self.sampler(seeds, key), weights)

    def learn(self, batch: Batch, weights: Tensor) -> Tensor:
        loss = self.network.loss(batch, weights.split(self.sizes), self.ranks)
        self.optimizer.step(loss, self.ranks)
        return torch.stack([loss.detach().double(), batch.sampled_edges, self.network.radius()])
