"""Sliding windows over edges in order of time.

A window has a head, which adds edges to some tallies, and a tail, which takes them out again once they are
too old. So each edge costs two steps however long the window is, and nothing outside it leaves a trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.events import Events
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import compiled, inner, read_only

Array = NDArray[Any]

_OUT, _IN, _TARGETS, _SOURCES, _MUTUAL = range(5)  # a node's tallies


class Counts(NamedTuple):
    """For each of some edges, how many came within the window before it."""

    from_source: Array
    to_target: Array
    pair: Array
    to_source: Array
    from_target: Array
    back: Array
    """From the target to the source. A loop has no other direction."""
    targets_of_source: Array
    """Distinct ones, as are all that follow."""
    sources_of_target: Array
    sources_of_source: Array
    targets_of_target: Array
    mutual_of_source: Array
    """Partners with an edge in each direction."""
    mutual_of_target: Array


class CountWindow:
    """Gives the `Counts` of edges. They are asked for in rising order, over any number of calls."""

    def __init__(
        self, events: Events, sizes: tuple[int, int], pairs: tuple[Array, int], length: float
    ) -> None:
        """`sizes` are the numbers of nodes of the two types, and `pairs` comes from `number_pairs`."""
        self.is_one_type = events.key[0] == events.key[2]
        senders = memory.allocate((sizes[0], 5), np.int32)
        receivers = senders if self.is_one_type else memory.allocate((sizes[1], 5), np.int32)
        self.tallies = senders, receivers, memory.allocate(pairs[1], np.int32)
        self.edges = tuple(map(read_only, (events.sources, events.targets, pairs[0])))
        self.times, self.length, self.ends = read_only(events.times), float(length), np.zeros(2, np.int64)

    def __call__(self, places: Array) -> Counts:
        out = np.empty((len(Counts._fields), len(places)), np.float32)
        _count(self.times, self.edges, self.tallies, self.is_one_type, self.length, self.ends, places, out)
        return Counts(*out)


class Summary(NamedTuple):
    """Of the edges with one key in the window before some moment. With none, the last two are 0."""

    number: Array
    since_last: Array
    """With no edge, the window's length."""
    mean_age: Array
    """With no edge, 0."""
    mean_value: Array
    last_value: Array


class KeyWindow:
    """Gives the `Summary` of edges by a key, such as their source. It too is asked in order of time."""

    def __init__(self, times: Array, keys: Array, size: int, length: float, values: Array | None) -> None:
        """`keys` are below `size`. Sums of `values` must be exact, as those of multiples of 2⁻¹⁰ are."""
        values = np.empty(0, np.float32) if values is None else values
        self.edges = read_only(times), read_only(keys), read_only(values)
        self.tallies, self.length = memory.allocate((size, 4), np.float64), float(length)
        self.ends = np.zeros(2, np.int64)

    def __call__(self, keys: Array, moments: Array, seen: Array) -> Summary:
        """`seen` says for each key and moment how many of the edges had come by then."""
        return self.at_several([keys], moments, seen)[0]

    def at_several(self, keys: Sequence[Array], moments: Array, seen: Array) -> list[Summary]:
        """Likewise for several keys at each moment."""
        out = np.empty((len(keys), len(Summary._fields), len(moments)), np.float32)
        _summarize(*self.edges, self.tallies, self.length, self.ends, np.stack(keys), moments, seen, out)
        return [Summary(*part) for part in out]


@compiled
def _count(
    times: Array,
    edges: tuple[Array, ...],
    tallies: tuple[Array, ...],
    is_one_type: bool,
    length: float,
    ends: Array,
    places: Array,
    out: Array,
) -> None:
    (sources, targets, pairs), (senders, receivers, by_pair) = edges, tallies
    tail, head = ends[0], ends[1]
    for i in range(len(places)):
        edge = places[i]
        oldest = times[edge] - length
        while times[tail] < oldest:
            if tail < head:
                _tally(sources[tail], targets[tail], pairs[tail], tallies, is_one_type, -1)
            tail += 1
        head = max(head, tail)
        while head < edge:
            _tally(sources[head], targets[head], pairs[head], tallies, is_one_type, 1)
            head += 1
        source, target, pair = np.uint32(sources[edge]), np.uint32(targets[edge]), np.uint32(pairs[edge])
        out[0, i], out[1, i], out[2, i] = senders[source, _OUT], receivers[target, _IN], by_pair[pair]
        out[3, i], out[4, i] = senders[source, _IN], receivers[target, _OUT]
        out[5, i] = by_pair[pair ^ np.uint32(1)] if is_one_type else 0
        out[6, i], out[7, i] = senders[source, _TARGETS], receivers[target, _SOURCES]
        out[8, i], out[9, i] = senders[source, _SOURCES], receivers[target, _TARGETS]
        out[10, i], out[11, i] = senders[source, _MUTUAL], receivers[target, _MUTUAL]
    ends[0], ends[1] = tail, head


@inner
def _tally(first: int, second: int, number: int, tallies: Any, is_one_type: bool, change: int) -> None:
    """Add an edge, or take it out. Indices are unsigned, which spares Numba's test for a negative one."""
    senders, receivers, by_pair = tallies
    source, target, pair = np.uint32(first), np.uint32(second), np.uint32(number)
    senders[source, _OUT] += change
    receivers[target, _IN] += change
    by_pair[pair] += change
    if by_pair[pair] == (change > 0):  # the pair has come into the window, or has left it
        senders[source, _TARGETS] += change
        receivers[target, _SOURCES] += change
        if is_one_type and by_pair[pair ^ np.uint32(1)]:
            senders[source, _MUTUAL] += change
            receivers[target, _MUTUAL] += change


@compiled
def _summarize(
    times: Array,
    keys: Array,
    values: Array,
    tallies: Array,
    length: float,
    ends: Array,
    wanted: Array,
    moments: Array,
    seen: Array,
    out: Array,
) -> None:
    """A key's tallies are its count, its total age at its last edge, its total value, and that edge."""
    tail, head, has_values = ends[0], ends[1], len(values) > 0
    for i in range(len(moments)):
        oldest = moments[i] - length
        while tail < seen[i] and times[tail] < oldest:
            if tail < head:
                row = tallies[np.uint32(keys[tail])]
                row[0] -= 1
                row[1] = row[1] - (times[np.uint64(row[3])] - times[tail]) if row[0] > 1 else 0.0
                row[2] -= values[tail] if has_values else 0.0
            tail += 1
        head = max(head, tail)
        while head < seen[i]:
            row = tallies[np.uint32(keys[head])]
            row[1] += row[0] * (times[head] - times[np.uint64(row[3])])
            row[0] += 1
            row[2] += values[head] if has_values else 0.0
            row[3] = head
            head += 1
        for k in range(len(wanted)):
            row = tallies[np.uint32(wanted[k, i])]
            out[k, 0, i], out[k, 1, i], out[k, 2, i], out[k, 3, i], out[k, 4, i] = row[0], length, 0, 0, 0
            if row[0]:
                last = np.uint64(row[3])
                out[k, 1, i] = moments[i] - times[last]
                out[k, 2, i] = moments[i] - times[last] + row[1] / row[0]
                if has_values:
                    out[k, 3, i], out[k, 4, i] = row[2] / row[0], values[last]
    ends[0], ends[1] = tail, head
