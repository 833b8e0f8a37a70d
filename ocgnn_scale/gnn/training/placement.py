"""Where the training step runs: on the host, on a GPU that holds the graph, or on one fed from the host."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ocgnn_scale import progress
from ocgnn_scale.engine.placement import fits, host_backend, total_bytes
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.sampling import Sampler, Seeds
from ocgnn_scale.gnn.training.adamw import AdamW
from ocgnn_scale.gnn.training.gpu_steps import ReplayedStep, StreamedStep
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.kernels import backends
from ocgnn_scale.ranks import CPU
from ocgnn_scale.settings import Settings


def place_step(network: Network, inputs: Inputs, groups: Sequence[Seeds], settings: Settings) -> Step:
    """Move the network to the training device, and build the step that suits where the graph is."""
    assert settings.lr is not None and settings.weight_decay is not None
    ranks, device = inputs.ranks, inputs.ranks.device(settings.device)
    weights = [weight for weight in network.to(device).parameters() if weight.requires_grad]
    optimizer = AdamW(weights, settings.lr, settings.weight_decay)
    fanout, learned = network.encoder.fanout, network.node_vectors

    if inputs.x.device != device and learned is None and not fits(total_bytes(inputs.parts()), device, ranks):
        progress.say(
            f"Training on {device}; the host samples, and sends each batch's rows through pinned memory"
        )
        parts = network, optimizer, inputs.sampler(fanout), groups, settings.seed, ranks
        return StreamedStep(*parts, device=device, host_backend=host_backend(settings))

    sampler = (inputs if learned is None else replace(inputs, x=learned)).to(device).sampler(fanout)
    parts = network, optimizer, sampler, groups, settings.seed, ranks
    if device == CPU:
        return Step(*parts)
    obstacle = network.capture_obstacle() or _replay_obstacle(sampler, settings)
    how = f"launched op by op, since {obstacle}" if obstacle else "replayed as a CUDA graph"
    progress.say(f"Training on {device}, which holds the graph and the features; steps are {how}")
    return Step(*parts) if obstacle else ReplayedStep(*parts)


def _replay_obstacle(sampler: Sampler, settings: Settings) -> str | None:
    if os.environ.get("OCGNN_CUDA_GRAPH") == "0":
        return "OCGNN_CUDA_GRAPH is 0"
    if -1 in sampler.fanout:
        return "a fan-out of -1 has no fixed shape"
    if backends.uses_reference(settings.backend, sampler.device):
        return "the torch back end waits for the device"
    return None
