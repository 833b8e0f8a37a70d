"""Where the graph, the features and the step live.

    what fits on the GPU                      training                   whole-graph passes
    graph, features and a layer's outputs     all on the GPU             on the GPU, in chunks
    graph and features                        all on the GPU             on the host
    less                                      rows sent from the host    on the host

An exact pass only adds up the rows that it gathers, so the host is done with them before they could be sent.
"""

import os
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ocgnn_scale import kernels, progress
from ocgnn_scale.gnn.sampling import BlockSampler, Seeds
from ocgnn_scale.gnn.training.adamw import AdamW
from ocgnn_scale.gnn.training.gpu_steps import ReplayedStep, StreamedStep
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.kernels import Neighbors, backends
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import CPU, Ranks
from ocgnn_scale.settings import Settings

_USABLE = 0.75  # of the GPU's free memory; the rest is for a batch's rows and their gradients


def place_graph(
    x: Tensor, neighbors: Neighbors, settings: Settings, ranks: Ranks
) -> tuple[Tensor, Neighbors, str]:
    """Move a prepared graph to where whole-graph passes run, and name the back end for them."""
    device = ranks.device(settings.device)
    backend = kernels.resolve_backend(settings.backend, device)
    if device == CPU:
        return x.cpu(), neighbors, settings.backend
    layers = 3 * 4 * len(x) * max(settings.hidden, settings.embedding_dim)  # fp32 input, messages and output
    size = _bytes([x, *neighbors]) + layers
    if _fits(size, device, ranks):
        progress.say(f"Whole-graph passes run on {device} with the {backend} back end ({_mib(size)})")
        return x.to(device), neighbors.to(device), settings.backend
    progress.say(f"Whole-graph passes run on the host: their {_mib(size)} do not fit on {device}")
    return x.cpu(), neighbors, _host_backend(settings)


def place_step(
    objective: Objective, x: Tensor, neighbors: Neighbors, first_hop: Tensor | None,
    groups: Sequence[Seeds], settings: Settings, ranks: Ranks,
) -> Step:  # fmt: skip
    """Move the objective to the training device, and build the step that suits where the graph is."""
    assert settings.lr is not None and settings.weight_decay is not None
    device = ranks.device(settings.device)
    objective.to(device)
    optimizer = AdamW(objective.parameters(), settings.lr, settings.weight_decay)
    fanout, learned = objective.encoder.fanout, objective.node_vectors

    if (
        x.device != device
        and learned is None
        and not _fits(_bytes([x, first_hop, *neighbors]), device, ranks)
    ):
        progress.say(
            f"Training on {device}; the host samples, and sends each batch's rows through pinned memory"
        )
        sampler = BlockSampler(neighbors, x, fanout, first_hop)
        parts = objective, optimizer, sampler, groups, settings.seed, ranks
        return StreamedStep(*parts, device=device, host_backend=_host_backend(settings))

    x, first_hop = (
        x.to(device) if learned is None else learned,
        None if first_hop is None else first_hop.to(device),
    )
    sampler = BlockSampler(neighbors.to(device), x, fanout, first_hop)
    parts = objective, optimizer, sampler, groups, settings.seed, ranks
    if device == CPU:
        return Step(*parts)
    obstacle = _replay_obstacle(sampler, settings, ranks)
    how = f"launched op by op, since {obstacle}" if obstacle else "replayed as a CUDA graph"
    progress.say(f"Training on {device}, which holds the graph and the features; steps are {how}")
    return Step(*parts) if obstacle else ReplayedStep(*parts)


def _replay_obstacle(sampler: BlockSampler, settings: Settings, ranks: Ranks) -> str | None:
    if os.environ.get("OCGNN_CUDA_GRAPH") == "0":
        return "OCGNN_CUDA_GRAPH is 0"
    if -1 in sampler.fanout:
        return "a fan-out of -1 has no fixed shape"
    if ranks.size > 1:
        return "the ranks exchange gradients"
    if backends.uses_reference(settings.backend, sampler.x.device):
        return "the torch back end waits for the device"
    return None


def _fits(size: int, device: torch.device, ranks: Ranks) -> bool:
    """On every rank: they must all choose alike, or their exchanges would not pair up."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    room = _USABLE * (torch.cuda.mem_get_info(device)[0] + cached)
    return not ranks.sum(torch.tensor([int(size > room)]))


def _host_backend(settings: Settings) -> str:
    """The GPU's kernels cannot do the host's part."""
    return "auto" if settings.backend in backends.PREFERRED["cuda"] else settings.backend


def _bytes(parts: Iterable[object]) -> int:
    return sum(part.nbytes for part in parts if isinstance(part, Tensor))


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
