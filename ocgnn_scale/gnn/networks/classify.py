"""Node classification."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocgnn_scale.engine import Executor
from ocgnn_scale.gnn.encoder import BaseEncoder
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.sampling import Batch, Seeds
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.settings import Settings


class Classifier(Network):
    """loss = mean cross-entropy + ‖weights‖² / 2K, for K labelled nodes. The encoder gives the logits.

    The second term is a unit Gaussian prior: it matters where labels are few, and fades where they are many.
    """

    targets: Tensor  # [N] the class of each training node, and 0 for the others; never saved

    def __init__(self, encoder: BaseEncoder, settings: Settings, num_nodes: int) -> None:
        super().__init__(encoder, settings, num_nodes)
        self.register_buffer("targets", torch.zeros(0, dtype=torch.int64), persistent=False)
        self.num_labelled = 1

    def seed_groups(self, run: Executor) -> list[Seeds]:
        self.targets = torch.zeros(run.graph.num_nodes, dtype=torch.int64)
        self.targets[run.split.train] = torch.tensor(run.split.classes).unique(return_inverse=True)[1]
        self.num_labelled = len(run.split.train)
        return super().seed_groups(run)

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        errors = cross_entropy(self.encoder(batch), self.targets[batch.seeds], reduction="none")
        size = sum(weight.square().sum() for weight in self.encoder.parameters())
        return errors @ weights[0] + size / (2 * self.num_labelled * ranks.size)
