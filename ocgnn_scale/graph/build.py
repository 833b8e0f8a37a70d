"""From what a reader found to a checked graph. Every format comes through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.csr import Csr, EdgeChunk, build_csr
from ocgnn_scale.graph.invariants import check_counts
from ocgnn_scale.graph.precision import dtype_named, narrow
from ocgnn_scale.graph.relation import Relation, RelationKey
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_FEATURES, MAX_NODES

Collect = Callable[[Iterable[NDArray[Any]], tuple[int, int], np.dtype[Any]], NDArray[Any]]
"""Puts chunks of rows into one array of the given shape and type."""


@dataclass
class RawRelation:
    """One kind of edge as a reader finds it. Each end is numbered within its own type."""

    key: RelationKey
    edges: Iterable[EdgeChunk]
    origin: str


@dataclass
class RawGraph:
    """A graph as a reader finds it: unchecked, and with its large parts still to be streamed, once."""

    origin: str
    """The file or argument that errors name."""
    num_nodes: int
    edges: Iterable[EdgeChunk] | None
    """Among these nodes. None stands for all the `relations` among them, merged."""
    features: Iterable[NDArray[Any]] | NDArray[Any] | None = None
    """[N, F] real numbers, as one array or as consecutive chunks of rows."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The other fields of the `Graph`, such as `y` and `splits`."""
    undirected: bool = False
    """The source lists each pair once, in no particular direction, so edges are mirrored in any case."""
    node_type: str = "node"
    other_types: list["RawGraph"] = field(default_factory=list)
    relations: list[RawRelation] = field(default_factory=list)
    """Among all types, each in the one direction in which it is given."""
    split: Callable[["RawGraph"], "RawGraph"] | None = None
    """Gives the typed graph, where a reader found a plain one with arrays that tell its types apart."""

    def with_types(self, typed: bool = True) -> "RawGraph":
        return self.split(replace(self, split=None)) if typed and self.split else self

    @staticmethod
    def typed(origin: str, types: list["RawGraph"], relations: list[RawRelation]) -> "RawGraph":
        """The graph whose entity is the first of `types` that has labels, else the first."""
        if not types:
            raise InputError(f"{origin}: has no nodes")
        check_counts(len(types), len(relations), origin)
        labelled = (part for part in types if (part.fields.get("y", np.empty(0)) >= 0).any())
        entity = next(labelled, types[0])
        return replace(
            entity, other_types=[part for part in types if part is not entity], relations=relations
        )


def in_memory(chunks: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The `Collect` for a graph that has no store."""
    x, done = memory.allocate(shape, dtype), 0
    for chunk in chunks:
        x[done : done + len(chunk)] = chunk
        done += len(chunk)
    return x


def build_fields(
    raw: RawGraph, directed: bool, dtype: str | None, collect: Collect
) -> tuple[list[dict[str, Any]], tuple[Relation, ...]]:
    """Check `raw`, and build in bounded memory the fields of each type's `Graph`, and the relations."""
    types = [raw, *sorted(raw.other_types, key=lambda part: part.node_type)]
    for part in types:
        if not 0 < part.num_nodes <= MAX_NODES:
            raise InputError(f"{part.origin}: has {part.num_nodes:,} nodes; a graph needs 1 to {MAX_NODES:,}")
    directed = directed and not raw.undirected
    features = [_features(part, dtype or "fp32", collect if part is raw else in_memory) for part in types]
    sizes = {part.node_type: part.num_nodes for part in types}
    is_plain = len(types) == 1 and len(raw.relations) <= 1
    if is_plain and raw.relations and raw.edges is None:
        types = [replace(raw, edges=raw.relations[0].edges)]
    built = (one for given in raw.relations if not is_plain for one in _directions(given, sizes, directed))
    relations = tuple(sorted(built, key=lambda relation: relation.key))
    fields = [
        part.fields
        | _own_edges(part, relations, directed)._asdict()
        | {"x": x, "directed": directed, "node_type": part.node_type}
        for part, x in zip(types, features, strict=True)
    ]
    return fields, relations


def _directions(raw: RawRelation, sizes: dict[str, int], directed: bool) -> Iterator[Relation]:
    """Within one type, an undirected relation is mirrored. Any other is held once in each direction."""
    source, name, target = raw.key
    if unknown := {source, target} - sizes.keys():
        raise InputError(f"{raw.origin}: there is no node type {min(unknown)!r}, only {', '.join(sizes)}")
    apart = directed or source != target

    def rows(edges: Iterable[EdgeChunk], senders: str, receivers: str) -> Csr:
        num_sources = None if senders == receivers else sizes[senders]
        return build_csr(edges, sizes[receivers], directed=apart, origin=raw.origin, num_sources=num_sources)

    yield (forward := Relation(name, source, target, *rows(raw.edges, source, target)))
    if apart:
        turned = ((targets, sources, weights) for sources, targets, weights in forward.edges())
        yield Relation(name, target, source, *rows(turned, target, source), reverse=True)


def _own_edges(raw: RawGraph, relations: tuple[Relation, ...], directed: bool) -> Csr:
    if raw.edges is not None:
        return build_csr(raw.edges, raw.num_nodes, directed=directed, origin=raw.origin)
    own = [one for one in relations if one.source == one.target == raw.node_type and not one.reverse]
    own = [one for one in own if one.num_edges]
    if len(own) == 1:
        return Csr(own[0].indptr, own[0].indices, own[0].weights)
    weighted = all(one.weights is not None for one in own)
    edges = ((u, v, weights if weighted else None) for one in own for u, v, weights in one.edges())
    return build_csr(edges, raw.num_nodes, directed=True, origin=raw.origin)  # they are mirrored already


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
