"""From what a reader found to a checked graph. Every format comes through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.csr import EdgeChunk, build_csr
from ocgnn_scale.graph.precision import dtype_named, narrow
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_FEATURES, MAX_NODES

Collect = Callable[[Iterable[NDArray[Any]], tuple[int, int], np.dtype[Any]], NDArray[Any]]
"""Puts chunks of rows into one array of the given shape and type."""


@dataclass
class RawGraph:
    """A graph as a reader finds it: unchecked, and with its large parts still to be streamed, once."""

    origin: str
    """The file or argument that errors name."""
    num_nodes: int
    edges: Iterable[EdgeChunk]
    features: Iterable[NDArray[Any]] | NDArray[Any] | None = None
    """[N, F] real numbers, as one array or as consecutive chunks of rows."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The other fields of the `Graph`, such as `y` and `splits`."""
    undirected: bool = False
    """The source lists each pair once, in no particular direction, so edges are mirrored in any case."""


def in_memory(chunks: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The `Collect` for a graph that has no store."""
    x, done = memory.allocate(shape, dtype), 0
    for chunk in chunks:
        x[done : done + len(chunk)] = chunk
        done += len(chunk)
    return x


def build_fields(raw: RawGraph, directed: bool, dtype: str | None, collect: Collect) -> dict[str, Any]:
    """Check `raw`, and build the fields of its `Graph` in bounded memory."""
    if not 0 < raw.num_nodes <= MAX_NODES:
        raise InputError(f"{raw.origin}: has {raw.num_nodes:,} nodes; a graph needs 1 to {MAX_NODES:,}")
    directed = directed and not raw.undirected
    x = _features(raw, dtype or "fp32", collect)
    indptr, indices, weights = build_csr(raw.edges, raw.num_nodes, directed=directed, origin=raw.origin)
    return dict(raw.fields, indptr=indptr, indices=indices, x=x, weights=weights, directed=directed)


def check_width(width: int, origin: str) -> None:
    if width > MAX_FEATURES:
        raise InputError(
            f"{origin}: has {width:,} features a node, and the limit is {MAX_FEATURES:,}; "
            "reduce them first, for example with a truncated SVD"
        )


def _features(raw: RawGraph, name: str, collect: Collect) -> NDArray[Any]:
    dtype = dtype_named(name)
    given = np.empty((raw.num_nodes, 0), np.float32) if raw.features is None else raw.features
    whole = given if isinstance(given, np.ndarray) else None
    chunks = iter(given) if whole is None else (whole[rows] for rows in row_slices(whole))
    first = next(chunks, np.empty((0, 0), np.float32))
    check_width(first.shape[1], raw.origin)
    checked = _checked_rows(chain([first], chunks), raw, name)
    if (
        collect is in_memory
        and whole is not None
        and whole.dtype == dtype == np.float32
        and whole.flags.carray
    ):
        for _ in checked:  # already as we would hold it, so check it and share it
            pass
        shared = whole.view()
        shared.flags.writeable = False
        return shared
    return collect(checked, (raw.num_nodes, first.shape[1]), dtype)


def row_slices(array: Any) -> Iterator[slice]:
    """Chunks of the rows of a matrix, sized for their float32 form."""
    return memory.row_chunks(array.shape[0], 4 * array.shape[1])


def _checked_rows(chunks: Iterable[NDArray[Any]], raw: RawGraph, name: str) -> Iterator[NDArray[Any]]:
    done = 0
    with progress.bar("Reading features", raw.num_nodes) as advance:
        for chunk in chunks:
            if done + len(chunk) <= raw.num_nodes:
                yield narrow(chunk, name, raw.origin, done)
            done += len(chunk)
            advance(len(chunk))
    if done != raw.num_nodes:
        raise InputError(
            f"{raw.origin}: has {done:,} rows of features for {raw.num_nodes:,} nodes; give one row a node"
        )
