"""The graph that everything else works on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

BFLOAT16 = np.dtype(np.uint16)
"""NumPy has no bfloat16, so features of that type are held as their bits."""


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph in CSR form, with its node features. Make one with `Graph.from_edges` or `load_dataset`.

    Row v lists the nodes that v receives from, in rising order, without repeats and without v itself:
    every encoder adds a node's own term. The arrays may be read-only maps of a store.
    """

    indptr: NDArray[np.int64]
    """[N + 1] offsets into `indices`."""
    indices: NDArray[Any]
    """[E] int32, or int64 where there are more than 2³¹ nodes."""
    x: NDArray[Any]
    """[N, F] finite features in C order: float32, float16 or `BFLOAT16`. F may be 0."""
    weights: NDArray[np.float32] | None = None
    """[E] positive edge weights."""
    y: NDArray[np.int32] | None = None
    """[N] or [N, columns] labels; -1 is no label."""
    ids: "pa.Array | None" = None
    """[N] the user's own node ids, as text. Without them a node's id is its position."""
    directed: bool = False
    splits: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """The data set's own "train", "valid" and "test" nodes, where it has them."""
    feature_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    """The text of each label, where labels came as text."""
    encoding: dict[str, Any] | None = None
    """How table columns became `x`, as JSON. A model keeps it, to read new tables in the same way."""
    notes: tuple[str, ...] = ()
    """What the reader took for what, for the summary."""

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        """Directed edges: an undirected pair counts twice."""
        return len(self.indices)

    @property
    def num_features(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def degrees(self) -> NDArray[np.int32]:
        """[N] how many neighbours each node receives from."""
        return np.diff(self.indptr).astype(np.int32)

    def __repr__(self) -> str:
        return f"Graph(nodes={self.num_nodes:,}, edges={self.num_edges:,}, features={self.num_features:,})"
