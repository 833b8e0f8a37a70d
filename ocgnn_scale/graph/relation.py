"""One kind of edge, in one direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    """CSR rows: row v lists the nodes of type `source` that node v of type `target` receives from.

    Rows rise and have no repeats. Each type numbers its own nodes from 0.
    """

    name: str
    source: str
    target: str
    indptr: NDArray[np.int64]
    """[nodes of the target type + 1] offsets into `indices`."""
    indices: NDArray[np.int32]
    weights: NDArray[np.float32] | None = None
    reverse: bool = False
    """Whether messages run against the direction in which the edges were given."""

    @property
    def key(self) -> tuple[str, str, str]:
        """As PyG names an edge type, with "rev_" before the name of a reversed relation."""
        return self.source, "rev_" * self.reverse + self.name, self.target
