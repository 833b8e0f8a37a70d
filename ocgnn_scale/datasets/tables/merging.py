"""A store's records and a further export's, as one. docs/time.md says what counts as a repeat."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import sides
from ocgnn_scale.datasets.tables.identity import SIDES
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.selection import Selection
from ocgnn_scale.datasets.tables.spans import span_of, with_span
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.invariants import check_counts
from ocgnn_scale.graph.records import Records, Rows, cells_of, joined

Hashes = NDArray[np.uint64]

_OVERLAP = 10  # different rows; fewer may be payments that were really made twice
_LATER = " with later exports"
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Appended:
    """What an export added to a store."""

    edges: int = 0
    repeats: int = 0
    """Rows of edges that the store had already."""
    nodes: int = 0
    node_rows: int = 0
    """Rows of the tables of nodes that are new or changed."""
    notes: list[str] = field(default_factory=list)


def merged(stored: Records, new: Records, added: Appended) -> Records:
    """`stored` with further parts, of what is new. Its own parts stay first, and as they are."""
    ids, places = dict(stored.ids), {}
    for name, own in new.all_ids.items():
        places[name], fresh = _numbered(stored.ids.get(name, ()), own)
        ids[name] = (*ids.get(name, ()), *[fresh] * bool(len(fresh)))
        added.nodes += len(fresh)

    edges = dict(stored.edges)
    for relation, rows in new.edges.items():
        if relation not in edges:
            added.notes.append(f"The relation {relation} is new to the store.")
        held = edges.get(relation, replace(rows, parts=()))
        part = _aligned(rows, held, source=places[relation[0]], target=places[relation[2]])
        is_new = ~_repeats(held, part, added.notes)
        added.repeats += len(part) - len(part := part.filter(is_new))
        part = _with_row_numbers(part, held, stored)
        added.edges += len(part)
        edges[relation] = _extended(held, with_span(held, part))
    check_counts(len(ids), len(edges), "the store")

    nodes, (start, end) = dict(stored.nodes), _period(stored, edges)
    for name, rows in new.nodes.items():
        if not (held := nodes.setdefault(name, replace(rows, parts=()))).parts and rows.parts:
            held = replace(rows, parts=())
        if rows.parts:
            part = _changed(held, _aligned(rows, held, node=places[name]), start, end, not added.edges)
            added.node_rows += len(part)
            nodes[name] = _extended(held, part)
    found = replace(stored, ids=ids, nodes=nodes, edges=edges, notes=())  # those were on the first export
    _refuse_meeting_sides(found, new)
    return found


def _extended(held: Rows, part: pa.RecordBatch) -> Rows:
    origin = held.origin.removesuffix(_LATER) + _LATER * bool(held.parts)
    return replace(held, origin=origin, parts=(*held.parts, part)) if len(part) else held


def _numbered(stored: tuple[pa.Array, ...], own: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """The place of each of an export's ids, and those of them that are new, which come last."""
    places, count = np.full(len(own), -1, np.int32), sum(map(len, stored))
    matches = pc.index_in(pa.chunked_array(stored, own.type), value_set=own)  # only `own` is hashed
    places[matches.drop_null().to_numpy()] = np.flatnonzero(matches.is_valid().to_numpy())
    fresh = np.flatnonzero(places < 0)
    places[fresh] = count + np.arange(len(fresh))
    return places, own.take(fresh)


def _with_row_numbers(part: pa.RecordBatch, held: Rows, stored: Records) -> pa.RecordBatch:
    """The new rows follow the stored ones. Relations that were split from one table share their numbers."""
    first = max(map(_next_row, stored.edges.values())) if stored.roles else _next_row(held)
    if "row" not in part.schema.names:
        return part if first == len(held) else _with(part, row=first + np.arange(len(part)))
    numbers = part["row"].to_numpy()
    return _with(part, row=first + (numbers if stored.roles else numbers.argsort().argsort()))


def _next_row(rows: Rows) -> int:
    is_numbered = rows.parts and "row" in rows.parts[-1].schema.names
    return int(pc.max(rows.parts[-1]["row"]).as_py() + 1) if is_numbered else len(rows)


def _with(part: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(part.schema.names, part.columns, strict=True)) | columns)


def _aligned(rows: Rows, held: Rows, **places: NDArray[np.int32]) -> pa.RecordBatch:
    """The export's one part, with the store's node numbers and only the columns that the store keeps."""
    [part] = rows.parts
    part = _with(part, **{name: place[part[name].to_numpy()] for name, place in places.items()})
    kept = {key(name): name for name in (held.parts[0] if held.parts else part).schema.names}
    names = {
        name: kept.get(key(name)) if name.startswith(cells_of("")) else name for name in part.schema.names
    }
    return pa.record_batch({known: part[name] for name, known in names.items() if known})


def _repeats(held: Rows, part: pa.RecordBatch, notes: list[str]) -> NDArray[np.bool_]:
    """Which rows of an export the store has already. Only stored rows of the same moments are read."""
    times = _times(held, part)
    moments = np.unique(times)
    near = [one for whole in held.parts if len(one := _at_moments(held, whole, moments))]
    if not near:
        return np.zeros(len(part), bool)
    table = joined(near)
    held_times = np.concatenate([_times(held, one) for one in near])
    names = [name for name in part.schema.names if name != "row" and name in table.column_names]
    has_ids = "id" in names and not part["id"].null_count
    compared = ["id", *SIDES, *[cells_of(held.time or "")] * bool(held.time)] if has_ids else names
    own, theirs = _hashes(joined([part]), compared), _hashes(table, compared)
    is_repeat = _is_among(own, theirs)
    if has_ids:
        same = _is_among(_hashes(joined([part]), names), _hashes(table, names))
        if differ := np.count_nonzero(is_repeat & ~same):
            notes.append(
                f"{held.origin}: {differ:,} stored row(s) came again with other values, which are not used"
            )
        return is_repeat
    if is_repeat.all():
        return is_repeat

    # An export that overlaps the store repeats every stored row of the moments that they share.
    is_shared = is_repeat & ~np.isin(times, held_times[~_is_among(theirs, own)]) & (times > -np.inf)
    is_shared &= len(np.unique(own[is_shared])) >= _OVERLAP
    is_old: NDArray[np.bool_] = is_shared | (is_repeat & (times == -np.inf))
    if kept := np.count_nonzero(is_repeat & ~is_old):
        notes.append(
            f"{held.origin}: {kept:,} new row(s) equal stored ones, and are taken for real repeats; "
            "a column of ids would settle that"
        )
    return is_old


def _times(rows: Rows, part: pa.RecordBatch) -> NDArray[np.float64]:
    """With -inf for none."""
    if rows.time is None:
        return np.full(len(part), -np.inf)
    times = part[cells_of(rows.time)].to_numpy()
    return np.where(np.isnan(times), -np.inf, times) if np.isnan(times.sum()) else np.asarray(times)


def _at_moments(rows: Rows, part: pa.RecordBatch, moments: NDArray[np.float64]) -> pa.RecordBatch:
    lowest, highest, _ = span_of(rows, part)
    within = moments[(moments >= lowest) & (moments <= highest)]
    if not len(within):
        return part.slice(0, 0)
    times = _times(rows, part)
    near = np.flatnonzero((times >= within[0]) & (times <= within[-1]))
    return part.take(near[np.isin(times[near], within)])


def _hashes(table: pa.Table, names: list[str]) -> Hashes:
    """64 bits for each row. They may be compared within one process only."""
    found = np.zeros(len(table), np.uint64)
    for name in names:
        found ^= np.concatenate([np.empty(0, np.uint64), *map(_bits, table[name].chunks)])
        found *= _MULTIPLIER
        found ^= found >> np.uint64(29)
    return found


def _bits(cells: pa.Array) -> Hashes:
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    if pa.types.is_dictionary(cells.type) and len(cells.dictionary) < len(cells):
        codes = np.append(_bits(cells.dictionary), np.uint64(0))
        bits: Hashes = codes[cells.indices.fill_null(len(cells.dictionary)).to_numpy()]
        return bits
    return np.array([0 if text is None else hash(text) for text in cells.to_pylist()], np.int64).view(
        np.uint64
    )


def _is_among(own: Hashes, theirs: Hashes) -> NDArray[np.bool_]:
    """Of five equal rows that the others have three times, the first three."""
    order, theirs = own.argsort(kind="stable"), np.sort(theirs)
    rising, found = own[order], np.empty(len(own), bool)
    copies = theirs.searchsorted(rising, "right") - theirs.searchsorted(rising)
    found[order] = np.arange(len(own)) - rising.searchsorted(rising) < copies
    return found


def _period(stored: Records, edges: dict[Any, Rows]) -> tuple[float, float]:
    """The first and the last moment that the export adds after the store's end. Late rows do not count."""
    ends = [span_of(rows, part).end for rows in stored.edges.values() for part in rows.parts]
    before, later = max(ends, default=-np.inf), [np.empty(0)]
    for relation, rows in edges.items():
        held = len(stored.edges[relation].parts) if relation in stored.edges else 0
        for part in rows.parts[held:]:
            times = _times(rows, part)
            later.append(times[(times > before) & (times <= span_of(rows, part).end)])
    found = np.concatenate(later)
    return (found.min(), found.max()) if len(found) else (before, before)


def _changed(held: Rows, part: pa.RecordBatch, start: float, end: float, is_old: bool) -> pa.RecordBatch:
    """The rows of nodes that say something new, each with the time since which it holds.

    A node's first row holds from the export's `start` unless it has a date, and a change from its `end`.
    In an export that `is_old`, as it has no new edges, an earlier state of a node is not new either.
    """
    nodes, since = part["node"].to_numpy(), part["since"].to_numpy()
    since, is_new = np.where(since == -np.inf, start, since), np.ones(len(part), bool)
    if held.parts:
        same = tuple(one.filter(pc.is_in(one["node"], value_set=part["node"])) for one in held.parts)
        table = (
            joined(same) if is_old else Selection.of_nodes(replace(held, parts=same), nodes.max() + 1).table
        )
        names = [name for name in part.schema.names if name != "since" and name in table.column_names]
        if "label" in names or "label" not in part.schema.names:
            is_new = ~np.isin(_hashes(joined([part]), names), _hashes(table, names))
        since = np.where(np.isin(nodes, table["node"].to_numpy()), np.maximum(since, end), since)
    return _with(part, since=since).filter(is_new)


def _refuse_meeting_sides(records: Records, new: Records) -> None:
    """Users and items that shared no number so far were stored under their bare ids."""
    for name, rows in records.nodes.items():
        if rows.layout["roles"].get("sides") != sides.IF_THEY_MEET:
            continue
        [edges], ids = records.edges.values(), records.all_ids[name]
        is_end = np.zeros((2, len(ids)), bool)
        for part in edges.parts:
            is_end[0, part["source"].to_numpy()] = is_end[1, part["target"].to_numpy()] = True
        both = pc.any(pc.utf8_is_decimal(ids.filter(is_end.all(0)))).as_py()
        if both or new.nodes[name].layout["roles"].get("sides") == sides.SEPARATE:
            raise InputError(
                "a source and a target now share a number, and the store did not keep the two sides apart; "
                "prepare it again from all exports, with --bipartite or --no-bipartite"
            )
