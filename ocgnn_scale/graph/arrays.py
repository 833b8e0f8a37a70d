"""A user's arrays, from NumPy, torch, SciPy, pandas or a file, as a `RawGraph`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph, RawRelation, check_width, row_slices
from ocgnn_scale.graph.csr import EdgeChunk
from ocgnn_scale.graph.invariants import check_counts
from ocgnn_scale.graph.nodes import as_ids, as_numpy, locate
from ocgnn_scale.graph.relation import RelationKey, without_reversed_copies
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_UNSEEN_NODES


class StreamedArray:
    """An array that is read from its file a slice of rows at a time, front to back."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: int | slice) -> Any:
        raise NotImplementedError


class EdgeArrays:
    """Edges given as [2, E] or [E, 2], with optional weights. Iterating gives them a chunk at a time."""

    def __init__(self, edge_index: Any, weights: Any, origin: str) -> None:
        edges = _numbers(edge_index, "the edges", origin)
        if edges.shape == (0,):
            edges = np.empty((2, 0), np.int64)
        if len(edges.shape) != 2 or 2 not in edges.shape or edges.dtype.kind == "b":
            raise InputError(
                f"{origin}: the edges are {edges.dtype} of shape {list(edges.shape)}; "
                "give node numbers as [2, E]"
            )
        count = edges.shape[1] if edges.shape[0] == 2 else edges.shape[0]
        if weights is not None:
            weights = _numbers(weights, "the weights", origin)
            if weights.shape not in [(count,), (count, 1)]:
                raise InputError(f"{origin}: has weights of shape {list(weights.shape)} for {count:,} edges")
        self._edges, self._weights, self.count, self.origin = edges, weights, count, origin
        self.is_weighted = weights is not None

    def __iter__(self) -> Iterator[EdgeChunk]:
        edges, weights = self._edges, self._weights
        ends = (edges[0], edges[1]) if edges.shape[0] == 2 else None
        for rows in memory.row_chunks(self.count, 16):
            source, target = (ends[0][rows], ends[1][rows]) if ends else edges[rows].T
            yield source, target, None if weights is None else weights[rows].reshape(-1)

    def implied_nodes(self, *sides: int) -> int:
        """The largest node among the sources (side 0) or the targets (side 1), plus 1."""
        largest = -1
        for source, target, _ in self:
            for ends in ((source, target)[side] for side in sides):
                largest = max(largest, int(ends.max(initial=0, where=np.isfinite(ends))))
        check_unseen(largest + 1, self.count, self.origin)
        return largest + 1


def from_arrays(
    origin: str,
    edge_index: Any,
    x: Any = None,
    *,
    y: Any = None,
    weights: Any = None,
    ids: Any = None,
    num_nodes: int | None = None,
    splits: Mapping[str, Any] | None = None,
    **fields: Any,
) -> RawGraph:
    """Check the shapes and types of the arguments of `Graph.from_edges`. The values are checked later."""
    edges = EdgeArrays(edge_index, weights, origin)
    if x is not None:
        x = _matrix(x, origin)
    if y is not None:
        fields["y"], classes = as_labels(y, origin)
        fields["class_names"] = classes or fields.get("class_names")
    if ids is not None:
        fields["ids"] = as_ids(ids, origin)

    sizes = {"features": None if x is None else x.shape[0], "num_nodes": num_nodes}
    sizes |= {what: len(fields[key]) for what, key in [("labels", "y"), ("ids", "ids")] if key in fields}
    stated = {what: int(size) for what, size in sizes.items() if size is not None}
    if len(set(stated.values())) > 1:
        found = ", ".join(f"{what} {size:,}" for what, size in stated.items())
        raise InputError(f"{origin}: the numbers of nodes disagree ({found}); give one row a node")
    num_nodes = next(iter(stated.values())) if stated else edges.implied_nodes(0, 1)
    try:
        fields["splits"] = {name: locate(nodes, num_nodes, None) for name, nodes in (splits or {}).items()}
    except InputError as error:
        raise InputError(f"{origin}: in a split, {error}") from None
    features = x if x is None or isinstance(x, np.ndarray) else _dense_rows(x)
    return RawGraph(origin, num_nodes, edges, features, fields)


def from_typed_arrays(origin: str, nodes: Mapping[str, Any], edges: Mapping[RelationKey, Any]) -> RawGraph:
    """Likewise for `Graph.from_relations`. A type without nodes is left out, with its empty relations."""
    given: dict[RelationKey, EdgeArrays] = {}
    for key, value in edges.items():
        if not (isinstance(key, tuple) and len(key) == 3 and all(isinstance(part, str) for part in key)):
            raise InputError(f"{origin}: name each relation as (source type, name, target type), not {key!r}")
        is_pair = isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]) == 2
        edge_index, weights = value if is_pair else (value, None)
        given[key] = EdgeArrays(edge_index, weights, f"{origin}, relation {key}")
    kept = without_reversed_copies({key: one.count for key, one in given.items()}, origin)
    given = {key: given[key] for key in kept}
    names = list(dict.fromkeys([*nodes, *(name for key in given for name in key[::2])]))
    check_counts(len(names), len(given), origin)

    types = []
    for name in names:
        value = nodes.get(name)
        if not isinstance(value, Mapping):
            value = {"num_nodes" if isinstance(value, int | np.integer) else "x": value}
        if all(value.get(part) is None for part in ("x", "y", "ids", "num_nodes")):
            ends = [(one, side) for key, one in given.items() for side in (0, 1) if key[2 * side] == name]
            value = {**value, "num_nodes": max((one.implied_nodes(side) for one, side in ends), default=0)}
        raw = from_arrays(f"{origin}, type {name!r}", [], **value)
        if raw.num_nodes:
            types.append(replace(raw, edges=None, node_type=name))
    present = {part.node_type for part in types}
    relations = [
        RawRelation(key, one, one.origin) for key, one in given.items() if one.count or {*key[::2]} <= present
    ]
    return RawGraph.typed(origin, types, relations)


def as_labels(labels: Any, origin: str) -> tuple[NDArray[np.int32], tuple[str, ...] | None]:
    """Labels as int32 with -1 for none, and the name of each where they came as text."""
    y = as_numpy(labels, f"{origin}: the labels")
    if y.ndim == 2 and 1 in y.shape:
        y = y.reshape(-1)
    if y.ndim == 1 and y.dtype.kind in "OU":
        import pyarrow as pa
        import pyarrow.compute as pc

        try:
            column = pa.array(y, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            raise InputError(f"{origin}: the labels mix text and numbers; give one kind") from None
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            names = column.drop_null().unique().sort()
            codes = pc.index_in(column, value_set=names).fill_null(-1)
            return np.array(codes, np.int32), tuple(names.to_pylist())
        y = column.to_numpy(zero_copy_only=False)
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf":
        raise InputError(f"{origin}: the labels are {y.dtype} of shape {list(y.shape)}; give a class a node")
    codes = memory.allocate(y.shape, np.int32)
    for rows in memory.row_chunks(len(y), 8 * y[:1].size):
        with np.errstate(invalid="ignore"):
            part = np.where(y[rows] != y[rows], -1.0, y[rows].astype(np.float64))
        if not (usable := (part >= -1) & (part < 2**31) & (part == np.floor(part))).all():
            at = tuple(np.argwhere(~usable)[0])
            raise InputError(
                f"{origin}: node {rows.start + at[0]} has label {part[at]:g}; "
                "classes are whole numbers from 0, with -1 or NaN for no label"
            )
        codes[rows] = part
    return codes, None


def check_unseen(num_nodes: int, num_edges: int, origin: str) -> None:
    """Refuse a node count that is inferred from the largest id, where that id is implausibly large."""
    if num_nodes > 2 * num_edges + MAX_UNSEEN_NODES:
        raise InputError(
            f"{origin}: names node {num_nodes - 1:,} but has only {num_edges:,} edges; "
            "number the nodes from 0, or give the edges as a table (--edges), where ids may be anything"
        )


def _numbers(value: Any, what: str, origin: str) -> Any:
    array = value if isinstance(value, StreamedArray) else as_numpy(value, f"{origin}: {what}")
    if array.dtype.kind == "O" and isinstance(array, np.ndarray):  # a data frame of mixed number types
        array = as_numpy(array.tolist(), f"{origin}: {what}")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{origin}: {what} are {array.dtype}, not numbers; give text and gaps as tables")
    return array


def _matrix(x: Any, origin: str) -> Any:
    sparse = hasattr(x, "tocsr") and x.dtype.kind in "biuf"
    x = x if sparse else _numbers(x, "the features", origin)
    if len(x.shape) == 1 and not sparse:
        x = x[:].reshape(-1, 1)
    if len(x.shape) != 2:
        raise InputError(f"{origin}: the features have shape {list(x.shape)}; give them as [nodes, features]")
    check_width(x.shape[1], origin)
    return x


def _dense_rows(x: Any) -> Iterator[NDArray[Any]]:
    if isinstance(x, StreamedArray):
        yield from (x[rows] for rows in row_slices(x))
    else:
        by_row = x.tocsr()
        yield from (by_row[rows].toarray() for rows in row_slices(x))
