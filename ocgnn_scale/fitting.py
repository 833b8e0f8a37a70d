"""From a graph to a fitted recipe and its scores."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ocgnn_scale import kernels, progress
from ocgnn_scale.datasets.protocol import Protocol, Roles
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.training.checkpoint import Checkpoint
from ocgnn_scale.gnn.training.history import History
from ocgnn_scale.gnn.training.loop import EpochCallback, train
from ocgnn_scale.gnn.training.placement import place_step
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.graph import Graph, induced
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.recipes import Columns, Recipe, Schema, new_recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.layerwise import Prepared
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage.digest import data_digest
from ocgnn_scale.storage.tensorfile import Sections
from ocgnn_scale.system import memory

_FIRST_HOP_BYTES = 1 << 30  # fixed, so that a run's result never depends on the machine's memory


class Stopwatch(dict[str, float]):
    """Seconds by phase."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[name] = self.get(name, 0.0) + time.perf_counter() - began


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    data: Prepared  # the whole graph
    measured: Tensor
    columns: Columns
    history: History
    resumed_from_step: int
    seeds: int  # trained on in this process's lifetime, by all ranks


def fit(
    settings: Settings, graph: Graph, protocol: Protocol, *, ranks: Ranks = SOLO,
    checkpoint_path: Path | None = None, on_epoch: EpochCallback | None = None,
    clock: Stopwatch | None = None,
) -> Fit:  # fmt: skip
    """Train and score. A checkpoint that is there is resumed. The protocol's labels are never read."""
    clock = Stopwatch() if clock is None else clock
    if settings.directed and not graph.directed:
        raise InputError("directed is set, but the graph was built without directions; build it with them")
    recipe = new_recipe(replace(settings.filled({}), directed=graph.directed), Schema.of(graph, settings))

    with clock.phase("prepare"):
        seen, roles = graph, protocol.roles
        if settings.inductive:
            visible = protocol.visible(graph)
            seen, roles = induced(graph, visible), roles.within(visible)
        recipe.check(seen, roles)
        ranks.on_local_rank_zero(
            lambda: kernels.resolve_backend(settings.backend, ranks.device(settings.device))
        )
        checkpoint, saved = None, Sections()
        if checkpoint_path is not None:
            job = recipe.settings.values(runtime=False) | {
                "data": ranks.on_rank_zero(lambda: data_digest(seen, roles))
            }
            del job["steps"], job["epochs"]  # no step depends on how many follow it
            checkpoint = Checkpoint(checkpoint_path, job, ranks)
            saved = checkpoint.load()
            recipe.statistics.update(saved.get("statistics", {}))
        data = recipe.prepare(seen, ranks)

    history = History.from_tensors(saved["history"]) if saved else History()
    resumed_from_step = history.steps
    seeds = _train(recipe, data, roles, history, saved, checkpoint, on_epoch, clock)

    with clock.phase("score"):
        if settings.node_vectors:
            data = recipe.prepare(seen, ranks)  # the trained vectors
        measured = recipe.conclude(data, roles)
        if settings.inductive:
            del data
            data = recipe.prepare(graph, ranks)
            measured = recipe.measure(data)
        recipe.calibrate(data, protocol.roles, measured)
        return Fit(recipe, data, measured, recipe.columns(measured), history, resumed_from_step, seeds)


def new_step(recipe: Recipe, data: Prepared, roles: Roles, *, fresh: bool = True) -> Step:
    """The recipe's training step, ready to run."""
    settings, objective, groups = recipe.settings, recipe.objective, recipe.groups(data, roles)
    _check_batch(recipe, data, sum(group.batch_size for group in groups))
    if fresh:
        recipe.start(data, roles)
    constant_first_hop = objective.encoder.stages[0].reads_neighbors and not settings.node_vectors
    precompute = settings.precompute == "auto" and constant_first_hop and data.x.nbytes <= _FIRST_HOP_BYTES
    first_hop = layerwise.first_hop(objective.encoder, data) if precompute else None
    return place_step(objective, data.x, data.neighbors, first_hop, groups, settings, data.ranks)


def _train(
    recipe: Recipe, data: Prepared, roles: Roles, history: History, saved: Sections,
    checkpoint: Checkpoint | None, on_epoch: EpochCallback | None, clock: Stopwatch,
) -> int:  # fmt: skip
    """Returns how many seeds it trained on."""
    settings = recipe.settings
    with clock.phase("prepare"):
        step = new_step(recipe, data, roles, fresh=not saved)
    if saved:
        step.objective.load_state_dict(saved["objective"])
        step.optimizer.load_state_dict(saved["optimizer"])
        progress.say(f"Resuming from step {history.steps:,}")

    def save() -> None:
        assert checkpoint is not None
        checkpoint.save(
            objective=step.objective.state_dict(),
            optimizer=step.optimizer.state_dict(),
            statistics=recipe.statistics,
            history=history.tensors(),
        )

    per_epoch = step.groups[0].steps_per_epoch
    steps = settings.steps or (settings.epochs * per_epoch if settings.epochs else recipe.steps(per_epoch))
    if history.steps > steps:
        raise InputError(f"the checkpoint is at step {history.steps:,}, past the {steps:,} steps asked for")
    with clock.phase("train"), kernels.use_backend(settings.backend), torch.enable_grad():
        train(
            step,
            steps,
            history,
            on_epoch=on_epoch,
            save=save if checkpoint else None,
            save_every=settings.checkpoint_every,
        )
    return step.seeds_taken


def _check_batch(recipe: Recipe, data: Prepared, seeds: int) -> None:
    """Refuse a batch whose rows, with their gradients, could outgrow the machine."""
    encoder, graph, size = recipe.objective.encoder, data.graph, 0
    rows = -(-seeds // data.ranks.size)
    for fanout, stage in zip(encoder.fanout, reversed(encoder.stages), strict=True):
        entries = rows * fanout if fanout >= 0 else min(graph.num_edges, rows * int(graph.degrees.max()))
        size += 8 * entries + 8 * rows * (
            stage.width + (data.x.shape[1] if stage is encoder.stages[0] else 0)
        )
        rows = min(rows + entries, seeds + graph.num_nodes)
    size += 20 * sum(weight.numel() for weight in recipe.objective.parameters())
    if size > memory.capacity():
        raise InputError(
            f"a batch can need {size / 2**30:,.1f} GiB, and there are {memory.capacity() / 2**30:,.1f}; "
            "lower batch_size, fanout or hidden"
        )
