"""Node classification."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocgnn_scale.models import Encoder
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.sampling import Batch


class Classify(Objective):
    """Cross-entropy, with the encoder's outputs as logits."""

    labels: Tensor  # [N] the class of each training node, and 0 for the others; never saved

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.register_buffer("labels", torch.zeros(0, dtype=torch.int64), persistent=False)

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        return cross_entropy(self.encoder(batch), self.labels[batch.seeds], reduction="none") @ weights[0]
