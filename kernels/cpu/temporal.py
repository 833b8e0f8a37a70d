"""Temporal sampling, and the numbering of the nodes in each seed's tree."""

from typing import Any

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

_int64: Any = np.int64  # in Numba, int() keeps the width of a narrower integer
_CHUNK = 128  # nodes whose reads are all requested before the first is used
_NEAR_BITS = 4
_NEAR = 1 << _NEAR_BITS  # entries whose numbers lie in two cache lines at most


def sample_before(
    rows: TimedRows, nodes: Tensor, before: Tensor, fanout: int, latest: bool, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor]:
    graph, edges, size = Rows.of(rows.neighbors), rows.edges.numpy(), len(nodes)
    results = (
        np.empty(size, np.int32),
        np.empty(size * fanout, graph.indices.dtype),
        np.empty(size * fanout, edges.dtype),
    )
    draws, threads = (fanout, latest, int(key), stream), threads_for(size * (fanout + 4) * 32)
    _sample(graph, edges, nodes.numpy(), before.numpy(), *draws, new_counter(), *results, threads)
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
        _count_earlier(rows, edges, nodes, before, low, high, eligible)
        for i in range(low, high):
            degree, first = _int64(eligible[i]), i * fanout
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
    rows: Rows, edges: Array, nodes: Array, before: Array, low: int, high: int, eligible: Array
) -> None:
    """Bisection finds each count a bit at a time. The long rows go in step, so that their reads overlap."""
    longest = 0
    for i in range(low, high):
        prefetch(rows.start, peek(nodes, i))
        longest |= peek(rows.counts, peek(nodes, i)) if peek(nodes, i) >= 0 else 0
        eligible[np.uint64(i)] = 0
    step = _NEAR
    while step <= longest:
        step *= 2
    while step >= _NEAR:  # each round settles this bit, and asks for what the next one reads
        for i in range(low, high):
            node = peek(nodes, i)
            if node >= 0 and (step == _NEAR or 2 * peek(rows.counts, node) >= step):
                start, count = peek(rows.start, node), _int64(peek(rows.counts, node))
                found = _int64(peek(eligible, i))
                if step <= count:
                    found = _advance(edges, start, count, found, step, peek(before, i))
                    eligible[np.uint64(i)] = found
                prefetch(edges, start + min(found + step // 2, count) - 1)
                if step == _NEAR:
                    prefetch(edges, start + found)
                    prefetch(edges, start + min(found + _NEAR - 1, count) - 1)
        step //= 2
    for i in range(low, high):
        node = peek(nodes, i)
        if node >= 0 and peek(rows.counts, node):
            start, count = peek(rows.start, node), _int64(peek(rows.counts, node))
            found = _int64(peek(eligible, i))
            for bit in range(_NEAR_BITS):
                found = _advance(edges, start, count, found, _NEAR // 2 >> bit, peek(before, i))
            eligible[np.uint64(i)] = found


@inline
def _advance(edges: Array, start: int, count: int, found: int, step: int, before: int) -> int:
    """`found + step`, or all `count` if that is less, where so many entries are before the time."""
    more = min(found + step, count)
    mask: int = -_int64(peek(edges, start + more - 1) < before)
    return found + ((more - found) & mask)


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
