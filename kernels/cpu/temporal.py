"""Temporal sampling, and the numbering of the nodes in each seed's tree."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import Array, Rows
from ocgnn_scale.kernels.cpu.compilation import compiled_leaf, inline
from ocgnn_scale.kernels.cpu.intrinsics import peek, prefetch
from ocgnn_scale.kernels.cpu.masks import node_state
from ocgnn_scale.kernels.cpu.sampling import choose
from ocgnn_scale.kernels.cpu.threads import claim, fork, new_counter, threads_for
from ocgnn_scale.kernels.neighbors import TimedRows
from ocgnn_scale.kernels.reference import GOLDEN

_CHUNK = 64  # nodes whose reads are all requested before the first is used


def sample_before(
    rows: TimedRows, nodes: Tensor, before: Tensor, fanout: int, latest: bool, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor]:
    graph, times, edges, size = Rows.of(rows.neighbors), rows.times.numpy(), rows.edges.numpy(), len(nodes)
    results = (
        np.empty(size, np.int32),
        np.empty(size * fanout, graph.indices.dtype),
        np.empty(size * fanout, edges.dtype),
    )
    draws, threads = (fanout, latest, int(key), stream), threads_for(size * (fanout + 4) * 32)
    _sample(graph, times, edges, nodes.numpy(), before.numpy(), *draws, new_counter(), *results, threads)
    eligible, table, found = map(torch.from_numpy, results)
    return eligible, table, found


def number_new(known: Tensor, met: Tensor) -> tuple[Tensor, Tensor]:
    size = len(known) + len(met)
    bits = (2 * size).bit_length() + 1
    slots, values = np.full(1 << bits, -1, np.int32), np.empty(size, np.int64)
    firsts, numbers = np.empty(len(met), np.int64), np.empty(len(met), np.int64)
    new = _number(known.numpy(), met.numpy(), bits, slots, values, firsts, numbers)
    return torch.from_numpy(firsts[:new]), torch.from_numpy(numbers)


@compiled_leaf
def _sample(
    rows: Rows,
    times: Array,
    edges: Array,
    nodes: Array,
    before: Array,
    fanout: int,
    latest: bool,
    key: int,
    stream: int,
    counter: Array,
    eligible: Array,
    table: Array,
    found: Array,
    threads: int,
) -> None:
    """Three passes over a chunk of nodes, each prefetching what the next one reads."""
    if fork(threads) < 0:
        return
    low = claim(counter) * _CHUNK
    while low < len(nodes):
        high = min(low + _CHUNK, len(nodes))
        _count_earlier(rows, times, nodes, before, low, high, eligible)
        for i in range(low, high):
            degree, first = np.int64(eligible[i]), i * fanout
            start = peek(rows.start, nodes[i]) if degree else 0
            if degree > fanout and not latest:
                choose(node_state(key, stream, i), degree, fanout, table, first, rows.indices, start)
            else:
                skipped = max(degree - fanout, 0)
                prefetch(rows.indices, start + skipped)
                prefetch(rows.indices, start + degree - 1)
                for j in range(fanout):
                    table[np.uint64(first + j)] = skipped + j
            for j in range(min(degree, fanout)):
                prefetch(edges, start + peek(table, first + j))
        for i in range(low, high):
            taken, first = min(eligible[i], fanout), i * fanout
            start = peek(rows.start, nodes[i]) if taken else 0
            for at in range(first, first + taken):
                place = start + peek(table, at)
                table[np.uint64(at)], found[np.uint64(at)] = peek(rows.indices, place), peek(edges, place)
            for at in range(first + taken, first + fanout):
                table[np.uint64(at)], found[np.uint64(at)] = -1, -1
        low = claim(counter) * _CHUNK


@inline
def _count_earlier(
    rows: Rows, times: Array, nodes: Array, before: Array, low: int, high: int, eligible: Array
) -> None:
    """Bisect the rows of a chunk in step and without a branch on a time, so that their reads overlap."""
    longest = 0
    for i in range(low, high):
        eligible[np.uint64(i)] = 0
        if nodes[i] >= 0:
            longest |= peek(rows.counts, nodes[i])
            prefetch(rows.start, nodes[i])
    step = 1
    while 2 * step <= longest:
        step *= 2
    while step and longest:
        for i in range(low, high):
            node, more = max(peek(nodes, i), 0), peek(eligible, i) + step
            count = peek(rows.counts, node) * (peek(nodes, i) >= 0)
            fits = more <= count
            time = peek(times, (peek(rows.start, node) + more - 1) * fits)
            eligible[np.uint64(i)] += step * (fits & (time < peek(before, i)))
        step //= 2


@compiled_leaf
def _number(
    known: Array, met: Array, bits: int, slots: Array, values: Array, firsts: Array, numbers: Array
) -> int:
    """A hash table with linear probing. A slot holds a number, and `values` what each number stands for."""
    for i in range(len(known)):
        slot, values[i] = _find(known[i], bits, slots, values), known[i]
        if slots[slot] < 0:
            slots[slot] = i
    new = 0
    for i in range(len(met)):
        numbers[i] = -1
        if met[i] >= 0:
            slot = _find(met[i], bits, slots, values)
            if slots[slot] < 0:
                slots[slot], values[len(known) + new], firsts[new] = len(known) + new, met[i], i
                new += 1
            numbers[i] = slots[slot]
    return new


@inline
def _find(value: int, bits: int, slots: Array, values: Array) -> np.uint64:
    """The slot that holds a value, or else the free one that it would take."""
    slot = (value * GOLDEN >> (64 - bits)) & (len(slots) - 1)
    while peek(slots, slot) >= 0 and peek(values, peek(slots, slot)) != value:
        slot = (slot + 1) & (len(slots) - 1)
    return np.uint64(slot)
