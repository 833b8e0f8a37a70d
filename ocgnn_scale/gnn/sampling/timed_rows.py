"""A relation's rows in order of time, from the times of its edges or of its source nodes."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.gnn.sampling.subgraph import EdgeTable
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.normalization import as_tensor
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.kernels import Neighbors, TimedRows
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import compiled

Array = NDArray[Any]


class TimedRelation(NamedTuple):
    rows: TimedRows
    table: EdgeTable
    totals: Tensor | None  # [entries] float32: the weight of a row up to and with each entry
    has_times: bool  # if not, every entry is before any time

    def strengths(self, nodes: Tensor, eligible: Tensor) -> Tensor:
        """float32: the total weight of the first `eligible` entries in the row of each node."""
        if self.totals is None or not len(self.totals):
            return eligible.float()
        last = self.rows.neighbors.start[nodes] + eligible - 1
        return torch.where(eligible > 0, self.totals[last], 0)

    def to(self, device: torch.device | str) -> "TimedRelation":
        table = EdgeTable._make(None if part is None else part.to(device) for part in self.table)
        totals = None if self.totals is None else self.totals.to(device)
        return TimedRelation(self.rows.to(device), table, totals, self.has_times)


def relations_of(graph: Graph) -> tuple[Relation, ...]:
    """A graph's relations, or the one that a plain graph's edges make."""
    name = graph.node_type
    return graph.relations or (Relation("edges", name, name, graph.indptr, graph.indices, graph.weights),)


def timed_relation(graph: Graph, relation: Relation) -> TimedRelation:
    """An entry's time is that of its edge, or that of its source node, or the later of the two.

    An edge's number is its place among the relation's `Events`, or without those in `relation.indices`.
    """
    events, node_times = _events_of(graph, relation), graph.types[relation.source].node_times
    num_rows = len(relation.indptr) - 1
    if events is None:
        table = _table(None, relation.weights, None)
        indptr, sources, edges = relation.indptr, relation.indices, _numbers(relation.num_edges)
        if node_times is not None:
            distinct, ranks = np.unique(node_times, return_inverse=True)
            by_time = _counting_sort(ranks.astype(np.int32)[sources], len(distinct), edges)[1]
            targets = np.arange(num_rows, dtype=np.int32).repeat(np.diff(indptr))
            edges = _counting_sort(targets[by_time], num_rows, by_time)[1]
            sources = _take(sources, edges)
        times = np.full(len(edges), -np.inf) if node_times is None else _take(node_times, sources)
    else:
        table = _table(events.times, getattr(events, "weights", None), events.row_numbers)
        sources, targets, edges = _directed(graph, relation, events)
        times, order = events.times[edges], _numbers(len(edges))
        if node_times is not None:
            times = np.maximum(times, node_times[sources])
            order = times.argsort(kind="stable").astype(order.dtype)
            targets = targets[order]
        indptr, order = _counting_sort(targets, num_rows, order)
        sources, edges, times = (_take(part, order) for part in (sources, edges, times))

    offsets, own = as_tensor(indptr), torch.arange(num_rows, dtype=torch.int32)
    num_sources = graph.types[relation.source].num_nodes
    neighbors = Neighbors(offsets[:-1], offsets.diff().int(), as_tensor(sources), own, num_sources)
    totals = None if table.weight is None else table.weight.numpy()[edges]
    if totals is not None:
        _accumulate(indptr, totals)
    return TimedRelation(
        TimedRows(neighbors, as_tensor(times), as_tensor(edges)),
        table,
        None if totals is None else as_tensor(totals),
        events is not None or node_times is not None,
    )


def _events_of(graph: Graph, relation: Relation) -> Events | None:
    if not graph.relations:
        return next((one for one in graph.events if one.key[0] == one.key[2] == relation.target), None)
    key = relation.source, relation.name, relation.target
    return next((one for one in graph.events if one.key == (key[::-1] if relation.reverse else key)), None)


def _directed(graph: Graph, relation: Relation, events: Events) -> tuple[Array, Array, Array]:
    """The sources, targets and numbers of the edges as the relation holds them, in order of time.

    As in the graph's own rows, self loops are dropped, and an undirected edge stands at both of its ends.
    """
    sources, targets, edges = events.sources, events.targets, _numbers(len(events))
    if relation.reverse:
        sources, targets = targets, sources
    if relation.source != relation.target:
        return sources, targets, edges
    if not (proper := sources != targets).all():
        sources, targets, edges = sources[proper], targets[proper], edges[proper]
    is_mirrored = graph.opposite(relation) is relation if graph.relations else not graph.directed
    if not is_mirrored:
        return sources, targets, edges
    ends = np.column_stack([sources, targets])
    return ends.ravel(), ends[:, ::-1].ravel(), edges.repeat(2)


def _table(*columns: Array | None) -> EdgeTable:
    return EdgeTable._make(None if column is None else as_tensor(column) for column in columns)


def _numbers(size: int) -> Array:
    return np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)


def _take(values: Array, order: Array) -> Array:
    return values.take(order, out=memory.allocate(len(order), values.dtype), mode="clip")


def _counting_sort(keys: Array, size: int, values: Array) -> tuple[Array, Array]:
    """The offsets of the keys 0..size - 1, and the values in order of their keys. Ties keep their order."""
    if len(keys) and not 0 <= keys.min() <= keys.max() < size:
        raise ValueError(f"the keys must lie in 0..{size - 1}")
    offsets, ordered = np.zeros(size + 2, np.int64), memory.allocate(len(values), values.dtype)
    _distribute(keys, values, offsets, ordered)
    return offsets[:-1], ordered


@compiled
def _distribute(keys: Array, values: Array, offsets: Array, ordered: Array) -> None:
    """`offsets[key + 1]` is where the key's next value goes, and so ends as the next key's start."""
    for key in keys:
        offsets[key + 2] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for i, key in enumerate(keys):
        ordered[offsets[key + 1]] = values[i]
        offsets[key + 1] += 1


@compiled
def _accumulate(indptr: Array, weights: Array) -> None:
    """Replace each weight with its row's running total."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += weights[entry]
            weights[entry] = total
