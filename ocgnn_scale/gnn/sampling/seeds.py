"""Which nodes a step takes: a function of the step alone, so that a run can resume on any ranks."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]


class Seeds(Protocol):
    """One group of a batch's seeds, such as its normals."""

    batch_size: int
    """The most nodes that a step takes."""

    steps_per_epoch: int

    def at(self, step: int) -> Nodes: ...


class ShuffledSeeds:
    """Each node once an epoch, in a new order every time. An epoch's last batch may be short."""

    def __init__(self, nodes: NDArray[Any], batch_size: int, seed: int | None, stream: int = 0) -> None:
        """Groups with the same seed need different streams. A seed of None keeps the order given."""
        self.nodes, self.seed, self.stream = nodes, seed, stream
        self.batch_size = min(batch_size, len(nodes))
        self.steps_per_epoch = -(-len(nodes) // batch_size)
        self._epoch, self._order = -1, nodes

    def at(self, step: int) -> Nodes:
        epoch, batch = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch and self.seed is not None:
            self._epoch = epoch
            self._order = np.random.default_rng([self.seed, self.stream, epoch]).permutation(self.nodes)
        return self._order[batch * self.batch_size : (batch + 1) * self.batch_size].astype(np.int64)


def share(nodes: Nodes, size: int, rank: int, ranks: int) -> tuple[Nodes, NDArray[np.float32]]:
    """One rank's part of a group, and each one's weight in the group's mean.

    The part is padded to `size` with node -1, of weight 0.
    """
    mine, part = nodes[rank::ranks], np.full(size, -1, np.int64)
    part[: len(mine)] = mine
    return part, (part >= 0) * np.float32(1 / max(len(nodes), 1))
