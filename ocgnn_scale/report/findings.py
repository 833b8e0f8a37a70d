"""What a run found, as plain arrays: all that the report is drawn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ocgnn_scale.decision.drift import Drift
from ocgnn_scale.engine.split import no_nodes
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.sets import union, without

TRAINING_CARDS, SCORING_CARDS = 20, 50
"""The most cards in the report of `train`, and in that of `score`."""

MEMBERS = 10
"""The most alerts, and the most earlier alerts, that one card names."""

MAP_NODES = 1_500
"""Nodes that its map of the embeddings has room for."""


@dataclass(frozen=True)
class Suspect:
    """A node, or an edge, that the report names."""

    node: int
    """Its position in the graph."""
    reasons: Sequence[str] = ()
    """Short sentences, the strongest first."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """How much each detector adds to its score."""


@dataclass(frozen=True)
class Card:
    """A group of alerts. Where there are few alerts, a card may hold a high score that was not flagged."""

    suspects: Sequence[Suspect]
    """Its first `MEMBERS`, the highest score first."""
    size: int = 1
    earlier: Sequence[int] = ()
    """Positions of earlier alerts and confirmed cases that belong to it."""

    @property
    def named(self) -> list[int]:
        return [*(suspect.node for suspect in self.suspects), *self.earlier[:MEMBERS]]


@dataclass(frozen=True)
class Known:
    """What was known before these scores, as positions."""

    normals: NDArray[Any] | None = None
    cases: NDArray[Any] = field(default_factory=no_nodes)
    dismissed: NDArray[Any] = field(default_factory=no_nodes)
    alerted: NDArray[Any] = field(default_factory=no_nodes)
    """The others that are excluded, such as the alerts of earlier days."""

    @classmethod
    def of(cls, lists: Mapping[str, Any], excluded: NDArray[Any]) -> "Known":
        """From the `lists` of `locate_lists`. One that is in several counts as a case, else as dismissed."""
        cases = union(lists.get("anomalies", no_nodes()))
        dismissed = without(union(lists.get("dismissed", no_nodes())), cases)
        return cls(None, cases, dismissed, without(excluded, cases, dismissed))

    @property
    def suspected(self) -> NDArray[Any]:
        """Those that may join a group of new alerts."""
        return union(self.cases, self.alerted)

    @property
    def left_out(self) -> NDArray[Any]:
        """Those that are not alerted again."""
        return union(self.cases, self.alerted, self.dismissed)


@dataclass(frozen=True)
class Findings:
    """The report leaves out the sections whose inputs are missing."""

    graph: Graph
    scores: NDArray[Any]
    """[N] higher is more anomalous. NaN where only some nodes were scored."""
    flagged: NDArray[Any]
    """[N] bool."""
    threshold: float
    title: str = ""
    """The name of the data."""
    p_values: NDArray[Any] | None = None
    """[N]"""
    known: Known = field(default_factory=Known)
    cards: Sequence[Card] = ()
    """In the order of their highest scores."""
    groups: int = 0
    """How many groups the flagged form, with those that have no card."""
    drift: Drift | None = None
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
    """[M] positions: each card's first and a uniform sample, `MAP_NODES` in all."""
    embeddings: NDArray[Any] | None = None
    """[M, D] of `map_nodes`."""
    notes: Sequence[str] = ()
    """Sentences about the run: who was taken as normal, and how the threshold was set."""
    settings: Mapping[str, object] = field(default_factory=dict)
