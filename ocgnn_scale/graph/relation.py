"""One kind of edge, in one direction."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.csr import EdgeChunk
from ocgnn_scale.graph.invariants import check_offsets
from ocgnn_scale.graph.rows import entries, row_sums

RelationKey = tuple[str, str, str]
"""The source type, the name and the target type."""

REVERSE_PREFIX = "rev_"
STATISTICS = ("number of partners", "partners' mean degree", "partners' largest degree")
"""What `Relation.statistics` gives for a node, each as log(1 + value)."""


def side_name(name: str, partner_type: str, sends: bool) -> str:
    """A relation as the nodes at one of its ends see it, such as "login to device"."""
    return f"{name} {'to' if sends else 'from'} {partner_type}"


def is_reversed_copy(key: RelationKey, keys: Collection[RelationKey]) -> bool:
    """Whether `key` is named as the other direction of one of `keys`, as PyG's `ToUndirected` names those."""
    source, name, target = key
    return name.startswith(REVERSE_PREFIX) and (target, name.removeprefix(REVERSE_PREFIX), source) in keys


def without_reversed_copies(sizes: Mapping[RelationKey, int], origin: str) -> list[RelationKey]:
    """The relations to read, from their numbers of edges. Both directions of each are held anyway."""
    for (source, name, target), size in sizes.items():
        forward = (target, name.removeprefix(REVERSE_PREFIX), source)
        if is_reversed_copy((source, name, target), sizes) and size != sizes[forward]:
            raise InputError(
                f"{origin}: the relation {name!r} is named as the reverse of {forward[1]!r}, but has "
                f"{size:,} edges and not {sizes[forward]:,}; rename it, or remove it"
            )
    return [key for key in sizes if not is_reversed_copy(key, sizes)]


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
    full_degrees: NDArray[np.int32] | None = None
    """In a `neighborhood`, the degrees in the graph that it was cut from."""
    full_strengths: NDArray[np.float32] | None = None
    """Likewise for the strengths, where there are weights."""

    @property
    def key(self) -> RelationKey:
        """As PyG names an edge type, with "rev_" before the name of a reversed relation."""
        return self.source, REVERSE_PREFIX * self.reverse + self.name, self.target

    @property
    def title(self) -> str:
        """The `side_name` for the nodes whose rows these are."""
        return side_name(self.name, self.source, self.reverse)

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @cached_property
    def extent(self) -> int:
        """How many source nodes the rows need. Asking checks the arrays, once."""
        check_offsets(self.indptr, self.indices)
        return int(self.indices.view(np.uint32).max()) + 1 if len(self.indices) else 0

    @cached_property
    def degrees(self) -> NDArray[np.int32]:
        """[targets] how many neighbours each node receives from."""
        return self.degrees_of(slice(None))

    @cached_property
    def strengths(self) -> NDArray[np.float32]:
        """[targets] the total weight that each node receives; its degree where there are no weights."""
        return self.strengths_of(np.arange(len(self.indptr) - 1))

    def degrees_of(self, rows: NDArray[Any] | slice) -> NDArray[np.int32]:
        if self.full_degrees is not None:
            return self.full_degrees[rows]
        return (self.indptr[1:][rows] - self.indptr[:-1][rows]).astype(np.int32)

    def strengths_of(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        if self.weights is None:
            return self.degrees_of(rows).astype(np.float32)
        if self.full_strengths is not None:
            return self.full_strengths[rows]
        return row_sums(self.indptr, self.weights, rows)

    def neighbors(self, position: int) -> NDArray[np.int32]:
        """The sources that a node receives from, rising. It is a view: do not write to it."""
        return self.indices[self.indptr[position] : self.indptr[position + 1]]

    def edges(self) -> Iterator[EdgeChunk]:
        """The sources, targets and weights of the edges, a chunk at a time."""
        for rows, offsets, at in entries(self.indptr, np.arange(len(self.indptr) - 1)):
            targets = np.repeat(np.arange(rows.start, rows.stop), np.diff(offsets))
            yield self.indices[at], targets, None if self.weights is None else self.weights[at]

    def statistics(self, opposite: "Relation", rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """[rows, 3] the `STATISTICS`. A partner's degree is its number of partners in `opposite`.

        A customer whose device has a largest degree of 7 shares it with 6 others.
        """
        found = np.zeros((len(rows), len(STATISTICS)), np.float32)
        for chunk, offsets, at in entries(self.indptr, rows):
            counts, theirs = np.diff(offsets), opposite.degrees[self.indices[at]]
            filled = np.flatnonzero(counts)  # reduceat has no empty sum
            totals = np.add.reduceat(theirs, offsets[filled], dtype=np.int64)
            largest = np.maximum.reduceat(theirs, offsets[filled])
            found[chunk][filled] = np.column_stack([counts[filled], totals / counts[filled], largest])
        return np.log1p(found, out=found)
