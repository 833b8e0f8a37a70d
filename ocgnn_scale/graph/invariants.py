"""What must hold of a graph for the kernels to stay within its arrays."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.precision import DTYPES
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_FEATURES, MAX_NODES, MAX_RELATIONS, MAX_TYPES


def check_adjacency(indptr: NDArray[np.int64], indices: NDArray[np.int32]) -> None:
    """One pass over each array, at the speed of memory."""
    check_offsets(indptr, indices)
    _check_nodes("indices", indices, len(indptr) - 1)


def check_offsets(indptr: NDArray[np.int64], indices: NDArray[np.int32]) -> None:
    _check_array("indptr", indptr, [np.int64], (None,))
    _check_array("indices", indices, [np.int32], (None,))
    num_nodes = len(indptr) - 1
    if not 0 < num_nodes <= MAX_NODES:
        raise InputError(f"indptr describes {num_nodes:,} nodes; a graph needs 1 to {MAX_NODES:,}")
    rising = all((indptr[1:][rows] >= indptr[rows]).all() for rows in memory.row_chunks(num_nodes, 8))
    if not (rising and indptr[0] == 0 and indptr[-1] == len(indices)):
        raise InputError(f"indptr must rise from 0 to the number of edges, {len(indices):,}")


def check_node_data(graph: Any) -> None:
    """Types and shapes of everything in a `Graph` but the adjacency. Features and weights are not read."""
    nodes = graph.num_nodes
    _check_array("x", graph.x, list(DTYPES.values()), (nodes, None))
    if graph.num_features > MAX_FEATURES:
        raise InputError(f"x has {graph.num_features:,} columns, and the limit is {MAX_FEATURES:,}")
    optional: list[tuple[str, DTypeLike, tuple[int | None, ...]]] = [
        ("weights", np.float32, (graph.num_edges,)),
        ("y", np.int32, (nodes, None) if getattr(graph.y, "ndim", 1) == 2 else (nodes,)),
        ("node_times", np.float64, (nodes,)),
        ("row_counts", np.float32, (nodes, 2)),
        ("unseen", np.int32, (nodes, 2)),
        ("full_degrees", np.int32, (nodes,)),
        ("full_strengths", np.float32, (nodes,)),
        ("full_outgoing", np.float32, (nodes, 2)),
    ]
    for name, dtype, shape in optional:
        if (array := getattr(graph, name)) is not None:
            _check_array(name, array, [dtype], shape)
    if graph.ids is not None and len(graph.ids) != nodes:
        raise InputError(f"there are {len(graph.ids):,} ids for {nodes:,} nodes")
    for name, members in graph.splits.items():
        _check_array(f"the split {name!r}", members, [np.int64], (None,))
        _check_nodes(f"the split {name!r}", members, nodes)


def check_counts(types: int, relations: int, origin: str) -> None:
    for count, what, limit in [(types, "node types", MAX_TYPES), (relations, "relations", MAX_RELATIONS)]:
        if count > limit:
            raise InputError(f"{origin}: has {count:,} {what}, and the limit is {limit}; merge the rare ones")


def check_relations(graph: Any) -> None:
    """The further types and the relations of a `Graph`. A relation's arrays are read only the first time."""
    if graph.node_type in graph.other_types:
        raise InputError(f"the node type {graph.node_type!r} is both the entity and one of the other types")
    if any(part.other_types or part.relations for part in graph.other_types.values()):
        raise InputError("the other types of a graph cannot have types or relations of their own")
    check_counts(len(graph.types), sum(not relation.reverse for relation in graph.relations), "the graph")
    keys = [relation.key for relation in graph.relations]
    for relation in graph.relations:
        try:
            if keys.count(relation.key) > 1:
                raise InputError("is given twice")
            _check_relation(relation, graph)
        except InputError as error:
            raise InputError(f"the relation {relation.key}: {error}") from None


def _check_relation(relation: Any, graph: Any) -> None:
    if unknown := {relation.source, relation.target} - graph.types.keys():
        raise InputError(f"there is no node type {min(unknown)!r}")
    sources, targets = graph.types[relation.source].num_nodes, graph.types[relation.target].num_nodes
    if relation.extent > sources:
        _check_nodes("indices", relation.indices, sources)
    _check_array("indptr", relation.indptr, [np.int64], (targets + 1,))
    for name, dtype, size in [
        ("weights", np.float32, len(relation.indices)),
        ("full_degrees", np.int32, targets),
        ("full_strengths", np.float32, targets),
    ]:
        if (array := getattr(relation, name)) is not None:
            _check_array(name, array, [dtype], (size,))
    graph.opposite(relation)


def _check_array(name: str, array: Any, dtypes: list[DTypeLike], shape: tuple[int | None, ...]) -> None:
    if not (
        isinstance(array, np.ndarray)
        and array.dtype in dtypes
        and array.flags.c_contiguous
        and array.ndim == len(shape)
        and all(wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True))
    ):
        found = (
            f"{array.dtype} {list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__
        )
        sizes = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(
            f"{name} must be a C-ordered NumPy array of {np.dtype(dtypes[0])} [{sizes}], not {found}"
        )


def _check_nodes(name: str, nodes: NDArray[Any], num_nodes: int) -> None:
    unsigned = nodes.view(f"u{nodes.itemsize}")  # negative numbers become the largest
    if len(nodes) and unsigned.max() >= num_nodes:
        raise InputError(f"{name} holds node {nodes[unsigned.argmax()]}, but there are {num_nodes:,} nodes")
