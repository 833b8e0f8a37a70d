"""The paper's objective alone, on centred features."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Seeds, ShuffledSeeds
from ocgnn_scale.graph.features import DEGREE_COLUMNS
from ocgnn_scale.objectives.hypersphere import OneClass
from ocgnn_scale.recipes.recipe import Columns, Recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.explanation import (
    FAR_OUT,
    Cause,
    Explanation,
    Names,
    distance_gradients,
    feature_names,
    summarize,
)
from ocgnn_scale.scoring.layerwise import Prepared


class PaperRecipe(Recipe):
    """score = d - r², and nodes outside the sphere are flagged. No normals are held out."""

    defaults: ClassVar[dict[str, Any]] = {
        "scaling": "center",
        "batch_size": 1024,
        "lr": 1e-3,
        "weight_decay": 5e-4,
        "dropout": 0.0,
    }
    objective: OneClass

    def new_objective(self, width: int) -> OneClass:
        return OneClass(Encoder(self.settings, width, self.settings.embedding_dim), self.settings.beta)

    def groups(self, data: Prepared, roles: Roles) -> list[Seeds]:
        assert self.settings.batch_size is not None
        return [ShuffledSeeds(_normals(data, roles).numpy(), self.settings.batch_size, self.settings.seed)]

    def start(self, data: Prepared, roles: Roles) -> None:
        self.objective.sphere.place(
            layerwise.mean_embedding(self.objective.encoder, data, _normals(data, roles))
        )

    def measure(self, data: Prepared) -> Tensor:
        return layerwise.distances(self.objective.encoder, data, self.objective.sphere.center)

    def conclude(self, data: Prepared, roles: Roles) -> Tensor:
        distances = self.measure(data)
        self.objective.sphere.settle(distances, _normals(data, roles))
        return distances

    def columns(self, measured: Tensor, false_alarm_rate: float | None = None) -> Columns:
        score = (measured - float(self.objective.sphere.radius2)).numpy()
        return {"score": score, "flagged": score > self.threshold(false_alarm_rate)}

    def threshold(self, false_alarm_rate: float | None = None) -> float:
        self.check_rate(false_alarm_rate)
        return 0.0

    def explain(
        self, data: Prepared, measured: Tensor, nodes: Sequence[int], names: Names
    ) -> list[Explanation]:
        """The one view is the squared distance. A value's effect on it is its gradient times the value."""
        gradients = distance_gradients(self.objective.encoder, data, self.objective.sphere.center, nodes)
        columns, explanations = feature_names(data.graph) or DEGREE_COLUMNS, []
        for node, (own, around) in zip(nodes, gradients, strict=True):
            neighbors = torch.tensor(data.graph.neighbors(node))
            x, others = (data.x[rows].float().cpu() for rows in (node, neighbors))
            results = self.columns(measured[node : node + 1])
            meaning = FAR_OUT if results["flagged"][0] else None
            cause = Cause("sphere", meaning, float(measured[node]), own * x, (around * others).sum(1))
            explanations.append(summarize(data.graph, node, results, [cause], columns, x, names))
        return explanations


def _normals(data: Prepared, roles: Roles) -> Tensor:
    return (
        torch.arange(len(data.x), dtype=torch.int32) if roles.normals is None else torch.tensor(roles.normals)
    )
