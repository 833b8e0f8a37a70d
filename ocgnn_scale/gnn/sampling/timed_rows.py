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
from ocgnn_scale.kernels.neighbors import check_range
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import compiled

Array = NDArray[Any]


class TimedRelation(NamedTuple):
    rows: TimedRows
    table: EdgeTable
    totals: Tensor | None  # [entries] float32: the weight of a row up to and with each entry

    def cutoffs(self, times: NDArray[np.float64]) -> Tensor:
        """int64: how many edges are before each time. Where the edges have no times, that is all of them."""
        if self.table.time is None:
            return torch.tensor(len(self.rows.edges)).expand(len(times))
        return torch.from_numpy(self.table.time.numpy().searchsorted(times))

    def strengths(self, nodes: Tensor, eligible: Tensor) -> Tensor:
        """float32: the total weight of the first `eligible` entries in the row of each node."""
        if self.totals is None or not len(self.totals):
            return eligible.float()
        last = self.rows.neighbors.start[nodes] + eligible - 1
        return torch.where(eligible > 0, self.totals[last], 0)

    def to(self, device: torch.device | str) -> "TimedRelation":
        table = EdgeTable._make(None if part is None else part.to(device) for part in self.table)
        totals = None if self.totals is None else self.totals.to(device)
        return TimedRelation(self.rows.to(device), table, totals)


def relations_of(graph: Graph) -> tuple[Relation, ...]:
    """A graph's relations, or the one that a plain graph's edges make."""
    name = graph.node_type
    return graph.relations or (Relation("edges", name, name, graph.indptr, graph.indices, graph.weights),)


def timed_relation(graph: Graph, relation: Relation) -> TimedRelation:
    """An edge's time is its own, or that of its source node, or the later of the two.

    Edges are numbered in order of time, which is the order of `Events` unless their sources have times too.
    Edges with no time at all are numbered as they stand in `relation.indices`.
    """
    events, node_times = _events_of(graph, relation), graph.types[relation.source].node_times
    num_rows, num_sources = len(relation.indptr) - 1, graph.types[relation.source].num_nodes
    indptr, sources, edges = relation.indptr, relation.indices, _numbers(relation.num_edges)
    times, weights, row_numbers = None, relation.weights, None
    if events is not None:
        sources, targets, edges = _directed(graph, relation, events)
        times, row_numbers = events.times, events.row_numbers
        weights = None if events.weights is None else events.weights.astype(np.float32)
    elif node_times is not None:
        targets = np.arange(num_rows, dtype=np.int32).repeat(np.diff(indptr))

    if node_times is not None:
        order, times = _by_time(node_times, sources, None if times is None else times[edges])
        sources, targets, former, edges = sources[order], targets[order], edges[order], _numbers(len(order))
        weights = None if weights is None else weights[former]
        row_numbers = former.astype(np.int64) if row_numbers is None else row_numbers[former]
    if times is not None:
        indptr, (sources, edges) = _counting_sort(targets, num_rows, sources, edges)

    check_range("the nodes of the edges", as_tensor(sources), 0, num_sources)
    offsets, own = as_tensor(indptr), torch.arange(num_rows, dtype=torch.int32)
    neighbors = Neighbors(offsets[:-1], offsets.diff().int(), as_tensor(sources), own, num_sources)
    table = EdgeTable._make(
        None if part is None else as_tensor(part) for part in (times, weights, row_numbers)
    )
    if weights is None:
        return TimedRelation(TimedRows(neighbors, as_tensor(edges)), table, None)
    _accumulate(indptr, totals := weights[edges])
    return TimedRelation(TimedRows(neighbors, as_tensor(edges)), table, as_tensor(totals))


def _by_time(node_times: Array, sources: Array, own_times: Array | None) -> tuple[Array, Array]:
    """The order of the edges by time, where their sources have times, and those times in that order."""
    if own_times is not None:
        times = np.maximum(own_times, node_times[sources])
        order = times.argsort(kind="stable")
        return order, times[order]
    distinct, ranks = np.unique(node_times, return_inverse=True)
    offsets, (order,) = _counting_sort(ranks.astype(np.int32)[sources], len(distinct), _numbers(len(sources)))
    return order, distinct.repeat(np.diff(offsets))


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


def _numbers(size: int) -> Array:
    return np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)


def _counting_sort(keys: Array, size: int, *columns: Array) -> tuple[Array, list[Array]]:
    """The offsets of the keys 0..size - 1, and each column in order of its keys. Ties keep their order."""
    check_range("the nodes of the edges", as_tensor(keys), 0, size)
    offsets, ordered = np.zeros(size + 1, np.int64), []
    _count(keys, offsets)
    for column in columns:
        ordered.append(memory.allocate(len(column), column.dtype))
        _distribute(keys, column, offsets.copy(), ordered[-1])
    return offsets, ordered


@compiled
def _count(keys: Array, offsets: Array) -> None:
    for key in keys:
        offsets[key + 1] += 1
    for key in range(1, len(offsets)):
        offsets[key] += offsets[key - 1]


@compiled
def _distribute(keys: Array, values: Array, next_place: Array, ordered: Array) -> None:
    for i, key in enumerate(keys):
        ordered[next_place[key]] = values[i]
        next_place[key] += 1


@compiled
def _accumulate(indptr: Array, weights: Array) -> None:
    """Replace each weight with its row's running total."""
    for row in range(len(indptr) - 1):
        total = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            total += weights[entry]
            weights[entry] = total
