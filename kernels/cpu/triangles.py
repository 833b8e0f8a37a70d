"""`shared_neighbors`: mark a node's neighbours in a bitmap, then look up the rows of its partners in it."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import Array, Rows
from ocgnn_scale.kernels.cpu.compilation import compiled, leaf
from ocgnn_scale.kernels.cpu.intrinsics import (
    peek,
    per_line,
    prefetch,
)
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for
from ocgnn_scale.kernels.neighbors import Neighbors

_CHUNK = 64  # rows whose partners are listed together, so that prefetching runs across the ends of rows
_AHEAD = 6  # partners between the prefetch of a row and its use


def shared_neighbors(graph: Neighbors, rows: Neighbors, eligible: Tensor, limit: int) -> Tensor:
    out = np.empty(rows.num_rows, np.float32)
    threads = threads_for(len(out) * 512)
    marks = np.zeros((threads, graph.num_sources // 64 + 8), np.uint64)
    _run(Rows.of(graph), Rows.of(rows), eligible.numpy(), limit, marks, new_counter(), out, threads)
    return torch.from_numpy(out)


@compiled
def _run(
    graph: Rows,
    rows: Rows,
    eligible: Array,
    limit: int,
    marks: Array,
    counter: Array,
    out: Array,
    threads: int,
) -> None:
    thread = fork(threads)
    if thread < 0:
        return
    ends = np.empty(_CHUNK, np.int64)
    low = claim(counter) * _CHUNK
    while low < len(out):
        high, size = min(low + _CHUNK, len(out)), 2 * _AHEAD + 1
        for i in range(low, high):
            size += peek(rows.counts, i)
        partners = np.empty(size, np.int64)
        _list_partners(rows, low, high, eligible, limit, partners, ends)
        _count(graph, rows, low, high, partners, ends, marks[thread], out)
        low = claim(counter) * _CHUNK


@leaf
def _list_partners(
    rows: Rows, low: int, high: int, eligible: Array, limit: int, partners: Array, ends: Array
) -> None:
    """The chosen neighbours of each row in one list, followed by zeros for prefetches to look at."""
    end = 0
    for i in range(low, high):
        begin, start = end, peek(rows.start, i)
        for e in range(start, start + peek(rows.counts, i)):
            neighbor = peek(rows.indices, e)
            partners[np.uint64(end)] = neighbor
            end += peek(eligible, neighbor)
        if end - begin > limit:
            for j in range(limit):
                place = np.uint64((2 * j + 1) * (end - begin)) // np.uint64(2 * limit)
                partners[np.uint64(begin + j)] = peek(partners, begin + np.int64(place))
            end = begin + limit
        ends[np.uint64(i - low)] = end
    for e in range(end, end + 2 * _AHEAD):
        partners[np.uint64(e)] = 0


@leaf
def _count(
    graph: Rows, rows: Rows, low: int, high: int, partners: Array, ends: Array, marks: Array, out: Array
) -> None:
    """`marks` has a bit for each node, set for the neighbours of the row in hand. It stays in cache."""
    one, word, bit = np.uint64(1), np.uint64(6), np.uint64(63)
    indices, begin = graph.indices, 0
    for i in range(low, high):
        start, end = peek(rows.start, i), peek(ends, i - low)
        stop = start + (peek(rows.counts, i) if end > begin else 0)
        for e in range(start, stop):
            node = np.uint64(peek(indices, e))
            marks[node >> word] |= one << (node & bit)
        found = np.uint64(0)
        for p in range(begin, end):
            prefetch(graph.start, peek(partners, p + 2 * _AHEAD))
            prefetch(graph.counts, peek(partners, p + 2 * _AHEAD))
            upcoming = peek(partners, p + _AHEAD)
            first = peek(graph.start, upcoming)
            for e in range(
                first, first + peek(graph.counts, upcoming) + per_line(indices), per_line(indices)
            ):
                prefetch(indices, e)
            first = peek(graph.start, peek(partners, p))
            for e in range(first, first + peek(graph.counts, peek(partners, p))):
                node = np.uint64(peek(indices, e))
                found += marks[node >> word] >> (node & bit) & one
        for e in range(start, stop):
            marks[np.uint64(peek(indices, e)) >> word] = 0
        out[np.uint64(i)] = found / max(end - begin, 1)
        begin = end
