"""What must hold of a graph for the kernels to stay within its arrays."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.precision import DTYPES
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_FEATURES, MAX_NODES


def check_adjacency(indptr: NDArray[np.int64], indices: NDArray[np.int32]) -> None:
    """One pass over each array, at the speed of memory."""
    _check_array("indptr", indptr, [np.int64], (None,))
    _check_array("indices", indices, [np.int32], (None,))
    num_nodes = len(indptr) - 1
    if not 0 < num_nodes <= MAX_NODES:
        raise InputError(f"indptr describes {num_nodes:,} nodes; a graph needs 1 to {MAX_NODES:,}")
    rising = all((indptr[1:][rows] >= indptr[rows]).all() for rows in memory.row_chunks(num_nodes, 8))
    if not (rising and indptr[0] == 0 and indptr[-1] == len(indices)):
        raise InputError(f"indptr must rise from 0 to the number of edges, {len(indices):,}")
    _check_nodes("indices", indices, num_nodes)


def check_node_data(graph: Any) -> None:
    """Types and shapes of everything in a `Graph` but the adjacency. Features and weights are not read."""
    nodes = graph.num_nodes
    _check_array("x", graph.x, list(DTYPES.values()), (nodes, None))
    if graph.num_features > MAX_FEATURES:
        raise InputError(f"x has {graph.num_features:,} columns, and the limit is {MAX_FEATURES:,}")
    optional: list[tuple[str, DTypeLike, tuple[int | None, ...]]] = [
        ("weights", np.float32, (graph.num_edges,)),
        ("y", np.int32, (nodes, None) if getattr(graph.y, "ndim", 1) == 2 else (nodes,)),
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
