"""Cross-fitting a network at the cost of one: an encoder whose columns form several narrow networks.

Every layer after the first is block-diagonal, so block k of the embedding depends on block k of the weights
alone. The networks share each sample and each gather, and together they are an ordinary encoder.
"""

import math
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

from ocgnn_scale.engine.split import FOLDS, fold_of
from ocgnn_scale.gnn.encoder import BaseEncoder
from ocgnn_scale.gnn.stages import Attention, Convolution


@dataclass(frozen=True)
class Folds:
    """An encoder that is divided into `count` networks. Network k is not trained on the nodes of fold k."""

    encoder: BaseEncoder
    count: int

    @classmethod
    def of(cls, encoder: BaseEncoder) -> "Folds | None":
        """Divide an untrained encoder, in place. A user's own module, or one with an odd width, cannot be."""
        if not (levels := encoder.stages_by_depth()):
            return None
        sizes = [stage.width for stage in chain(*levels)]
        sizes += [len(stage.source) for stage in chain(*levels[:-1]) if isinstance(stage, Attention)]
        if (count := math.gcd(FOLDS, *sizes)) == 1:
            return None
        for last in levels[-1]:
            if isinstance(last, Attention):  # each network attends by itself
                heads = (nn.Parameter(part.detach().view(count, -1)) for part in (last.source, last.target))
                last.source, last.target = heads
        folds = cls(encoder, count)
        for weight in folds._later_weights():
            weight *= count**0.5  # an output has that many times fewer inputs
        folds.separate()
        return folds

    def separate(self) -> None:
        """Clear the weights between the blocks, which each step of the optimiser moves away from zero."""
        own = torch.eye(self.count, device=next(self.encoder.parameters()).device)[:, None, :, None]
        for weight in self._later_weights():
            weight.view(self.count, len(weight) // self.count, self.count, -1).mul_(own)

    def distances(self, embeddings: Tensor, center: Tensor) -> Tensor:
        """[rows, count] each network's squared distance. Their mean is that of the whole embedding."""
        return self.count * (embeddings - center).square().view(len(embeddings), self.count, -1).sum(2)

    def shares(self, nodes: Tensor) -> Tensor:
        """[nodes, count] how a node's weight in the loss is shared among the networks that may see it."""
        left_out = fold_of(nodes.long()) % self.count
        return (left_out[:, None] != torch.arange(self.count, device=nodes.device)) / (self.count - 1)

    def _later_weights(self) -> list[Tensor]:
        later = chain(*self.encoder.stages_by_depth()[1:])
        stages = (stage for stage in later if isinstance(stage, Convolution))
        return [weight.data for stage in stages for weight in stage.parameters()]
