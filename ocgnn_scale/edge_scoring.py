"""A fitted model of edges on a graph that may be new to it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.calibration import Cut
from ocgnn_scale.decision.drift import Drift
from ocgnn_scale.decision.edge_drift import EdgeComparison
from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.detectors.edge_rows import EdgeHypersphere
from ocgnn_scale.edge_model import EdgeModel
from ocgnn_scale.engine import Chunk, Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.edges.layout import span_of
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.graph.times import format_duration
from ocgnn_scale.ranks import Ranks

_SHORT = 0.5  # of the window: with less history than this, counts are far below those of training


class EdgeScoring:
    """As `Scoring`. The edges other than `nodes` are only read as history."""

    def __init__(self, model: EdgeModel, graph: EdgeGraph, nodes: Nodes | None, ranks: Ranks) -> None:
        if nodes is not None and not len(nodes):
            raise InputError("no edges were given; name at least one")
        self.model, self.graph, self.nodes, self.ranks = model, graph, nodes, ranks
        self._tables: dict[float | None, Columns] = {}  # by threshold

    def scores(self) -> NDArray[np.float32]:
        return self.model.scores(self.graph, self.nodes, self.ranks)

    def embeddings(self) -> NDArray[np.float32]:
        network = self.model.network
        assert isinstance(network, EdgeHypersphere)

        def embed(chunk: Chunk) -> Columns:
            return {"embedding": network.embed(chunk).cpu().numpy()}

        return self.model.over_edges(self.graph, self.nodes, embed, self.ranks)["embedding"]

    def compare(self, rate: float | None = None) -> tuple[Cut, Drift]:
        """The model's own threshold for a false-alarm rate, and how these edges differ from training's."""
        model, scores = self.model, self.table(self.model.calibrator.cut(rate))["score"]
        comparison = EdgeComparison(model.reference, model.layout, self.graph, self.nodes, scores)
        numbers = Signature(comparison.graph.num_features, comparison.graph.feature_names)
        cut, drift = comparison.decide(model.calibrator, numbers, rate)
        return cut, replace(drift, notes=[*self._short_history(), *drift.notes])

    def table(self, cut: Cut) -> Columns:
        if cut.threshold not in self._tables:
            self._tables[cut.threshold] = self.model.table(self.graph, self.nodes, cut, self.ranks)
        return self._tables[cut.threshold]

    def explain(self, cut: Cut, nodes: Nodes | None = None) -> list[Explanation]:
        """Of all the edges that are scored, or of some of them."""
        nodes = self.nodes if nodes is None else nodes
        positions = np.arange(self.graph.num_nodes) if nodes is None else nodes
        return self.model.explain(self.model.executor(self.graph), positions.tolist(), self.graph.names, cut)

    def _short_history(self) -> list[str]:
        layout, span = self.model.layout, span_of(self.graph.ranked)
        if span >= _SHORT * min(layout.window, layout.span):
            return []
        found, wanted = (format_duration(one, layout.in_steps, rounded=True) for one in (span, layout.window))
        return [
            f"The edges span only {found}, but the model judges each by the {wanted} before it, so their "
            "ends look newer than they are. Give the earlier edges too, and choose the new ones with --since."
        ]
