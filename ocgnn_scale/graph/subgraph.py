"""Parts of a graph, as graphs. Nodes keep their order, so rows stay sorted."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.nodes import locate
from ocgnn_scale.graph.rows import entries, row_sums
from ocgnn_scale.system import memory


def neighborhood(graph: Graph, nodes: Any, hops: int) -> tuple[Graph, NDArray[np.int64], NDArray[np.int64]]:
    """The ball of radius `hops` around the positions `nodes`.

    Rows of nodes nearer than `hops` are whole and rows on the rim are empty, while `degrees` and `strengths`
    stay those of `graph`. So a model of `hops` layers gives the full graph's outputs at `nodes`.
    Nothing outside the ball is read, except to count a directed graph's outgoing edges.
    Returns the ball, the positions of `nodes` in it, and the position in `graph` of each of its nodes.
    """
    nodes = locate(nodes, graph.num_nodes, None)
    if not len(nodes):
        raise InputError("no nodes were given; name at least one")
    reached = np.zeros(graph.num_nodes, bool)  # pages that are never touched cost nothing
    reached[nodes] = True
    inner, ball = np.empty(0, np.int64), np.flatnonzero(reached)
    for _ in range(hops):
        for _, _, at in entries(graph.indptr, np.setdiff1d(ball, inner, assume_unique=True)):
            reached[graph.indices[at]] = True
        inner, ball = ball, np.flatnonzero(reached)

    lengths = graph.indptr[ball + 1] - graph.indptr[ball]
    degrees = lengths.astype(np.int32) if graph.full_degrees is None else graph.full_degrees[ball]
    if graph.weights is None:
        strengths = None
    elif graph.full_strengths is None:
        strengths = row_sums(graph.indptr, graph.weights, ball)
    else:
        strengths = graph.full_strengths[ball]
    outgoing = graph.outgoing[ball] if graph.directed else None
    part = _restricted(graph, ball, inner)
    part = replace(part, full_degrees=degrees, full_strengths=strengths, full_outgoing=outgoing)
    return part, ball.searchsorted(nodes), ball


def induced(graph: Graph, keep_mask: NDArray[np.bool_]) -> Graph:
    """The nodes of the mask and the edges among them. Degrees count only those edges."""
    kept = np.unique(locate(keep_mask, graph.num_nodes, None))
    if not len(kept):
        raise InputError("the mask keeps no node; keep at least one")
    return _restricted(graph, kept, kept)


def _restricted(graph: Graph, kept: NDArray[np.int64], receivers: NDArray[np.int64]) -> Graph:
    """The graph on `kept`, with the edges from `kept` into `receivers`. Both are sorted."""
    place = np.zeros(graph.num_nodes, np.int32)  # the new position plus 1, or 0 for a dropped node
    place[kept] = np.arange(1, len(kept) + 1, dtype=np.int32)
    most = int((graph.indptr[receivers + 1] - graph.indptr[receivers]).sum())
    indptr, indices = memory.allocate(len(kept) + 1, np.int64), memory.allocate(most, np.int32)
    weights = None if graph.weights is None else memory.allocate(most, np.float32)
    done = 0
    for rows, offsets, at in entries(graph.indptr, receivers):
        sources = place[graph.indices[at]]
        stay = np.flatnonzero(sources)
        indptr[place[receivers[rows]]] = np.diff(stay.searchsorted(offsets))
        indices[done : done + len(stay)] = sources[stay] - 1
        if weights is not None and graph.weights is not None:
            weights[done : done + len(stay)] = graph.weights[at[stay]]
        done += len(stay)
    np.cumsum(indptr, out=indptr)
    splits = {name: place[nodes].astype(np.int64) - 1 for name, nodes in graph.splits.items()}
    return replace(
        graph,
        indptr=indptr,
        indices=indices[:done],
        weights=None if weights is None else weights[:done],
        x=_take(graph.x, kept),
        y=None if graph.y is None else _take(graph.y, kept),
        ids=None if graph.ids is None else graph.ids.take(kept),
        splits={name: moved[moved >= 0] for name, moved in splits.items()},
        full_degrees=None,
        full_strengths=None,
        full_outgoing=None,
    )


def _take(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    taken = memory.allocate((len(rows), *array.shape[1:]), array.dtype)
    for chunk in memory.row_chunks(len(rows), array[:1].nbytes):
        taken[chunk] = array[rows[chunk]]
    return taken
