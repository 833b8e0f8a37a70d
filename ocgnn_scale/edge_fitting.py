"""From the edges of a relation to a fitted model and their scores.

The model is fitted on a bounded sample of the edges, by the same `Training` as a model of nodes.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ocgnn_scale import progress
from ocgnn_scale.datasets.protocol import Protocol, Roles
from ocgnn_scale.decision.edge_drift import fair_sample
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.edge_model import EdgeModel, new_edge_model
from ocgnn_scale.engine import Executor, Nodes, sample
from ocgnn_scale.engine.split import SAMPLE, fold_of
from ocgnn_scale.fitting import Fit, Stopwatch, Training
from ocgnn_scale.gnn.networks.one_class import Loss
from ocgnn_scale.gnn.training.loop import EpochCallback
from ocgnn_scale.graph.edge_graph import EdgeGraph, of_edges
from ocgnn_scale.graph.sets import among
from ocgnn_scale.model import Model
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory

_UNLABELLED = 2 * SAMPLE
_TESTED = 0.2  # the latest share of the confirmed cases, where every label is trained on
_MOST_TESTED = 100_000
_MOST_SPARE = 200_000  # normals beyond the sample that set the threshold
_STREAM = 7


class EdgeTraining(Training):
    """With `protocol.out_of_fold`, the test edges are scored by a second model, which is told only of
    earlier ones. `for_edges` gives such a protocol."""

    model: EdgeModel

    def __init__(
        self,
        settings: Settings,
        graph: EdgeGraph,
        protocol: Protocol,
        ranks: Ranks = SOLO,
        checkpoint: Path | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.edges, self.whole_protocol, self.settings, self.loss = graph, protocol, settings, loss
        model = new_edge_model(settings, graph, protocol.roles, loss)
        self.sampled, roles = sample_edges(graph, protocol.roles, model.settings.seed)
        self.spare = _spare_normals(protocol.roles, self.sampled, model.settings.seed)
        if len(self.spare):
            model.calibrator.check(np.concatenate([self.spare, roles.hold_out(model.settings.seed)[1]]))
            model.calibrator.rate = None  # which the sample alone may be too small for
        super().__init__(model, model.describe(graph, self.sampled), Protocol("", roles), ranks, checkpoint)

    def run(self, on_epoch: EpochCallback | None = None, clock: Stopwatch | None = None) -> Fit:
        clock, protocol = Stopwatch() if clock is None else clock, self.whole_protocol
        found, model = super().run(on_epoch, clock), self.model
        with clock.phase("score"):
            columns = model.table(self.edges, None, None, self.ranks)
            if self.held_out is None:  # an alert budget is a share of all edges, and not of the sample
                model.calibrator.fit(columns["score"], None)
                columns |= model.calibrator.cut().columns(columns["score"])
            some = fair_sample(self.edges.num_nodes)
            model.reference.remember(model.describe(self.edges, some), columns["score"][some])
            model.notes = model.summary(columns["score"][some[~among(some, protocol.roles.anomalies)]])
        with clock.phase("validate"):
            if protocol.out_of_fold and len(protocol.test):
                tested = self._from_the_past(protocol.test)
            else:
                tested = {name: column[protocol.test] for name, column in columns.items()}
        with progress.hidden():
            run = model.executor(self.edges, self.ranks)
        return replace(found, run=run, columns=columns, tested=tested)

    def _finish(self, model: Model, present: Executor, run: Executor) -> Executor:
        """Normals that the sample left out set the threshold too. Among millions of edges, a useful
        false-alarm rate is lower than the sample's could keep."""
        if not len(self.spare):
            return super()._finish(model, present, run)
        assert isinstance(model, EdgeModel) and self.held_out is not None
        model.calibrator.rate = None
        run = super()._finish(model, present, run)
        held_out = np.concatenate([self.sampled[self.held_out], self.spare])
        scores = model.scores(self.edges, held_out, run.ranks)
        model.calibrator.rate = model.settings.false_alarm_rate
        model.calibrator.fit(scores, np.arange(len(scores)))
        return run

    def _from_the_past(self, test: Nodes) -> Columns:
        progress.say("For the metrics, a second model is trained without the latest labels")
        roles = known_before(self.edges, self.whole_protocol.roles, self.edges.times(test).min())
        settings = replace(self.model.settings, false_alarm_rate=self._rate_for(roles))
        past = EdgeTraining(settings, self.edges, Protocol("", roles), self.ranks, loss=self.loss)
        Training.run(past)
        return past.model.table(self.edges, test, None, self.ranks)

    def _rate_for(self, roles: Roles) -> float | None:
        """The user's false-alarm rate, unless these fewer normals do not allow it."""
        rate = self.model.settings.false_alarm_rate
        count = 0 if roles.normals is None else len(roles.normals)
        held_out = max(min(count, SAMPLE) // 5, min(count, _MOST_SPARE) - SAMPLE)
        return rate if rate is None or rate * held_out >= 1 else None


def for_edges(graph: EdgeGraph, protocol: Protocol) -> Protocol:
    """Where every label is trained on, test on the latest. Edges close in time resemble each other, so
    folds drawn at random would flatter the model."""
    # Where most edges have labels, these lists are among the largest arrays of a run.
    roles = replace(protocol.roles, **{name: _spillable(one) for name, one in _lists(protocol.roles).items()})
    protocol = replace(protocol, rule=of_edges(protocol.rule), roles=roles)
    if not protocol.out_of_fold:
        return protocol
    test = np.empty(0, np.int64)
    if roles.normals is not None and len(roles.anomalies):
        start = start_of_test(graph, roles.anomalies)
        normals, cases = (graph.split_at(edges, start) for edges in (roles.normals, roles.anomalies))
        if all(map(len, (*normals, *cases))):
            test = bounded_test(np.concatenate([normals[1], cases[1]]))
    return replace(protocol, test=test, truth=among(test, roles.anomalies))


def start_of_test(graph: EdgeGraph, cases: Nodes) -> float:
    """The moment from which the latest fifth of the cases come."""
    place = int(np.quantile(graph.places(cases), 1 - _TESTED, method="higher"))
    return float(graph.ranked.times[place])


def bounded_test(edges: Nodes) -> Nodes:
    return sample(edges, np.random.default_rng(0), _MOST_TESTED)


def known_before(graph: EdgeGraph, roles: Roles, moment: float) -> Roles:
    """What the roles say of the edges before a moment."""
    parts: dict[str, Any] = {name: graph.split_at(edges, moment)[0] for name, edges in _lists(roles).items()}
    return Roles(**{name: edges for name, edges in parts.items() if len(edges)})


def _spare_normals(roles: Roles, sampled: Nodes, seed: int) -> Nodes:
    """Known normals that the model is not fitted on."""
    if roles.normals is None:
        return sampled[:0]
    normals = roles.validation if len(roles.validation) else roles.normals
    some = sample(normals, np.random.default_rng([seed, _STREAM, 1]), _MOST_SPARE)
    return some[~among(some, np.sort(sampled))]


def _spillable(edges: Nodes) -> Any:
    """A copy that counts against the budget of memory, and so may lie in a file."""
    copy = memory.allocate(len(edges), edges.dtype)
    copy[:] = edges
    return copy


def _lists(roles: Roles) -> dict[str, Nodes]:
    lists = {name: getattr(roles, name) for name in ("normals", "validation", "anomalies", "dismissed")}
    return {name: edges for name, edges in lists.items() if edges is not None}


def sample_edges(graph: EdgeGraph, roles: Roles, seed: int) -> tuple[Nodes, Roles]:
    """The positions of the edges to fit on, and the roles among those.

    The detectors leave out folds, which follow from a row's number. The rows are so ordered that each fold
    is one stretch of time, and a detector then earns its weight only by what carries over to another.
    """
    rng, lists = np.random.default_rng([seed, _STREAM]), _lists(roles)
    unlabelled = sample(graph.num_nodes, rng, _UNLABELLED)
    for edges in lists.values():
        unlabelled = unlabelled[~among(unlabelled, edges)]
    groups = [*(sample(edges, rng) for edges in lists.values()), unlabelled]
    # Each kind is cut into stretches by itself, so that every fold has its share of the cases.
    stages = [graph.places(edges).argsort().argsort() / max(len(edges), 1) for edges in groups]
    positions = np.concatenate(groups)
    rows = np.empty_like(positions)
    rows[np.concatenate(stages).argsort(kind="stable")] = fold_of(np.arange(len(rows))).argsort(kind="stable")
    parts = np.split(rows, np.cumsum(list(map(len, groups))))
    return positions[rows.argsort()], Roles(**dict(zip(lists, map(np.sort, parts), strict=False)))
