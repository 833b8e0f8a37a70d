"""The one-class objective, with unlabelled nodes pushed away from the centre."""

from collections.abc import Sequence

from torch import Tensor

from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.objectives.hypersphere import OneClass
from ocgnn_scale.ranks import Ranks


class Exposure(OneClass):
    """loss = mean(d + max(0, d - r²)) over the normals - mean(log d) over the pool.

    The pool is mostly normal too, and there the two terms balance. But every anomaly is in it, and nothing
    holds those back. The logarithm lets go of a node that is already far out.
    With no pool, the loss is the paper's.
    """

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        if len(weights) == 1:
            return super().loss(batch, weights, ranks)
        normal_weights, pool_weights = weights
        distances = self.encoder.distance(batch, self.sphere.center)
        normal, pooled = distances[: len(normal_weights)], distances[len(normal_weights) :]
        radius2 = self.sphere.follow(normal, normal_weights, ranks)
        return (normal + (normal - radius2).relu()) @ normal_weights - (pooled + 1e-6).log() @ pool_weights
