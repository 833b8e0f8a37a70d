"""What fitting is told about the nodes."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Nodes = NDArray[np.int64]

SAMPLE = 20_000
"""Rows of each kind that a statistic is fitted on, at most."""

FOLDS = 4


def sample(nodes: Nodes | int, rng: np.random.Generator, size: int = SAMPLE) -> Nodes:
    """Up to `size` of `nodes`, or of `range(nodes)`, in rising order so that a store is read forwards."""
    if (nodes if isinstance(nodes, int) else len(nodes)) > size:
        return np.sort(rng.choice(nodes, size, replace=False))
    return np.arange(nodes) if isinstance(nodes, int) else np.sort(nodes)


def fold_of[Positions: (Nodes, Tensor)](nodes: Positions) -> Positions:
    """Each node's fold for cross-fitting: the top two bits of Knuth's multiplicative hash of its position."""
    return (nodes * 2_654_435_761 >> 30) % FOLDS


def no_nodes() -> Nodes:
    return np.empty(0, np.int64)


class Group(NamedTuple):
    """Nodes of one kind. The learned detectors tell the groups that are `positive` from the others."""

    nodes: Nodes
    positive: bool = False
    share: float = 1.0
    """Of its side's weight."""


@dataclass(frozen=True)
class Split:
    """The nodes that the network trains on, and bounded samples for the other detectors and the head.

    It never holds a label that is kept for evaluation, and held-out normals appear only as unlabelled nodes.
    """

    train: Nodes
    """The known or presumed normals; under `classify`, the labelled nodes."""
    groups: tuple[Group, ...] = ()
    """What a one-class network pulls in and then what it pushes out, each side's largest share first."""
    anomalies: Nodes = field(default_factory=no_nodes)
    dismissed: Nodes = field(default_factory=no_nodes)
    classes: Nodes = field(default_factory=no_nodes)
    """Under `classify`, the class of each of `train`."""
    known_odds: float = 0.0
    """Known normals for each other node, or 0 where the normals are only presumed."""

    normal_sample: Nodes = field(default_factory=no_nodes)
    """Of `train`."""
    reference: Nodes = field(default_factory=no_nodes)
    """A sample of the negative groups, in their shares, or of all nodes where nothing is known."""
    suspects: Nodes = field(default_factory=no_nodes)
    """Likewise of the positive groups. In both, the nodes of a small group are repeated."""
    landmarks: Nodes = field(default_factory=no_nodes)
    """A few nodes drawn from the whole graph, since known normals are often the better connected."""

    num_folds: ClassVar[int] = FOLDS

    @property
    def compared(self) -> Nodes:
        return np.concatenate([self.reference, self.suspects])

    def folds(self, nodes: Nodes) -> Nodes:
        return fold_of(nodes)
