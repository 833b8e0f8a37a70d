"""What fitting is told about the nodes."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]

SAMPLE = 20_000
"""Rows of each kind that a statistic is fitted on, at most."""


def sample(nodes: Nodes | int, rng: np.random.Generator, size: int = SAMPLE) -> Nodes:
    """Up to `size` of `nodes`, or of `range(nodes)`, in rising order so that a store is read forwards."""
    if (nodes if isinstance(nodes, int) else len(nodes)) > size:
        return np.sort(rng.choice(nodes, size, replace=False))
    return np.arange(nodes) if isinstance(nodes, int) else np.sort(nodes)


def no_nodes() -> Nodes:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Split:
    """The nodes that the network trains on, and bounded samples for the other detectors and the head.

    It never holds a label that is kept for evaluation, and held-out normals appear only as unlabelled nodes.
    """

    train: Nodes
    """The known or presumed normals; under `classify`, the labelled nodes."""
    unlabelled: Nodes = field(default_factory=no_nodes)
    """The nodes that the network pushes outward. Known anomalies are among them, repeated."""
    anomalies: Nodes = field(default_factory=no_nodes)
    classes: Nodes = field(default_factory=no_nodes)
    """Under `classify`, the class of each of `train`."""
    known_odds: float = 0.0
    """Known normals for each other node, or 0 where the normals are only presumed."""

    normal_sample: Nodes = field(default_factory=no_nodes)
    """Of `train`."""
    reference: Nodes = field(default_factory=no_nodes)
    """The nodes that define a usual value: `normal_sample`, or a sample of all nodes if none is known."""
    suspects: Nodes = field(default_factory=no_nodes)
    """The nodes that are set against `reference`: a sample of `unlabelled`, or else of `anomalies`."""
    folds: Nodes = field(default_factory=no_nodes)
    """For cross-fitting, the fold of each of `compared`. A repeated node stays in one fold."""
    landmarks: Nodes = field(default_factory=no_nodes)
    """A few nodes drawn from the whole graph, since known normals are often the better connected."""

    @property
    def compared(self) -> Nodes:
        return np.concatenate([self.reference, self.suspects])
