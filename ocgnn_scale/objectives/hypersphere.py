"""The one-class objective of OCGNN (Wang et al., arXiv 2002.09594), with a streamed radius."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ocgnn_scale.errors import TrainingError
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.quantile import StreamingQuantile
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import Ranks

# Distances shrink by orders of magnitude as the network learns, and a radius that lags behind them leaves
# no node outside, and so no gradient. The sketch therefore remembers only about this many.
_HORIZON = 128

_LEAST_CENTER = 1e-3


class Sphere(nn.Module):
    """A fixed centre c, and a squared radius r² that is the 1 - β quantile of the normals' distances."""

    center: Tensor
    radius2: Tensor
    tally: Tensor  # training normals outside the sphere, and all that were seen

    def __init__(self, width: int, beta: float) -> None:
        super().__init__()
        self.beta, self.sketch = beta, StreamingQuantile(1 - beta, _HORIZON)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("radius2", torch.zeros(()))
        self.register_buffer("tally", torch.zeros(2, dtype=torch.int64))

    def place(self, mean_embedding: Tensor) -> None:
        """Set the centre. Zero weights would reach a zero component for free, so those are moved out."""
        self.center.copy_(mean_embedding.abs().clamp(min=_LEAST_CENTER).copysign(mean_embedding))

    def follow(self, distances: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        """Add a batch of normals from all ranks to the sketch, and return the new r²."""
        seen = ranks.gather(torch.where(weights > 0, distances.detach(), -1))
        radius2 = self.sketch.follow(seen)
        self.radius2.copy_(radius2)
        self.tally.add_(torch.stack([seen > radius2, seen >= 0]).sum((1, 2)))
        return radius2

    def settle(self, distances: Tensor, normals: Tensor) -> None:
        """Set r² from the exact distances [N] of all nodes. Sampling and dropout inflate a batch's."""
        _check_distances(distances)
        self.radius2.copy_(StreamingQuantile(1 - self.beta).follow(distances[normals]))

    def outside_share(self) -> float:
        outside, seen = self.tally.tolist()
        return float(outside / max(seen, 1))


class OneClass(Objective):
    """loss = r² + mean(max(0, d - r²)) / β, where d = ‖g(v) - c‖² and v runs over the normals."""

    def __init__(self, encoder: Encoder, beta: float) -> None:
        super().__init__(encoder)
        self.sphere = Sphere(encoder.stages[-1].width, beta)

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        distances = self.encoder.distance(batch, self.sphere.center)
        radius2 = self.sphere.follow(distances, weights[0], ranks)
        return radius2 / ranks.size + (distances - radius2).relu() @ (weights[0] / self.sphere.beta)

    def radius(self) -> Tensor:
        return self.sphere.radius2

    def metrics(self) -> dict[str, float]:
        return {"outside_share": self.sphere.outside_share()}


def _check_distances(distances: Tensor) -> None:
    """Raise unless the trained network tells nodes apart by more than rounding."""
    least, most = map(float, distances.aminmax())
    if not most < torch.inf:
        raise TrainingError("training diverged: some distances are not finite; lower lr, or standardize")
    if most - least <= 1e-5 * most:
        raise TrainingError(
            f"training collapsed: every node lies at squared distance {most:.3g} from the centre; "
            "lower lr or weight_decay, and check that the features differ between nodes"
        )
