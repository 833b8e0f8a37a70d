"""Numbering the distinct pairs among some edges, in one pass through a hash table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import compiled

_MOST = 1 << 30  # pairs; twice as many numbers fit in 32 bits
_GOLDEN = 0x9E3779B97F4A7C15


def number_pairs(
    first: NDArray[np.int32], second: NDArray[np.int32], *, both_ways: bool = False
) -> tuple[NDArray[np.int32], int]:
    """A number for each (first, second), in order of appearance, and a bound on those numbers.

    With `both_ways`, the pair in the other direction has the number with the last bit flipped, whether or
    not it occurs.
    """
    numbers, count = memory.allocate(len(first), np.int32), 0
    distinct, slots = np.empty(0, np.int64), np.empty(0, np.int32)
    for rows in memory.row_chunks(len(first), 64):
        low, high = first[rows], second[rows]
        if both_ways:
            low, high = np.minimum(low, high), np.maximum(low, high)
        if count + len(low) > len(distinct):
            known, size = distinct[:count], 1 << (count + len(low)).bit_length()
            if size > _MOST:
                raise InputError(f"the edges join more than {_MOST:,} pairs; rank a shorter period")
            distinct, slots = memory.allocate(size, np.int64), memory.allocate(2 * size, np.int32)
            _insert(known, slots, distinct, 0, np.empty(count, np.int32))
        count = _insert(low.astype(np.int64) << 32 | high, slots, distinct, count, numbers[rows])
        if both_ways:
            numbers[rows] = 2 * numbers[rows] + (low != first[rows])
    return numbers, count * (1 + both_ways)


@compiled
def _insert(
    keys: NDArray[np.int64], slots: NDArray[np.int32], distinct: NDArray[Any], count: int, out: NDArray[Any]
) -> int:
    """Open addressing. A slot holds one more than a key's number, or 0. Returns the new count of keys."""
    mask = len(slots) - 1
    for i in range(len(keys)):
        slot = np.int64((np.uint64(keys[i]) * np.uint64(_GOLDEN)) >> np.uint64(32))
        slot = (slot ^ slot >> 15) & mask
        while slots[slot] and distinct[slots[slot] - 1] != keys[i]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            distinct[count] = keys[i]
            count += 1
            slots[slot] = count
        out[i] = slots[slot] - 1
    return count
