"""The one-class objective of OCGNN (Wang et al., arXiv 2002.09594), with a streamed radius."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ocgnn_scale.engine import Executor, sample
from ocgnn_scale.engine.split import SAMPLE, Group
from ocgnn_scale.errors import InputError, TrainingError
from ocgnn_scale.gnn.encoder import BaseEncoder
from ocgnn_scale.gnn.folds import Folds
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.quantile import StreamingQuantile
from ocgnn_scale.gnn.sampling import Batch, Seeds, ShuffledSeeds
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.settings import Settings

Loss = Callable[[Tensor, Tensor], Tensor]
"""From the normals' squared distances [B] and the squared radius to a scalar, or to a loss for each node."""

# Distances shrink by orders of magnitude as the network learns, and a radius that lags behind them leaves
# no node outside, and so no gradient. The sketch therefore remembers only about this many.
_HORIZON = 128

_LEAST_CENTER = 1e-3
_CENTER_SAMPLE = 4096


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

    def init_center(self, mean_embedding: Tensor) -> None:
        """Zero weights would reach a zero component for free, so such components are moved out."""
        self.center.copy_(mean_embedding.abs().clamp(min=_LEAST_CENTER).copysign(mean_embedding))

    def update_radius(self, distances: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        """Add a batch of normals from all ranks to the sketch, and return the new r²."""
        seen = ranks.gather(torch.where(weights > 0, distances.detach(), -1))
        radius2 = self.sketch.follow(seen)
        self.radius2.copy_(radius2)
        self.tally.add_(torch.stack([seen > radius2, seen >= 0]).sum((1, 2)))
        return radius2

    def finalize_radius(self, distances: Tensor) -> None:
        """Set r² from the normals' exact distances. Sampling and dropout inflate a batch's."""
        self.radius2.copy_(StreamingQuantile(1 - self.beta).follow(distances))

    def outside_share(self) -> float:
        outside, seen = self.tally.tolist()
        return float(outside / max(seen, 1))


class OneClass(Network):
    """The column is d = ‖g(v) - c‖². Over the normals, the paper's loss is r² + mean(max(0, d - r²)) / β.

    Where the split has positive groups, which are confirmed cases or unlabelled nodes, the loss is

        mean(d + max(0, d - r²)) over the negative groups - mean(log d) over the positive groups

    Unlabelled nodes are mostly normal too, and there the two terms balance. But every anomaly is among them,
    and nothing holds those back. The logarithm lets go of a node that is already far out.
    The user's own `loss` takes the place of the first term.

    With `cross_fit`, the encoder is divided into networks that each take that loss without one fold.
    """

    name = "sphere"

    def __init__(
        self,
        encoder: BaseEncoder,
        settings: Settings,
        loss: Loss | None = None,
        *,
        source: str = "x",
        cross_fit: bool = False,
    ) -> None:
        super().__init__(encoder, settings, source=source)
        self.sphere, self.folds = (
            Sphere(encoder.width, settings.beta),
            Folds.of(encoder) if cross_fit else None,
        )
        if settings.recipe == "default":  # whose weight decay forgets all but the last 330 steps
            self.least_steps, self.most_steps = 200, 600
        self._unregistered = (loss, copy.deepcopy(encoder))  # in a tuple, so that neither is trained or saved
        self._shares: tuple[list[float], list[float]] = [1.0], []  # of the negative and the positive groups
        self._scarce_epoch = math.inf  # steps in a pass over the main positive group, if it is of cases

    def seed_groups(self, run: Executor) -> list[Seeds]:
        groups = run.split.groups or (Group(run.split.train),)
        negative, positive = ([g.share for g in groups if g.positive == side] for side in (False, True))
        seeds: list[Seeds] = [
            ShuffledSeeds(group.nodes, self._batch_size(group, run.settings), run.settings.seed, stream)
            for stream, group in enumerate(groups)
        ]
        self._shares = negative, positive
        if positive and groups[len(negative)].nodes is run.split.anomalies:
            self._scarce_epoch = seeds[len(negative)].steps_per_epoch
        return seeds

    def default_steps(self, steps_per_epoch: int) -> int:
        """A few cases would be learned by heart in three epochs of a large graph."""
        return super().default_steps(int(min(steps_per_epoch, self._scarce_epoch)))

    def before_training(self, run: Executor) -> None:
        """The centre is the normals' mean embedding: exact on a small graph, and from a sample otherwise."""
        if run.graph.num_nodes <= SAMPLE:
            embeddings = self.embeddings(run).cpu()[run.split.train]
        else:
            normals = sample(run.split.train, np.random.default_rng(run.settings.seed), _CENTER_SAMPLE)
            embeddings = self.sampled_embeddings(run, normals)
        self.sphere.init_center(run.ranks.gather(embeddings.double().mean(0).float())[0])

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        negative, positive = self._shares
        parts = [share * part for share, part in zip([*negative, *positive], weights, strict=True)]
        distances, weight = self._distances(batch, torch.cat(parts))
        first, count = len(weights[0]), sum(map(len, weights[: len(negative)]))
        radius2 = self.sphere.update_radius(distances[:first].flatten(), weight[:first].flatten(), ranks)
        normal, normal_weight = distances[:count].flatten(), weight[:count].flatten()
        if (own_loss := self._unregistered[0]) is not None:
            loss = _share_of(own_loss, normal, radius2, normal_weight)
        elif positive:
            loss = (normal + (normal - radius2).relu()) @ normal_weight
        else:
            loss = radius2 / ranks.size + (normal - radius2).relu() @ (normal_weight / self.sphere.beta)
        return (
            loss - (distances[count:].flatten() + 1e-6).log() @ weight[count:].flatten() if positive else loss
        )

    def _distances(self, batch: Batch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """[seeds] distances and their weights, or [seeds, folds] with no weight where a node is left out."""
        if self.folds is None:
            return self.encoder.distance(batch, self.sphere.center), weights
        self.folds.separate()
        distances = self.folds.distances(self.encoder(batch), self.sphere.center)
        return distances, weights[:, None] * self.folds.shares(batch.seeds)

    def capture_obstacle(self) -> str | None:
        return "the loss is your own" if self._unregistered[0] else super().capture_obstacle()

    def after_training(self, run: Executor) -> None:
        if self.folds:
            self.folds.separate()
        distances = run[self.name].cpu()
        least, most = map(float, distances.aminmax())
        if not most < torch.inf:
            raise TrainingError("training diverged: some distances are not finite; lower lr, or standardize")
        if most - least <= 1e-5 * most and self._told_nodes_apart(run):
            raise TrainingError(
                f"training collapsed: every node lies at squared distance {most:.3g} from the centre; "
                "lower lr or weight_decay"
            )
        self.sphere.finalize_radius(distances[run.split.train])

    def compute(self, run: Executor) -> Tensor:
        return self.encoder.infer(self.inputs(run), self.sphere.center)

    def radius(self) -> Tensor:
        return self.sphere.radius2

    def metrics(self) -> dict[str, float]:
        return {"outside_share": self.sphere.outside_share()}

    def _batch_size(self, group: Group, settings: Settings) -> int:
        """The default preset evens its batches out: a last one of a few nodes would weigh as a full one."""
        assert settings.batch_size is not None
        most, count = math.ceil(settings.batch_size * group.share), len(group.nodes)
        return -(-count // -(-count // most)) if settings.recipe == "default" else most

    def _told_nodes_apart(self, run: Executor) -> bool:
        """Whether the untrained encoder did. It cannot where all nodes have one aggregate, as in a clique."""
        inputs = self.inputs(run)
        with run.computing():
            distances = self._unregistered[1].eval().to(run.device).infer(inputs, self.sphere.center).sqrt()
        return bool(distances.max() - distances.min() > 1e-5 * inputs.x[:SAMPLE].float().abs().mean())


def _share_of(loss: Loss, distances: Tensor, radius2: Tensor, weights: Tensor) -> Tensor:
    """This rank's part of the user's loss, which sees no padding."""
    distances = distances[weights > 0]
    if not len(distances):
        return distances.sum()
    value = loss(distances, radius2)
    if not (isinstance(value, Tensor) and value.shape in ((), distances.shape) and value.requires_grad):
        raise InputError(
            "loss(distances, radius2) must give a tensor that is computed from the distances: "
            "a scalar, or one value for each node"
        )
    return value.mean() * weights.sum()
