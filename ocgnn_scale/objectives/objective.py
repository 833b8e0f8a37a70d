"""What the trainer needs of an objective."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.ranks import Ranks


class Objective(nn.Module):
    """A network with its loss. Its `state_dict` is all that training changes."""

    encoder: Encoder
    """Gives the embeddings, and says how batches are sampled."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.node_vectors: nn.Parameter | None
        self.register_parameter("node_vectors", None)  # learned rows that stand in for the features

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        """This rank's part of the loss: the parts add up to the whole.

        The batch's seeds are its groups one after another, and `weights` has a tensor for each group. A seed
        weighs one over its group's size on all ranks, and padding nothing. A loss must not wait for the
        device, nor change a shape with the data, so that it can be replayed as a CUDA graph.
        """
        raise NotImplementedError

    def radius(self) -> Tensor:
        """The squared radius, where there is a sphere."""
        return next(self.parameters()).new_full((), torch.nan)

    def metrics(self) -> dict[str, float]:
        """What it has counted over the training batches so far."""
        return {}
