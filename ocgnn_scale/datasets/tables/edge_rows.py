"""The rows of one relation as arrays. Statistics are taken from these, and never from the table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.graph.csr import EdgeChunk


@dataclass(frozen=True)
class EdgeRows:
    """In the order of the records, and with every repeat of an edge."""

    ends: NDArray[np.int32]
    """[2, rows] the positions of the sources and of the targets, each within its type."""
    weights: NDArray[np.float32] | None
    fields: Sequence[Field]
    values: NDArray[np.float64]
    """[fields, rows] numbers, seconds, or positions among a field's categories. A gap is NaN."""

    @classmethod
    def none(cls, of: Sequence[Field]) -> "EdgeRows":
        return cls(np.empty((2, 0), np.int32), None, of, np.empty((len(of), 0)))

    def __len__(self) -> int:
        return int(self.ends.shape[1])

    def edges(self, both_ways: bool = False) -> list[EdgeChunk]:
        sources, targets = self.ends
        return [(sources, targets, self.weights), (targets, sources, self.weights)][: 1 + both_ways]
