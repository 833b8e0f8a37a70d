"""Where the graph, the features and the step live."""

from collections.abc import Sequence

from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.sampling import BlockSampler, Seeds
from ocgnn_scale.settings import Settings
from ocgnn_scale.training.adamw import AdamW
from ocgnn_scale.training.step import Step


def place_graph(
    x: Tensor, neighbors: Neighbors, settings: Settings, ranks: Ranks
) -> tuple[Tensor, Neighbors, str]:
    """Move a prepared graph to where whole-graph passes run, and name the back end for them."""
    device = ranks.device(settings.device)
    kernels.resolve_backend(settings.backend, device)
    return x.to(device), neighbors.to(device), settings.backend


def place_step(
    objective: Objective, x: Tensor, neighbors: Neighbors, first_hop: Tensor | None,
    groups: Sequence[Seeds], settings: Settings, ranks: Ranks,
) -> Step:  # fmt: skip
    """Move the objective to the training device, and build the step that suits where the graph is."""
    assert settings.lr is not None and settings.weight_decay is not None
    objective.to(ranks.device(settings.device))
    optimizer = AdamW(objective.parameters(), settings.lr, settings.weight_decay)
    x = x if objective.node_vectors is None else objective.node_vectors
    sampler = BlockSampler(neighbors, x, objective.encoder.fanout, first_hop)
    return Step(objective, optimizer, sampler, groups, settings.seed, ranks)
