"""A fitted model on a graph that may be new to it: which part is scored, and how it is flagged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.decision.activity import Story, stories_of
from ocgnn_scale.decision.calibration import Cut
from ocgnn_scale.decision.drift import Comparison, Drift
from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.decision.reference import Probe
from ocgnn_scale.engine import Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph, neighborhood
from ocgnn_scale.model import Model
from ocgnn_scale.ranks import Ranks


class Scoring:
    """Computes on as much of a graph as bears on `nodes`, which are positions, or None for all.

    With `flags`, that includes the nodes which the graph is compared with the training graph by. They are the
    same whatever `nodes` are, so that the flags are those of the full pass. Every rank makes the same calls.
    """

    def __init__(self, model: Model, graph: Graph, nodes: Nodes | None, ranks: Ranks, *, flags: bool) -> None:
        if nodes is not None and not len(nodes):
            raise InputError("no nodes were given; name at least one")
        self.model, self.graph, self.nodes = model, graph, nodes
        self.probe = model.reference.probe(graph) if flags else Probe.empty()
        self.ball: Nodes | None = None  # the position in `graph` of each node that is computed on
        part = graph
        if nodes is not None and not model.settings.node_vectors and not self._probe_reaches_all():
            part, _, self.ball = neighborhood(graph, np.concatenate([nodes, self.probe.nodes]), model.reach)
        self.run = model.executor(part, ranks)

    def scores(self) -> NDArray[np.float32]:
        return self._scores(self.nodes)

    def embeddings(self) -> NDArray[np.float32]:
        return self.model.network.embeddings(self.run).cpu()[self._rows(self.nodes)].numpy()

    def compare(self, rate: float | None = None) -> tuple[Cut, Drift]:
        """How to flag this graph at a false-alarm rate, by default the model's own, and why."""
        comparison = Comparison(self.model.reference, self.graph, self.probe, self._scores(self.probe.nodes))
        return comparison.decide(self.model.calibrator, self.model.signature, rate)

    def table(self, cut: Cut) -> Columns:
        return self.model.results(self._values(self.nodes), cut)

    def explain(
        self, cut: Cut, nodes: Nodes | None = None, stories: Sequence[Sequence[Story]] = ()
    ) -> list[Explanation]:
        """Of all the nodes that are scored, or of some of them, whose `stories` may be known already."""

        def names(rows: Sequence[int]) -> NDArray[np.generic]:
            return self.graph.names(rows if self.ball is None else self.ball[rows])

        nodes = self.nodes if nodes is None else nodes
        nodes = np.arange(self.graph.num_nodes) if nodes is None else nodes
        rows = nodes if self.ball is None else self.ball.searchsorted(nodes)
        return self.model.explain(
            self.run, rows.tolist(), names, cut, stories or stories_of(self.graph, nodes)
        )

    def _scores(self, nodes: Nodes | None) -> NDArray[np.float32]:
        return self.model.head.table(self._values(nodes))["score"]

    def _values(self, nodes: Nodes | None) -> Tensor:
        values = self.run[self.model.head.name].cpu()[self._rows(nodes)]
        if not values.isfinite().all():
            raise InputError(
                "some scores overflow: the features are far larger than the model's training graph's"
            )
        return values

    def _rows(self, nodes: Nodes | None) -> Nodes | slice:
        if nodes is None:
            return slice(None)
        return nodes if self.ball is None else self.ball.searchsorted(nodes)

    def _probe_reaches_all(self) -> bool:
        """Whether its neighbourhoods would cover the graph, so that cutting them out would only cost time."""
        edges = sum(relation.num_edges for relation in self.graph.relations) or self.graph.num_edges
        degree = max(1, edges / sum(part.num_nodes for part in self.graph.types.values()))
        return bool(len(self.probe.nodes) * degree**self.model.reach >= self.graph.num_nodes)
