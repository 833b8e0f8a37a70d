"""The default recipe: exposure, six views, and a threshold from held-out normals. See docs/method.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.calibration import Budget, Conformal, require_normals
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Seeds, ShuffledSeeds
from ocgnn_scale.graph import Graph
from ocgnn_scale.objectives.exposure import Exposure
from ocgnn_scale.objectives.hypersphere import OneClass
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.recipes.causes import Tracer
from ocgnn_scale.recipes.recipe import Columns, Recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.explanation import Explanation, Names, distance_gradients, feature_names, summarize
from ocgnn_scale.scoring.layerwise import Prepared
from ocgnn_scale.views.ensemble import VIEWS, Ensemble
from ocgnn_scale.views.lesson import Lesson
from ocgnn_scale.views.passes import Nodes
from ocgnn_scale.views.preparation import STRUCTURE, Profile, profile

_LESSON, _ENSEMBLE = 1, 2  # random streams


@dataclass(frozen=True)
class Profiled(Prepared):
    profile: Profile  # on the host, where the views are computed


class DefaultRecipe(Recipe):
    """The score is a weighted sum of the views' surprise. The first view is the distance from the centre."""

    defaults: ClassVar[dict[str, Any]] = {"batch_size": 256, "lr": 3e-3, "weight_decay": 1.0, "dropout": 0.1}
    objective: OneClass

    def check(self, graph: Graph, roles: Roles) -> None:
        if roles.normals is not None and self.settings.false_alarm_rate is not None:
            require_normals(len(self._held_out(roles)), self.settings.false_alarm_rate)

    def prepare(self, graph: Graph, ranks: Ranks) -> Profiled:
        described = profile(graph, self.settings, self.statistics, ranks)
        return Profiled(**vars(self.placed(graph, described.x, ranks)), profile=described)

    def new_objective(self, width: int) -> OneClass:
        return Exposure(Encoder(self.settings, width, self.settings.embedding_dim), self.settings.beta)

    def groups(self, data: Prepared, roles: Roles) -> list[Seeds]:
        """Normals, and then the pool if there is one."""
        rng = np.random.default_rng([self.settings.seed, _LESSON])
        if roles.normals is None:
            self._lesson = Lesson.without_normals(_profile(data), roles.anomalies, rng)
        else:
            self._lesson = Lesson.from_normals(
                data.graph, *roles.hold_out(self.settings.seed), roles.anomalies, rng
            )
        groups = self._lesson.normals, self._lesson.pool
        return [self._batches(nodes, stream) for stream, nodes in enumerate(groups) if len(nodes)]

    def start(self, data: Prepared, roles: Roles) -> None:
        normals = torch.tensor(self._lesson.normals)
        self.objective.sphere.place(layerwise.mean_embedding(self.objective.encoder, data, normals))

    def steps(self, steps_per_epoch: int) -> int:
        """Three epochs, but from 200 to 2,000 steps."""
        return min(max(200, 3 * steps_per_epoch), 2_000)

    def measure(self, data: Prepared) -> Tensor:
        """[N, views] each view's part of the score."""
        return Ensemble.stored(self.statistics).parts(_profile(data), self._distances(data))

    def conclude(self, data: Prepared, roles: Roles) -> Tensor:
        distances, rng = self._distances(data), np.random.default_rng([self.settings.seed, _ENSEMBLE])
        self.objective.sphere.settle(distances, torch.tensor(self._lesson.normals))
        Ensemble.fit(_profile(data), self._lesson, distances, rng).store(self.statistics, data.ranks)
        del self._lesson  # as large as the graph
        return Ensemble.stored(self.statistics).parts(_profile(data), distances)

    def calibrate(self, data: Prepared, roles: Roles, measured: Tensor) -> None:
        scores, held_out = _scores(measured), self._held_out(roles)
        if len(held_out):
            self.statistics["held_out_scores"] = torch.from_numpy(np.sort(scores[held_out]))
        else:
            self.statistics["budget_scores"] = torch.from_numpy(Budget.of(scores).scores)
        weights = zip(VIEWS, self.statistics["weighting.weights"].tolist(), strict=True)
        self.notes.append(
            f"The views weigh: {', '.join(f'{view} {weight:.2f}' for view, weight in weights)}."
        )
        self.notes.append(self._calibration.describe(self._rate(None)))

    def columns(self, measured: Tensor, false_alarm_rate: float | None = None) -> Columns:
        scores, calibration = _scores(measured), self._calibration
        columns: Columns = {"score": scores, "flagged": scores > self.threshold(false_alarm_rate)}
        if isinstance(calibration, Conformal):
            columns["p_value"] = calibration.p_values(scores)
        total = np.maximum(scores, 1e-30)
        shares = ((part.numpy() / total).round(4) for part in measured.T)
        return columns | {f"share_{view}": share for view, share in zip(VIEWS, shares, strict=True)}

    def threshold(self, false_alarm_rate: float | None = None) -> float:
        return self._calibration.threshold(self._rate(false_alarm_rate))

    def check_rate(self, false_alarm_rate: float | None) -> None:
        self.threshold(false_alarm_rate)

    def explain(
        self, data: Prepared, measured: Tensor, nodes: Sequence[int], names: Names
    ) -> list[Explanation]:
        tracer = Tracer(_profile(data), Ensemble.stored(self.statistics), self.statistics)
        gradients = distance_gradients(self.objective.encoder, data, self.objective.sphere.center, nodes)
        columns, explanations = [*feature_names(data.graph), *STRUCTURE], []
        for node, gradient in zip(nodes, gradients, strict=True):
            results = self.columns(measured[node : node + 1])
            causes = tracer.causes(node, measured[node], gradient)
            explanations.append(
                summarize(data.graph, node, results, causes, columns, tracer.deviations(node), names)
            )
        return explanations

    @property
    def reach(self) -> int:
        """Views read two hops away, and a node's structure columns read its neighbours' own lists."""
        return max(sum(map(bool, self.objective.encoder.fanout)), 2) + 2

    @property
    def _calibration(self) -> Conformal | Budget:
        if "held_out_scores" in self.statistics:
            return Conformal(self.statistics["held_out_scores"].numpy())
        return Budget(self.statistics["budget_scores"].numpy())

    def _distances(self, data: Prepared) -> Tensor:
        return layerwise.distances(self.objective.encoder, data, self.objective.sphere.center)

    def _rate(self, asked: float | None) -> float:
        return asked or self.settings.false_alarm_rate or self._calibration.default_rate

    def _held_out(self, roles: Roles) -> Nodes:
        return np.empty(0, np.int64) if roles.normals is None else roles.hold_out(self.settings.seed)[1]

    def _batches(self, nodes: Nodes, stream: int) -> Seeds:
        """Of even size: a last batch of a few nodes would weigh as much as a full one."""
        assert self.settings.batch_size is not None
        batches = -(-len(nodes) // self.settings.batch_size)
        return ShuffledSeeds(nodes, -(-len(nodes) // batches), self.settings.seed, stream)


def _profile(data: Prepared) -> Profile:
    assert isinstance(data, Profiled)
    return data.profile


def _scores(parts: Tensor) -> Any:
    """Added view by view, so that a node's score does not depend on which other rows are there."""
    return sum((part.numpy() for part in parts.T), np.float32(0))
