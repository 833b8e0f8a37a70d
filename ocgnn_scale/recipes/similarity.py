"""Embeddings learned from the edges alone."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ocgnn_scale import kernels
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import Seeds, ShuffledSeeds
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.normalization import adjacency
from ocgnn_scale.objectives.similarity import Partners, Similarity
from ocgnn_scale.recipes.recipe import Columns, Recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.layerwise import Prepared


class SimilarityRecipe(Recipe):
    """score = 1 - cos(embedding, the neighbours' mean embedding). Nothing is flagged."""

    defaults: ClassVar[dict[str, Any]] = {
        "scaling": "center",
        "batch_size": 512,
        "lr": 3e-3,
        "weight_decay": 5e-4,
        "dropout": 0.2,
    }

    def check(self, graph: Graph, roles: Roles) -> None:
        super().check(graph, roles)
        if not graph.num_edges:
            raise InputError("the similarity objective learns from edges, and the graph has none")

    def new_objective(self, width: int) -> Similarity:
        return Similarity(Encoder(self.settings, width, self.settings.embedding_dim))

    def groups(self, data: Prepared, roles: Roles) -> list[Seeds]:
        assert self.settings.batch_size is not None
        graph, seed = data.graph, self.settings.seed
        anchors = ShuffledSeeds(np.flatnonzero(graph.degrees), self.settings.batch_size, seed)
        return [anchors, *(Partners(graph, anchors, seed, neighbors) for neighbors in (True, False))]

    def measure(self, data: Prepared) -> Tensor:
        z, neighbors = layerwise.embeddings(self.objective.encoder, data), adjacency(data.graph)

        def compare(rows: slice) -> Tensor:
            return 1 - cosine_similarity(z[rows], kernels.aggregate(z, neighbors.select(rows)))

        return data.ranks.map_rows("Scoring", (len(z),), compare)

    def columns(self, measured: Tensor, false_alarm_rate: float | None = None) -> Columns:
        self.check_rate(false_alarm_rate)
        return {"score": measured.numpy(), "flagged": np.zeros(len(measured), bool)}

    @property
    def reach(self) -> int:
        return super().reach + 1
