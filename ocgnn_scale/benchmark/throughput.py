"""How fast a recipe trains and scores on a graph, through the very loop that `train` runs."""

import math
import resource
import sys
from typing import Any

import torch

from ocgnn_scale import kernels
from ocgnn_scale.benchmark.bandwidth import machine_bandwidth
from ocgnn_scale.benchmark.clock import now
from ocgnn_scale.benchmark.machine import describe_host
from ocgnn_scale.benchmark.ops import kernel_rates
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.engine import Executor
from ocgnn_scale.errors import InputError
from ocgnn_scale.fitting import new_model
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.training.history import History
from ocgnn_scale.gnn.training.loop import train
from ocgnn_scale.gnn.training.setup import new_step
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.graph import Graph
from ocgnn_scale.model import Model
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.settings import Settings

_WARM_STEPS = 5  # they compile the kernels, and on a GPU capture the step
_PHASES = ("sample", "forward", "backward_and_update")


def benchmark(
    settings: Settings,
    graph: Graph,
    roles: Roles,
    *,
    ranks: Ranks = SOLO,
    seconds: float = 2.0,
    training_only: bool = False,
) -> dict[str, Any]:
    """Train for about `seconds`, or for the steps or epochs that are set, and time each part."""
    if settings.inductive:
        raise InputError("bench trains on the whole graph; leave inductive unset")
    model = new_model(settings, graph, roles)
    device = ranks.device(settings.device)
    backend = ranks.on_local_rank_zero(lambda: kernels.resolve_backend(settings.backend, device))
    began = now(device)
    run = model.executor(graph, ranks, fitting=True)
    run.split = model.split(run, roles)
    step = new_step(model.network, run)
    prepared = now(device) - began

    found: dict[str, Any] = {
        "graph": {"nodes": graph.num_nodes, "edges": graph.num_edges, "features": graph.num_features},
        "settings": model.settings.values(),
        "machine": describe_host(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "backend": backend,
        "ranks": ranks.size,
        "threads": torch.get_num_threads(),
        "prepare_seconds": prepared,
    }
    with kernels.use_backend(settings.backend), torch.enable_grad():
        found |= _training(step, settings, device, seconds)
        found["phase_seconds"] = _phases(step, max(1, found["steps"] // 4), device)
    if not training_only:
        found["score_seconds"] = _scoring(model, run, seconds)
    found["peak_memory_gib"] = _peak_memory(ranks, device)  # before the probes below add their own
    if not training_only:
        found |= ranks.on_rank_zero(lambda: _kernels(model.network.inputs(run), run, seconds / 10))
    return found


def _training(step: Step, settings: Settings, device: torch.device, seconds: float) -> dict[str, Any]:
    """The rates count the seeds and the edges of all ranks."""
    history = History()

    def timed(steps: int) -> float:
        began = now(device)
        train(step, history.steps + steps, history)
        return now(device) - began

    timed(_WARM_STEPS)
    pace = timed(_WARM_STEPS) / _WARM_STEPS
    chosen = settings.steps or (settings.epochs or 0) * step.groups[0].steps_per_epoch
    steps = chosen or step.ranks.on_rank_zero(lambda: math.ceil(seconds / pace))
    seeds, edges = step.seeds_taken, history.sampled_edges
    taken = timed(steps)
    return {
        "steps": steps,
        "step_seconds": taken / steps,
        "seeds_per_second": (step.seeds_taken - seeds) / taken,
        "sampled_edges_per_second": (history.sampled_edges - edges) / taken,
    }


def _phases(step: Step, steps: int, device: torch.device) -> dict[str, float]:
    """Median seconds of each part of a step. A GPU is waited for after each, so they add up to more there."""
    marks = []
    step.network.train()
    for number in range(steps):
        began = now(device)
        batch, weights = step.batch(number)
        sampled = now(device)
        loss = step.network.loss(batch, weights.split(step.sizes), step.ranks)
        forward = now(device)
        step.optimizer.step(loss, step.ranks)
        marks.append([began, sampled, forward, now(device)])
    step.network.eval()
    medians = torch.tensor(marks, dtype=torch.float64).diff().median(0).values
    return dict(zip(_PHASES, medians.tolist(), strict=True))


def _scoring(model: Model, run: Executor, seconds: float) -> float:
    """A first pass also compiles and fits. Where it is so short that this could show, a second is timed."""
    began = now(run.device)
    model.network.after_training(run)
    run.compute(model.head.name)
    taken = now(run.device) - began
    if run.ranks.on_rank_zero(lambda: taken >= max(10.0, seconds)):
        return taken
    run = model.executor(run.graph, run.ranks)  # afresh, so that nothing is kept from the first
    run.compute(*model.network.gathers)
    began = now(run.device)
    run.compute(model.head.name)
    return now(run.device) - began


def _peak_memory(ranks: Ranks, device: torch.device) -> dict[str, float]:
    """Of the rank that needed most. Resident memory includes the pages of a mapped store."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"resident": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    if device.type == "cuda":
        peaks["gpu"] = torch.cuda.max_memory_allocated(device)
    most = ranks.gather(torch.tensor(list(peaks.values()))).amax(0) / 2**30
    return dict(zip(peaks, most.tolist(), strict=True))


def _kernels(data: Inputs, run: Executor, seconds: float) -> dict[str, Any]:
    """On the device of the whole-graph passes, with one rank's threads."""
    x = data.x.detach()
    with kernels.use_backend(run.backend):
        rates = kernel_rates(x, data.neighbors, run.settings, seconds)
    bandwidth = machine_bandwidth(x[0].nbytes, x.device, seconds)
    return {
        "kernel_device": str(x.device),
        "row_bytes": x[0].nbytes,
        "bandwidth": bandwidth,
        "kernels": rates,
    }
