"""Times in a graph of arrays, such as PyG's `time` and `edge_time` or OGB's years, and cutting by them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.attributes import Encoding, has_attributes, with_edge_attr, without_attributes
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.arrays import as_labels
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.events import EventColumn, Events, LazyEvents, time_order
from ocgnn_scale.graph.graph import build_graph
from ocgnn_scale.graph.nodes import as_ids, as_numpy
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.subgraph import restricted
from ocgnn_scale.graph.times import Duration, format_moment, parse_duration
from ocgnn_scale.system.limits import MAX_EDGE_COLUMNS

NODE_TIMES = ("node_time", "node_year", "time", "year")
TIME_FIELDS = (*NODE_TIMES, "edge_time", "edge_label", "edge_label_index")

Arrays = Mapping[str, Any]


def with_times(raw: RawGraph, nodes: Mapping[str, Arrays], edges: Mapping[RelationKey, Arrays]) -> RawGraph:
    """`raw` with the times among the named arrays of each type and relation. Others are passed over."""
    kinds, makers = set(), []
    for key, arrays in edges.items():
        if "edge_index" in arrays and (count := _edge_count(arrays["edge_index"])):
            is_shared = arrays is nodes.get(key[0]) and count == raw.num_nodes  # `time` is then the nodes'
            found = _times(arrays, ["edge_time", *["time"] * (not is_shared)], count, raw.origin)
            if found and not np.isnan(found[0]).any():
                kinds.add(found[1])
                makers.append(partial(_events, key, arrays, *found))
            elif found:
                raw.fields["notes"] += (f"{raw.origin}: the edges' times are not used, as some are NaN",)
    for part in (raw, *raw.other_types):
        found = _times(nodes.get(part.node_type, {}), NODE_TIMES, part.num_nodes, raw.origin)
        if found and kinds <= {found[1]}:
            kinds.add(found[1])
            part.fields["node_times"] = np.nan_to_num(found[0], nan=-np.inf)
    if len(kinds) != 1:
        return raw
    return replace(raw, fields=raw.fields | {"events": LazyEvents(makers), "in_steps": kinds.pop()})


def _edge_count(edge_index: Any) -> int:
    shape = np.shape(edge_index)
    return int(shape[1] if shape[0] == 2 else shape[0]) if len(shape) == 2 else 0


def _times(arrays: Arrays, names: Any, count: int, origin: str) -> tuple[NDArray[np.float64], bool] | None:
    """The first of `names` that has `count` times, and whether those are steps, as years are."""
    for name in (name for name in names if name in arrays and hasattr(arrays[name], "shape")):
        if tuple(arrays[name].shape) not in [(count,), (count, 1)]:
            continue
        given = as_numpy(arrays[name][:], f"{origin}: the times").reshape(-1)
        if given.dtype.kind == "M":
            return (given - np.datetime64(0, "s")) / np.timedelta64(1, "s"), False
        if given.dtype.kind in "iuf":
            times = given.astype(np.float64)
            low, high = np.fmin.reduce(times), np.fmax.reduce(times)
            unit = next(
                (unit for unit in (1, 1e3, 1e6, 1e9) if 3e8 <= low / unit <= high / unit <= 4e9), None
            )
            return (times, True) if unit is None else (times / unit, False)
    return None


def _events(key: RelationKey, arrays: Arrays, times: NDArray[np.float64], in_steps: bool) -> Events:
    ends = as_numpy(arrays["edge_index"], "the edges").astype(np.int32)
    columns = {}
    if arrays.get("edge_attr") is not None:
        values = as_numpy(arrays["edge_attr"], "the rows of edge_attr")
        if values.ndim and len(values) == len(times) and values[0].size <= MAX_EDGE_COLUMNS - 2:
            columns = {f"edge_attr[{at}]": one for at, one in enumerate(values.reshape(len(times), -1).T)}
    if arrays.get("edge_weight") is not None:
        columns["weight"] = as_numpy(arrays["edge_weight"], "the weights").reshape(-1)
    sources, targets = map(np.ascontiguousarray, ends if len(ends) == 2 else ends.T)
    listed = tuple(EventColumn(name, "number", values.astype(np.float64)) for name, values in columns.items())
    weight_name = "weight" if "weight" in columns else None
    events = Events(key, sources, targets, times, in_steps, listed, weight_name=weight_name)
    if (
        tuple(getattr(arrays.get("edge_label"), "shape", ())) == times.shape
        and "edge_label_index" not in arrays
    ):
        y, class_names = as_labels(arrays["edge_label"], "edge_label")
        events = replace(events, y=y, class_names=class_names)
    return events if (order := time_order(times)) is None else events.at(order)


def cut_arrays(
    graph: Graph, until: float | None, window: Duration | None, encoding: Encoding, same_nodes: bool
) -> Graph:
    """`as_of` for a graph that has no records. A node without a time of its own always exists."""
    dated = {name: part.node_times for name, part in graph.types.items() if part.node_times is not None}
    if window is not None and not graph.events:
        raise InputError(
            "the graph's nodes have times, but --window needs those of its edges; give edge_time"
        )
    attributed, length = has_attributes(graph.encoding), parse_duration(window or 1, graph.in_steps)
    if attributed and not graph.events:
        raise InputError(
            "the graph's features come from all its edges, whatever their time; give edge_time too"
        )
    end = np.inf if until is None else until
    found = without_attributes(graph)
    if graph.events:
        found = _with_events(found, [one.between(-np.inf, end) for one in graph.all_events or graph.events])

    kept = {name: np.arange(part.num_nodes) for name, part in graph.types.items()}
    kept |= {name: np.flatnonzero(times < end) for name, times in dated.items()}
    for name in (name for name, nodes in kept.items() if not len(nodes)):
        raise InputError(
            f"no {name} exists before {format_moment(end, graph.in_steps)}, as the first is of "
            f"{format_moment(dated[name].min(), graph.in_steps)}; correct --until"
        )
    if any(len(kept[name]) < len(times) for name, times in dated.items()) and not same_nodes:
        found = _with_former_positions(restricted(found, kept), kept)
    if window is not None:
        last = max((one.times[-1] for one in found.events if len(one)), default=0.0)
        start = np.nextafter(last - length, end) if until is None else until - length
        cut = _with_events(found, [one.between(start, end) for one in found.events])
        found = replace(cut, all_events=found.events)
    if attributed:
        found = _with_attributes(found, encoding)
    return replace(found, until=until, window=None if window is None else length)


def _with_events(graph: Graph, timed: list[Events]) -> Graph:
    """The graph whose timed relations have only these edges."""
    relations = {
        events.key: RawRelation(events.key, [(events.sources, events.targets, events.weights)], "the graph")
        for events in timed
    }
    for one in (one for one in graph.relations if not one.reverse):
        relations.setdefault(one.key, RawRelation(one.key, one.edges(), "the graph"))
    entity, *others = (
        RawGraph("", part.num_nodes, None, node_type=name) for name, part in graph.types.items()
    )
    bare = build_graph(
        replace(entity, other_types=others, relations=[*relations.values()]), directed=graph.directed
    )

    def linked(part: Graph) -> Graph:
        own = bare.types[part.node_type]
        return replace(part, indptr=own.indptr, indices=own.indices, weights=own.weights)

    parts = {name: linked(part) for name, part in graph.other_types.items()}
    return replace(
        linked(graph.entity_alone()),
        other_types=parts,
        relations=bare.relations,
        events=tuple(timed),
        all_events=(),
    )


def _with_former_positions(graph: Graph, kept: Mapping[str, NDArray[np.int64]]) -> Graph:
    """Nodes that had no ids keep their numbers as ids."""

    def named(part: Graph) -> Graph:
        return replace(part, ids=as_ids(kept[part.node_type], "")) if part.ids is None else part

    return replace(named(graph), other_types={name: named(part) for name, part in graph.other_types.items()})


def _with_attributes(graph: Graph, encoding: Encoding) -> Graph:
    [events] = graph.events
    arrays = {
        "edge_index": np.stack([events.sources, events.targets]),
        "edge_attr": np.column_stack(
            [one.values for one in events.columns if one.name != events.weight_name]
        ),
    }
    raw = RawGraph("the graph", graph.num_nodes, None, graph.rows(slice(None)), {"notes": ()})
    raw = with_edge_attr(raw, arrays, encoding)
    fields: dict[str, Any] = raw.fields | {"x": raw.features, "notes": graph.notes}
    return replace(graph, **fields)
