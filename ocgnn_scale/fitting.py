"""From a graph to a fitted model and its scores."""

import copy
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ocgnn_scale import kernels, progress
from ocgnn_scale.datasets.dated import dated_graph, with_departed
from ocgnn_scale.datasets.protocol import Protocol, Roles
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.detectors.detector import LearnedDetector
from ocgnn_scale.engine import Executor, Nodes, Split
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.networks.one_class import Loss
from ocgnn_scale.gnn.training.history import History
from ocgnn_scale.gnn.training.loop import EpochCallback, train
from ocgnn_scale.gnn.training.setup import new_step
from ocgnn_scale.graph import Graph, induced
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.model import Model, Specification
from ocgnn_scale.presets import PRESETS, preset_name
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.settings import Settings
from ocgnn_scale.storage.checkpoint import Checkpoint, Saved
from ocgnn_scale.storage.digest import data_digest
from ocgnn_scale.storage.modelfile import restore


class Stopwatch(dict[str, float]):
    """Seconds by phase."""

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[name] = self.get(name, 0.0) + time.perf_counter() - began


@dataclass(frozen=True)
class Fit:
    model: Model
    run: Executor  # on the whole graph
    columns: Columns
    tested: Columns  # the same at the test nodes, out of fold where those were trained on
    history: History
    resumed_from_step: int
    seeds: int  # trained on in this process's lifetime, by all ranks


def new_model(
    settings: Settings, graph: Graph, roles: Roles, module: nn.Module | None = None, loss: Loss | None = None
) -> Model:
    """The untrained model that the settings describe."""
    if settings.directed and not graph.directed:
        raise InputError("directed is set, but the graph was built without directions; build it with them")
    settings = replace(settings.filled({}), directed=graph.directed)
    counts = roles.counts()
    if (counts["anomalies"] or counts["dismissed"]) and preset_name(settings) != "default":
        raise InputError("known anomalies and dismissed alerts are used only by the default one-class recipe")
    if loss is not None and settings.objective != "one-class":
        raise InputError(f"a loss of your own is for the one-class objective, not for {settings.objective}")
    signature = replace(
        Signature.of(graph, settings),
        classes=np.unique(roles.classes).tolist(),
        supervised=roles.normals is not None or counts["anomalies"] > 0,
        has_cases=counts["anomalies"] > 0,
    )
    return PRESETS[preset_name(settings)](
        Specification(preset_name(settings), settings, signature, module, loss)
    )


class Training:
    """One fit: prepare the features, train the network, fit the other detectors and the head, calibrate.

    The protocol's labels are never read. A checkpoint that is there is resumed.

    Where cases have dates, whatever learns from them does so on `dated_graph`, through `executor`. All else
    is fitted on the graph as it is now, through `present`. Without dates the two executors are one.
    """

    def __init__(
        self,
        model: Model,
        graph: Graph,
        protocol: Protocol,
        ranks: Ranks = SOLO,
        checkpoint: Path | None = None,
    ) -> None:
        self.graph, self.protocol, self.ranks, settings = graph, protocol, ranks, model.settings
        if protocol.out_of_fold and not model.head.detectors:
            raise InputError("only the default recipe can train on every label; set --label-use to evaluate")
        self.held_out: Nodes | None = None
        if protocol.roles.normals is not None:
            self.held_out = protocol.roles.hold_out(settings.seed)[1]
        model.calibrator.check(self.held_out)
        seen, self.roles = with_departed(graph, protocol.roles)
        visible = np.ones(seen.num_nodes, bool)
        if settings.inductive:
            visible[: graph.num_nodes] = protocol.visible(graph)
        self.dated = dated_graph(seen, self.roles, settings.seed, visible)
        if settings.inductive:
            seen, self.roles = induced(seen, visible), self.roles.within(visible)
        self._visible = visible
        ranks.on_local_rank_zero(
            lambda: kernels.resolve_backend(settings.backend, ranks.device(settings.device))
        )

        self.checkpoint, self.saved = None, None
        if checkpoint is not None:
            digest = ranks.on_rank_zero(lambda: self._digest(seen))
            self.checkpoint = Checkpoint(checkpoint, settings, digest, ranks)
            self.saved = self.checkpoint.load()
        if self.saved is not None:
            model = restore(replace(model.specification, preset=self.saved.preset), self.saved.model)
        self.model, self.present = model, model.executor(seen, ranks, fitting=True)
        self.executor = (
            self.present if self.dated is None else model.executor(self.dated.graph, ranks, fitting=True)
        )
        self.history = History() if self.saved is None else History.from_tensors(self.saved.history)

    def run(self, on_epoch: EpochCallback | None = None, clock: Stopwatch | None = None) -> Fit:
        clock = Stopwatch() if clock is None else clock
        resumed_from_step = self.history.steps
        seeds = self._train(on_epoch, clock)
        with clock.phase("score"):
            run = self._finish(self.model, self.present, self.executor)
            columns = self.model.results(run[self.model.head.name])
            if self.protocol.out_of_fold:
                where, test = run, self.protocol.test
                if self.dated is not None:
                    where, test = self.executor, self.dated.places[test]
                tested = self.model.results(self.model.head.out_of_fold(where, test))
            else:
                tested = {name: column[self.protocol.test] for name, column in columns.items()}
        return Fit(self.model, run, columns, tested, self.history, resumed_from_step, seeds)

    def snapshot(self) -> Model:
        """The model that stopping now would give. It is a copy, and no other rank need take part."""
        model = copy.deepcopy(self.model).eval()
        present, run = (
            one.with_operators(model.all_operators(), SOLO) for one in (self.present, self.executor)
        )
        self._finish(model, run if self.dated is None else present, run)
        return model

    def _digest(self, seen: Graph) -> str:
        digest = data_digest(seen, self.roles)
        return digest if self.dated is None else f"{digest}-past:{data_digest(self.dated.graph, Roles())}"

    def _train(self, on_epoch: EpochCallback | None, clock: Stopwatch) -> int:
        """Returns how many seeds it trained on."""
        model, run, history, settings = self.model, self.executor, self.history, self.model.settings
        with clock.phase("prepare"):
            self.present.compute(*model.network.gathers)
            run.split = self.present.split = model.split(self.present, self.roles)
            if self.dated is not None:
                run.split = _moved(run.split, self.dated.places[self._visible])
                run.compute(*model.network.gathers)
            step = new_step(model.network, run, fresh=self.saved is None)
        if self.saved is not None:
            step.optimizer.load_state_dict(self.saved.optimizer)
            progress.say(f"Resuming from step {history.steps:,}")

        def save() -> None:
            assert self.checkpoint is not None
            states = model.state_dict(), step.optimizer.state_dict(), history.tensors()
            self.checkpoint.save(Saved(model.specification.preset, *states))

        per_epoch = step.groups[0].steps_per_epoch
        steps = settings.steps or (settings.epochs or 0) * per_epoch or model.network.default_steps(per_epoch)
        if history.steps > steps:
            raise InputError(
                f"the checkpoint is at step {history.steps:,}, past the {steps:,} steps asked for"
            )
        with clock.phase("train"), kernels.use_backend(settings.backend), torch.enable_grad():
            train(
                step,
                steps,
                history,
                on_epoch=on_epoch,
                save=save if self.checkpoint else None,
                save_every=settings.checkpoint_every,
            )
        return step.seeds_taken

    def _finish(self, model: Model, present: Executor, run: Executor) -> Executor:
        """Fit all that comes after the network. Returns the executor that holds the whole graph's scores."""
        model.network.after_training(run)
        if run is not present:
            detectors = [present.operators[name] for name in model.head.detectors]
            present.compute(*(one.name for one in detectors if not isinstance(one, LearnedDetector)))
            run.compute(model.head.name)
            run = present
        if not run.has_room_for_first_hop(*model.network.gathers):
            # With the weights known, the first hop is not computed for a forest that gets none.
            with run.computing():
                run.fit(model.head)
        run.compute(model.head.name)
        for operator in model.all_operators():
            if operator.labels:  # explanations read these, even where no score does
                run.fit(operator)
        if run.graph is not self.graph:  # inductive training saw only a part, or departed nodes were added
            run.columns.clear()
            run = model.executor(self.graph, run.ranks)
        scores = model.head.table(run[model.head.name].cpu())["score"]
        model.calibrator.fit(scores, self.held_out)
        if model.calibrator.adapts:
            model.reference.fit(self.graph, scores, self.held_out)
        model.notes = [
            *(self.dated.notes if self.dated else ()),
            *model.head.describe(),
            *model.calibrator.describe(scores),
        ]
        return run


def _moved(split: Split, places: Nodes) -> Split:
    """The same split, with each node at its place in another graph."""
    lists = {name: nodes for name, nodes in vars(split).items() if isinstance(nodes, np.ndarray)}
    # A group that is one of the lists itself stays so.
    moved = {
        id(nodes): np.sort(places[nodes]) for nodes in (*lists.values(), *(one.nodes for one in split.groups))
    }
    changes: dict[str, Any] = {name: moved[id(nodes)] for name, nodes in lists.items()}
    return replace(
        split, **changes, groups=tuple(one._replace(nodes=moved[id(one.nodes)]) for one in split.groups)
    )


def fit(
    settings: Settings,
    graph: Graph,
    protocol: Protocol,
    *,
    ranks: Ranks = SOLO,
    checkpoint_path: Path | None = None,
    on_epoch: EpochCallback | None = None,
    clock: Stopwatch | None = None,
) -> Fit:
    """Train a model of these settings, and score the graph."""
    model = new_model(settings, graph, protocol.roles)
    return Training(model, graph, protocol, ranks, checkpoint_path).run(on_epoch, clock)
