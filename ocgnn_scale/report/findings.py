"""What a run found, as plain arrays: all that the report is drawn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ocgnn_scale.graph.graph import Graph

TOP_NODES = 20
"""Nodes that the report explains."""

MAP_NODES = 1_500
"""Nodes that its map of the embeddings has room for."""


@dataclass(frozen=True)
class Suspect:
    """A node that the report explains."""

    node: int
    """Its position in the graph."""
    reasons: Sequence[str] = ()
    """Short sentences, the strongest first."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """How much each detector adds to its score."""


@dataclass(frozen=True)
class Findings:
    """The report leaves out the sections whose inputs are missing."""

    graph: Graph
    scores: NDArray[Any]
    """[N] higher is more anomalous."""
    flagged: NDArray[Any]
    """[N] bool."""
    threshold: float
    title: str = ""
    """The name of the data."""
    p_values: NDArray[Any] | None = None
    """[N]"""
    normals: NDArray[Any] | None = None
    """Positions of the nodes that were known to be normal."""
    suspects: Sequence[Suspect] = ()
    """The `TOP_NODES` with the highest scores, in that order."""
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The lists "step", "loss" and "radius", of one length."""
    test_scores: NDArray[Any] | None = None
    """Of the labelled nodes that the metrics come from, out of fold where they were trained on."""
    test_flagged: NDArray[Any] | None = None
    test_labels: NDArray[Any] | None = None
    """[T] 1 for an anomaly, else 0."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The "auroc" and "average_precision" on those nodes."""
    map_nodes: NDArray[Any] | None = None
    """[M] positions: the suspects and a uniform sample, `MAP_NODES` in all."""
    embeddings: NDArray[Any] | None = None
    """[M, D] of `map_nodes`."""
    notes: Sequence[str] = ()
    """Sentences about the run: who was taken as normal, and how the threshold was set."""
    settings: Mapping[str, object] = field(default_factory=dict)
