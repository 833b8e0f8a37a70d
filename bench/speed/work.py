"""What every contender is asked to do, in terms that need only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

EMBEDDING, HEADS, BETA, LEARNING_RATE, WEIGHT_DECAY = 32, 4, 0.1, 1e-3, 5e-4

DEFAULT_DROPOUT = 0.1

CENTER = 0.1
"""Every component of the centre. Where it lies does not change the cost of a step."""

CHECKED_SEEDS = 64
"""Contenders are compared on the first so many nodes."""


@dataclass(frozen=True)
class Work:
    kind: str
    """step: sample, both passes and the update, under the paper recipe. sample: that part alone.
    default step: the same under the default recipe, with its exact first hop, its dropout and two batches.
    typed step: the paper recipe's step on a graph with several node types and relations.
    temporal: sampling alone, for seeds with times, among the edges from before each seed's time.
    score: every node's exact distance. fused: the distance of the first `batch` nodes' mean neighbour."""
    graph: str
    """A data set's name. A contender is given the path of its store."""
    encoder: str = "sage"
    fanout: tuple[int, ...] = (15, 10)
    hidden: int = 64
    batch: int = 1024
    extra_columns: int = 0
    """Stand-ins for the default recipe's columns of structure, which the peers do not compute."""
    strategy: str = "uniform"
    """Of temporal sampling: uniform or last."""

    def widened(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([x, x[:, : self.extra_columns]], 1)

    def one_hop(self) -> "Work":
        """What is left to sample once the first layer's aggregate is known."""
        return replace(self, fanout=tuple(self.fanout[:1]))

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


def centered(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """In place."""
    x -= x.mean(0, dtype=np.float64).astype(np.float32)
    return x


class Task(NamedTuple):
    run: Callable[[], Any]
    """Does the work once. This is what is timed."""
    outputs: Callable[[], list[Any]]
    """Tensors that all contenders must agree on at a fan-out of -1. For a step: the distances of the checked
    seeds, then the gradients of their mean."""
