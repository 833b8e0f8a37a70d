"""Comparing later edges with the training edges.

It only reports. A threshold that was set again would make an edge's flag depend on the edges after it.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from ocgnn_scale.decision import waves
from ocgnn_scale.decision.calibration import Cut, percent
from ocgnn_scale.decision.columns import MovedColumn
from ocgnn_scale.decision.drift import Comparison, Drift
from ocgnn_scale.decision.edge_phrases import EdgePhrases
from ocgnn_scale.decision.reference import Probe, Reference
from ocgnn_scale.decision.units import Units
from ocgnn_scale.engine import Nodes, sample
from ocgnn_scale.engine.split import no_nodes
from ocgnn_scale.features.edges.history import TIME, as_graph, by_column, own_columns
from ocgnn_scale.features.edges.layout import Layout
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph

_SAMPLED, _ENOUGH = 5_000, 100
_CHANGED = 2  # times as many edges flagged as in training, or as few


class EdgeReference(Reference):
    """The scores of a sample of the training edges, and the quantiles of their columns."""

    def fit(self, graph: Graph, scores: NDArray[np.float32], held_out: Nodes | None) -> None:
        """The edges that a model is fitted on are no fair sample, so they are not remembered."""

    def remember(self, rows: Graph, scores: NDArray[np.float32]) -> None:
        """`rows` has the columns of a `fair_sample`, whose `scores` are given."""
        self.scores, self.quantiles = torch.from_numpy(scores), torch.from_numpy(waves.quantiles(rows.x))

    def of_own_numbers(self, count: int) -> Reference:
        """For the first `count` columns, and a degree of 0 as in `column_values`."""
        reference = Reference()
        if hasattr(self, "quantiles"):
            reference.quantiles = torch.nn.functional.pad(self.quantiles[:, :count], (0, 1))
        return reference


def fair_sample(count: int) -> Nodes:
    return sample(count, np.random.default_rng(0), _SAMPLED)


class EdgeComparison(Comparison):
    """Some edges, which are given by position, against the `reference`.

    Only their scores and their own numbers are compared. Counts of earlier edges grow all through the first
    window, and so would always seem to have moved.
    """

    def __init__(
        self,
        reference: EdgeReference,
        layout: Layout,
        graph: EdgeGraph,
        positions: Nodes | None,
        scores: NDArray[np.float32],
    ) -> None:
        rows = fair_sample(len(scores))
        probe = Probe.empty()
        if len(rows) >= _ENOUGH and hasattr(reference, "scores"):
            probe = Probe(np.arange(len(rows)), no_nodes(), reference.scores.numpy())
        places = graph.places(rows if positions is None else positions[rows])
        columns = list(own_columns(layout, graph.ranked, places))
        numbers = as_graph(by_column(columns, len(rows)).T, [column.label for column in columns])
        numbers = replace(numbers, new_categories=graph.new_categories)
        own = reference.of_own_numbers(numbers.num_features)
        self.length = EdgePhrases(layout.key[1], has_amounts=False, in_steps=layout.in_steps).length
        super().__init__(own, numbers, probe, scores[rows[probe.nodes]])

    def _told(self, column: MovedColumn, units: Units) -> str:
        """A column of dates counts from each edge's own time."""
        if not column.name.startswith(f"{TIME}from the edge"):
            return super()._told(column, units)
        return f"{column.name} from {self.length(column.old_median)} to {self.length(column.new_median)}"

    def _threshold(self, saved: float, cut: Cut, drift: Drift, rate: float) -> tuple[Cut, Drift]:
        before, now = (float((scores > saved).mean()) for scores in (self.probe.old_scores, self.scores))
        chance = 3 * (before / len(self.scores)) ** 0.5 + 1 / len(self.scores)
        if before / _CHANGED - chance <= now <= _CHANGED * max(before, rate) + chance:
            return cut, drift
        note = (
            f"The saved threshold flags {percent(now)} of these edges, and {percent(before)} of those in "
            "training. It stays, so that no flag depends on later edges; train again, or flag a fixed "
            "number with --top."
        )
        return cut, replace(drift, notes=[note])
