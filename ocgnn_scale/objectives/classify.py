"""Node classification."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import Ranks


class Classify(Objective):
    """loss = mean cross-entropy + ‖weights‖² / 2K, for K labelled nodes. The encoder gives the logits.

    The second term is a unit Gaussian prior: it matters where labels are few, and fades where they are many.
    """

    labels: Tensor  # [N] the class of each training node, and 0 for the others; never saved

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64), persistent=False)
        self.num_labelled = 1

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        errors = cross_entropy(self.encoder(batch), self.labels[batch.seeds], reduction="none")
        size = sum(weight.square().sum() for weight in self.encoder.parameters())
        return errors @ weights[0] + size / (2 * self.num_labelled * ranks.size)
