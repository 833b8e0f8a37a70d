"""`edge_type` and `node_type`: relations and types in a graph whose nodes share one numbering."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.arrays import EdgeArrays
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.csr import EdgeChunk, checked_nodes
from ocgnn_scale.graph.nodes import as_ids, as_numpy
from ocgnn_scale.graph.relation import RelationKey, without_reversed_copies
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_RELATIONS, MAX_TYPES

FIELDS = ("node_type", "edge_type", "node_type_names", "edge_type_names")


class _Kinds(NamedTuple):
    names: list[str]
    codes: NDArray[np.uint8]
    """For each node or edge, its position among the names."""


def with_types(raw: RawGraph, arrays: Mapping[str, Any]) -> RawGraph:
    """The plain graph `raw`, split by those of the `FIELDS` that `arrays` has."""
    edges, notes = raw.edges, list(raw.fields["notes"])
    assert isinstance(edges, EdgeArrays)
    types = _kinds(arrays, "node", raw.num_nodes, MAX_TYPES, raw.origin, notes)
    kinds = _kinds(arrays, "edge", edges.count, MAX_RELATIONS, raw.origin, notes)
    raw = replace(raw, fields=raw.fields | {"notes": tuple(notes)})
    if len(types.names) <= 1 and len(kinds.names) <= 1:
        return raw
    if raw.fields.pop("events", ()):  # the nodes' times alone would let later edges through
        raw.fields.pop("node_times", None)
        raw.fields["notes"] += (f"{raw.origin}: its times are not used beside types; give a HeteroData",)
    parts = [replace(raw, node_type=types.names[0])] if len(types.names) == 1 else _split_nodes(raw, types)
    typed = RawGraph.typed(raw.origin, parts, _split_edges(edges, kinds, types))
    return replace(
        typed,
        fields=typed.fields
        | {name: raw.fields[name] for name in ("notes", "encoding", "in_steps") if name in raw.fields},
    )


def _kinds(
    arrays: Mapping[str, Any], thing: str, count: int, limit: int, origin: str, notes: list[str]
) -> _Kinds:
    """An array that cannot stand for types is left out with a note: the graph is of use without it."""
    field, one_kind = f"{thing}_type", _Kinds([thing], np.broadcast_to(np.uint8(0), count))
    if arrays.get(field) is None or not count:
        return one_kind
    values = as_numpy(arrays[field], f"{origin}: the values of {field}").reshape(-1)
    values = values.astype(str) if values.dtype.kind in "OS" else values
    if len(values) != count or (values.dtype.kind == "f" and (values != np.floor(values)).any()):
        notes.append(f"{origin}: {field} is not used; it needs a whole number or a name for each {thing}")
        return one_kind
    chunks = list(memory.row_chunks(count, 16))
    distinct = np.unique(np.concatenate([np.unique(values[rows])[: limit + 1] for rows in chunks]))
    if len(distinct) > limit:
        notes.append(
            f"{origin}: {field} is not used, as it has more than {limit} values; merge the rare ones"
        )
        return one_kind
    codes = memory.allocate(count, np.uint8)
    for rows in chunks:
        codes[rows] = distinct.searchsorted(values[rows])
    names = [str(value).removesuffix(".0") for value in distinct.tolist()]
    if (given := arrays.get(f"{field}_names")) is not None:
        named = {str(number): str(name) for number, name in enumerate(np.asarray(given).reshape(-1))}
        names = [named.get(name, name) for name in names]
    return _Kinds(names, codes)


def _split_nodes(raw: RawGraph, types: _Kinds) -> list[RawGraph]:
    """Each node keeps its id, which is its position in the whole graph where there are no others."""
    x, fields, parts = _whole(raw.features, raw.num_nodes), raw.fields, []
    for number, name in enumerate(types.names):
        rows = np.flatnonzero(types.codes == number)
        own = {
            "ids": fields["ids"].take(rows) if "ids" in fields else as_ids(rows, raw.origin),
            "class_names": fields.get("class_names"),
            "splits": {
                split: rows.searchsorted(nodes[types.codes[nodes] == number])
                for split, nodes in fields["splits"].items()
            },
        }
        if "node_times" in fields:
            own["node_times"] = fields["node_times"][rows]
        if "y" in fields and (fields["y"][rows] >= 0).any():
            own["y"] = fields["y"][rows]
        lacking = np.ones(x.shape[1], bool)  # PyG fills the columns that a type lacks with NaN
        for chunk in _take(x, rows, slice(None)):
            lacking &= np.isnan(chunk).all(axis=0)
        if fields.get("feature_names"):
            own["feature_names"] = tuple(np.array(fields["feature_names"])[~lacking].tolist())
        origin = f"{raw.origin}, type {name!r}"
        parts.append(RawGraph(origin, len(rows), None, _take(x, rows, ~lacking), own, node_type=name))
    return parts


def _whole(features: Iterable[NDArray[Any]] | NDArray[Any] | None, count: int) -> NDArray[Any]:
    if features is None or isinstance(features, np.ndarray):
        return np.empty((count, 0), np.float32) if features is None else features
    x, done = None, 0
    for chunk in features:
        x = memory.allocate((count, chunk.shape[1]), chunk.dtype) if x is None else x
        x[done : (done := done + len(chunk))] = chunk
    assert x is not None
    return x


def _take(x: NDArray[Any], rows: NDArray[np.int64], columns: Any) -> Iterator[NDArray[Any]]:
    return (x[rows[chunk]][:, columns] for chunk in memory.row_chunks(len(rows), x[:1].nbytes))


def _split_edges(edges: EdgeArrays, kinds: _Kinds, types: _Kinds) -> list[RawRelation]:
    """A relation for each kind of edge and pair of types that occurs, from one pass over the edges."""
    shape, origin = (len(types.names), len(kinds.names), len(types.names)), edges.origin
    within_type = np.empty(len(types.codes), np.int32)
    for number in range(len(types.names)):
        members = types.codes == number
        within_type[members] = np.arange(members.sum())

    ends = memory.allocate((2, edges.count), np.int32)  # each chunk of it is sorted by relation
    sorted_weights = memory.allocate(edges.count if edges.is_weighted else 0, np.float64)
    pieces: dict[RelationKey, list[EdgeChunk]] = {}
    done = 0
    for *pair, weights in edges:
        source, target = (checked_nodes(np.asarray(end), len(within_type), origin, done) for end in pair)
        span = slice(done, done + len(source))
        codes = np.ravel_multi_index((types.codes[source], kinds.codes[span], types.codes[target]), shape)
        order = codes.astype(np.uint16).argsort(kind="stable")
        ends[:, span] = within_type[source[order]], within_type[target[order]]
        if weights is not None:
            sorted_weights[span] = weights[order]
        counts = np.bincount(codes)
        for code in np.flatnonzero(counts):
            first, kind, last = map(int, np.unravel_index(code, shape))
            at = slice(done, done := done + int(counts[code]))
            piece = (ends[0, at], ends[1, at], None if weights is None else sorted_weights[at])
            pieces.setdefault((types.names[first], kinds.names[kind], types.names[last]), []).append(piece)
    sizes = {key: sum(len(chunk[0]) for chunk in chunks) for key, chunks in pieces.items()}
    return [
        RawRelation(key, pieces[key], f"{origin}, relation {key}")
        for key in without_reversed_copies(sizes, origin)
    ]
