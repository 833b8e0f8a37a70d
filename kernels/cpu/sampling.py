"""The random kernels: neighbour sampling and dropout."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import Array, Rows, array, empty
from ocgnn_scale.kernels.cpu.compilation import compiled_leaf, inline
from ocgnn_scale.kernels.cpu.intrinsics import (
    peek,
    prefetch,
)
from ocgnn_scale.kernels.cpu.masks import draw, drop_row, node_state
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for
from ocgnn_scale.kernels.neighbors import Neighbors

_CHUNK = 64  # nodes whose reads are all requested before the first is used


def sample_neighbors(
    graph: Neighbors, nodes: Tensor, fanout: int, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    rows, size = Rows.of(graph), nodes.shape[0]
    count, table = np.empty(size, np.int32), np.empty(size * fanout, rows.indices.dtype)
    weight = np.empty(0 if graph.weight is None else size * fanout, np.float32)
    threads = threads_for(size * fanout * 32)
    _sample(rows, nodes.numpy(), fanout, int(key), stream, new_counter(), count, table, weight, threads)
    return (
        torch.from_numpy(count),
        torch.from_numpy(table),
        None if graph.weight is None else torch.from_numpy(weight),
    )


def dropout(x: Tensor, nodes: Tensor, rate: float, key: Tensor, stream: int) -> Tensor:
    out = empty(*x.shape)
    _drop(array(x), nodes.numpy(), rate, int(key), stream, new_counter(), out, threads_for(out.size * 4))
    return torch.from_numpy(out)


@compiled_leaf
def _sample(
    rows: Rows,
    nodes: Array,
    fanout: int,
    key: int,
    stream: int,
    counter: Array,
    count: Array,
    table: Array,
    weight: Array,
    threads: int,
) -> None:
    """Three passes over a chunk of nodes, each prefetching what the next one reads."""
    if fork(threads) < 0:
        return
    low = claim(counter) * _CHUNK
    while low < len(nodes):
        high = min(low + _CHUNK, len(nodes))
        for i in range(low, high):
            prefetch(rows.start, nodes[i])
            prefetch(rows.counts, nodes[i])
        for i in range(low, high):
            node = nodes[i]
            start, degree = (rows.start[node], rows.counts[node]) if node >= 0 else (0, 0)
            count[i] = min(degree, fanout)
            if degree > fanout:
                choose(node_state(key, stream, node), degree, fanout, table, i * fanout, rows.indices, start)
            else:
                prefetch(rows.indices, start)
                prefetch(rows.indices, start + degree - 1)
                for j in range(fanout):
                    table[np.uint64(i * fanout + j)] = j
        for i in range(low, high):
            taken, first = count[i], i * fanout
            start = rows.start[nodes[i]] if taken else 0
            for j in range(fanout if len(weight) else 0):
                place = start + peek(table, first + j)
                weight[np.uint64(first + j)] = peek(rows.weight, place) if j < taken else 0
            for j in range(fanout if taken else 0):  # past the row's end it reads the first entry again
                neighbor = peek(rows.indices, start + peek(table, first + j) * (j < taken))
                table[np.uint64(first + j)] = neighbor if j < taken else -1
            for j in range(0 if taken else fanout):
                table[np.uint64(first + j)] = -1
        low = claim(counter) * _CHUNK


@inline
def choose(
    state: int, degree: int, fanout: int, table: Array, first: int, indices: Array, start: int
) -> None:
    """Floyd: draw from 0..top, and take top itself if that one is taken.

    `seen` has a bit for the picks modulo 64. It settles short rows, and spares most searches in long ones.
    """
    seen = 0
    for j in range(fanout):
        top = degree - fanout + j
        pick = (draw(state, j) * (top + 1)) >> 32
        taken = seen >> (pick & 63) & 1
        if taken & (degree > 64):
            taken = 0
            for earlier in range(first, first + j):
                taken |= peek(table, earlier) == pick
        pick += taken * (top - pick)
        seen |= 1 << (pick & 63)
        table[np.uint64(first + j)] = pick
        prefetch(indices, start + pick)


@compiled_leaf
def _drop(
    x: Array, nodes: Array, rate: float, key: int, stream: int, counter: Array, out: Array, threads: int
) -> None:
    if fork(threads) < 0:
        return
    low = claim(counter) * _CHUNK
    while low < len(x):
        for i in range(low, min(low + _CHUNK, len(x))):
            drop_row(x, out, i * x.shape[1], x.shape[1], rate, key, stream, nodes, i)
        low = claim(counter) * _CHUNK
