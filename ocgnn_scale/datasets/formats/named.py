"""Which of a file's named arrays are the edges, the features, the labels and the splits."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ocgnn_scale.datasets.formats import type_arrays
from ocgnn_scale.datasets.timed_arrays import TIME_FIELDS, with_times
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import check_unseen, from_arrays
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.nodes import as_numpy

# The names in use for each role, in lower case. The first that a file has is taken.
NAMES = {
    "edges": ("edge_index", "edges"),
    "adjacency": ("adj", "adj_matrix", "adjacency", "network", "homo", "a"),
    "x": ("x", "node_features", "node_feat", "features", "attributes", "attr", "attr_matrix", "feat"),
    "y": ("y", "node_labels", "node_label", "labels", "label", "gnd"),
    "weights": ("edge_weight", "edge_weights", "weights"),
    "ids": ("ids", "node_ids"),
    "class_names": ("class_names",),
    "train": ("train_mask", "train_masks", "train_idx"),
    "valid": ("val_mask", "valid_mask", "val_masks", "valid_idx", "val_idx"),
    "test": ("test_mask", "test_masks", "test_idx"),
}
SPLITS = ("train", "valid", "test")


def from_named(
    arrays: Mapping[str, Any], origin: str, num_nodes: int | None = None, edge_attr: Any = None
) -> RawGraph:
    """The graph among `arrays`. Only those that are used are read."""
    found = _find(arrays, ("edges", "weights"))
    if "edges" not in found:
        if (adjacency := _find(arrays, ["adjacency"]).get("adjacency")) is None:
            held = ", ".join(map(repr, list(arrays)[:12])) or "nothing"
            raise InputError(f"{origin}: has no edges, only {held}; save them as edge_index, of shape [2, E]")
        found["edges"], found["weights"], num_nodes = matrix_edges(adjacency, origin)
    nodes = node_arguments(arrays, origin)
    raw = from_arrays(origin, found["edges"], weights=found.get("weights"), num_nodes=num_nodes, **nodes)
    timed = {name: arrays[name] for name in arrays if name in TIME_FIELDS}
    if timed:
        timed |= {"edge_index": found["edges"], "edge_weight": found.get("weights"), "edge_attr": edge_attr}
        raw = with_times(raw, {raw.node_type: timed}, {(raw.node_type, "edges", raw.node_type): timed})
    kinds = {name: arrays[name] for name in arrays if name in type_arrays.FIELDS}
    return replace(raw, split=partial(type_arrays.with_types, arrays=kinds)) if kinds else raw


def node_arguments(arrays: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """What `arrays` say of the nodes, as arguments of `from_arrays`."""
    found, notes = _find(arrays, ("x", "y", "ids", "class_names", *SPLITS)), []
    if {"edge_type", "edge_timestamp", "y"} <= {str(name).lower() for name in arrays}:  # DGraph
        labels = as_numpy(found["y"], f"{origin}: the labels")
        if labels.dtype.kind in "if":
            found["y"] = np.where(labels > 1, -1, labels)
            notes.append("Classes 2 and 3 of DGraph are background nodes, and count as unlabelled.")

    splits = {name: as_numpy(found[name], f"{origin}: the splits") for name in SPLITS if name in found}
    for name, nodes in splits.items():
        if nodes.ndim == 2 and nodes.size:  # several splits, as [10, N] or [N, 10]
            nodes = nodes[0] if nodes.shape[0] < nodes.shape[1] else nodes[:, 0]
        is_mask = "mask" in str(_key(arrays, name)) and nodes.size > 2 and np.isin(nodes, (0, 1)).all()
        splits[name] = nodes.astype(bool) if is_mask else nodes  # DGraph's "masks" are lists of nodes
    classes = as_numpy(found.get("class_names", ()), f"{origin}: the class names").reshape(-1)
    return {role: found.get(role) for role in ("x", "y", "ids")} | {
        "splits": splits,
        "class_names": tuple(map(str, classes)) or None,
        "notes": tuple(notes),
    }


def _key(arrays: Mapping[str, Any], role: str) -> Any:
    present = {str(name).lower(): name for name in arrays}
    return next((present[name] for name in NAMES[role] if name in present), None)


def _find(arrays: Mapping[str, Any], roles: Iterable[str]) -> dict[str, Any]:
    keys = {role: key for role in roles if (key := _key(arrays, role)) is not None}
    return {role: value for role, key in keys.items() if (value := arrays[key]) is not None}


def matrix_edges(matrix: Any, origin: str) -> tuple[Any, Any, int]:
    """Edges, weights and node count of an adjacency matrix whose entry (i, j) is an edge from i to j."""
    matrix = matrix if hasattr(matrix, "tocoo") else as_numpy(matrix, f"{origin}: the adjacencies")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{origin}: the adjacency matrix is {matrix.dtype} {list(matrix.shape)}; give [N, N] numbers"
        )
    if isinstance(matrix, np.ndarray):
        edges, weights = np.stack(matrix.nonzero()), matrix[matrix != 0]
    else:
        entries = matrix.tocoo()
        stored = entries.data != 0
        edges, weights = np.stack([entries.row[stored], entries.col[stored]]), entries.data[stored]
    check_unseen(matrix.shape[0], len(weights), origin)
    return edges, None if (weights == 1).all() else weights, matrix.shape[0]


def checked_csr(data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    """A SciPy matrix from parts read from a file. SciPy's own loops trust them, so check them first."""
    from scipy.sparse import csr_array

    matrix = csr_array((data, indices, indptr), shape=tuple(shape))
    if (np.diff(matrix.indptr) < 0).any():  # check_format skips this where the last offset is not positive
        raise ValueError("the offsets of a sparse matrix fall")
    matrix.check_format(full_check=True)
    return matrix
