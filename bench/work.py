"""What every contender is asked to do, in terms that need only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

EMBEDDING, HEADS, BETA, LEARNING_RATE, WEIGHT_DECAY = 32, 4, 0.1, 1e-3, 5e-4

CENTER = 0.1
"""Every component of the centre. Where it lies does not change the cost of a step."""

CHECKED_SEEDS = 64
"""Contenders are compared on the first so many nodes."""


@dataclass(frozen=True)
class Work:
    kind: str
    """step: sample, both passes and the update. sample: that part alone. score: every node's exact distance.
    fused: the distance of the neighbours' mean features, for the first `batch` nodes."""
    graph: str
    """A data set's name. A contender is given the path of its store."""
    encoder: str = "sage"
    fanout: tuple[int, ...] = (15, 10)
    hidden: int = 64
    batch: int = 1024

    def weights(self, features: int) -> list[list[NDArray[np.float32]]]:
        """Each layer's initial weights, the same for every contender. Matrices are [inputs, outputs]."""
        rng, depth, layers = np.random.default_rng(0), len(self.fanout), []
        for layer, (i, o) in enumerate(pairwise([features, *[self.hidden] * (depth - 1), EMBEDDING])):
            heads = HEADS if layer < depth - 1 else 1
            shapes = {
                "sage": [(i, o), (i, o)],  # for the neighbours, and for the node itself
                "sage-max": [(i, o), (i, o)],
                "gcn": [(i, o)],
                "gin": [(i, o), (o, o)],
                "gat": [(i, o), (heads, o // heads), (heads, o // heads)],  # projection, source, target
            }[self.encoder]
            layers.append([(rng.uniform(-1, 1, size) / size[0] ** 0.5).astype(np.float32) for size in shapes])
        return layers


class Task(NamedTuple):
    run: Callable[[], Any]
    """Does the work once. This is what is timed."""
    outputs: Callable[[], list[Any]]
    """Tensors that all contenders must agree on at a fan-out of -1. For a step: the distances of the checked
    seeds, then the gradients of their mean."""
