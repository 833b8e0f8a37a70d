"""Node classification on the same encoders."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Seeds, ShuffledSeeds
from ocgnn_scale.graph import Graph
from ocgnn_scale.objectives.classify import Classify
from ocgnn_scale.recipes.recipe import Columns, Recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.layerwise import Prepared
from ocgnn_scale.system.limits import MAX_WIDTH


class ClassifyRecipe(Recipe):
    """The score is the doubt, 1 less the probability of the predicted class. Nothing is flagged."""

    defaults: ClassVar[dict[str, Any]] = {
        "scaling": "none",
        "batch_size": 1024,
        "lr": 3e-3,
        "weight_decay": 0.0,
        "dropout": 0.5,
    }
    objective: Classify

    def check(self, graph: Graph, roles: Roles) -> None:
        super().check(graph, roles)
        classes = self.statistics["classes"] = torch.tensor(roles.classes).unique()
        if len(classes) > MAX_WIDTH:
            raise InputError(f"the labels have {len(classes):,} classes, but the limit is {MAX_WIDTH:,}")

    def new_objective(self, width: int) -> Classify:
        return Classify(Encoder(self.settings, width, len(self.statistics["classes"])))

    def groups(self, data: Prepared, roles: Roles) -> list[Seeds]:
        assert self.settings.batch_size is not None
        labels = self.objective.labels = torch.zeros(len(data.x), dtype=torch.int64)
        labels[roles.labelled] = torch.searchsorted(self.statistics["classes"], torch.tensor(roles.classes))
        self.objective.num_labelled = len(roles.labelled)
        return [ShuffledSeeds(roles.labelled, self.settings.batch_size, self.settings.seed)]

    def measure(self, data: Prepared) -> Tensor:
        """[N, 2] the doubt, and the place of the predicted class."""
        logits = layerwise.embeddings(self.objective.encoder, data)

        def decide(rows: slice) -> Tensor:
            probability, place = logits[rows].softmax(1).max(1)
            return torch.stack([1 - probability, place], 1)

        return data.ranks.map_rows("Scoring", (len(logits), 2), decide)

    def columns(self, measured: Tensor, false_alarm_rate: float | None = None) -> Columns:
        self.check_rate(false_alarm_rate)
        predicted = self.statistics["classes"][measured[:, 1].long()].numpy()
        return {"score": measured[:, 0].numpy(), "flagged": np.zeros(len(measured), bool), "class": predicted}
