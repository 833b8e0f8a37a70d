"""Numbering ids in the order in which they appear, in one pass through a hash table.

A query that groups the ids and a join that numbers the rows would each wait for memory at every row. This
loop asks for the memory of later rows in advance, and takes about a quarter of their time.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ocgnn_scale.system import memory
from ocgnn_scale.system.jit import AHEAD, compiled, inner, prefetch, read_only

_MULTIPLIER = 0x61C8864680B583EB


class IdCodes:
    """Ids are compared byte by byte. All empty cells are one id, which is null."""

    def __init__(self) -> None:
        self._distinct: list[pa.Array] = []
        self._count, self._used = 0, 1
        self._slots = np.zeros((1, 2), np.int64)  # an id's hash and its place in `_words`, or 0 for none
        self._words = np.zeros(1, np.int64)  # for each id, its code and its length, and then its bytes

    @property
    def ids(self) -> pa.ChunkedArray:
        """In the order of their codes."""
        return pa.chunked_array(self._distinct, pa.large_string())

    def encode(self, cells: pa.Array, out: NDArray[np.int32]) -> None:
        """Write the code of each cell to `out`."""
        cells = cells.cast(pa.large_string())
        _, offsets, content = cells.buffers()
        bounds = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
        lengths = np.diff(bounds)
        if cells.null_count:
            lengths[cells.is_null().to_numpy(zero_copy_only=False)] = -1
        padded = np.zeros(bounds[-1] + 8, np.uint8)
        padded[:-8] = np.frombuffer(content or b"", np.uint8)[: bounds[-1]]
        text = np.ndarray(len(padded) - 7, "<i8", padded, strides=(1,))  # the word that starts at each byte
        self._make_room(len(cells), len(padded) // 8 + 2 * len(cells))
        hashes, firsts = np.empty((2, len(cells)), np.int64)
        _hash(text, read_only(bounds), lengths, hashes)
        table = self._slots, self._words, self._count, self._used
        new, self._used = _insert(text, read_only(bounds), lengths, hashes, *table, out, firsts)
        self._distinct.append(cells.take(firsts[:new]))
        self._count += new

    def _make_room(self, ids: int, words: int) -> None:
        if 3 * (self._count + ids) > 2 * len(self._slots):
            slots = memory.allocate((2 << (self._count + ids).bit_length(), 2), np.int64)
            _move(self._slots, slots)
            self._slots = slots
        if self._used + words > len(self._words):
            larger = memory.allocate(2 * (self._used + words), np.int64)
            larger[: self._used] = self._words[: self._used]
            self._words = larger


@inner
def _word(text: Any, start: int, length: int, number: int) -> Any:
    """Eight bytes of an id, with zeros past its end."""
    left = length - 8 * number
    return text[start + 8 * number] & (-1 if left >= 8 else (1 << 8 * left) - 1)


@inner
def _is_held(words: Any, place: int, text: Any, start: int, length: int) -> bool:
    if words[place] >> 32 != length:
        return False
    difference = 0
    for number in range((length + 7) >> 3):
        difference |= words[place + 1 + number] ^ _word(text, start, length, number)
    return difference == 0


@compiled
def _hash(text: Any, starts: Any, lengths: Any, hashes: Any) -> None:
    for row in range(len(lengths)):
        mixed = lengths[row]
        for number in range((lengths[row] + 7) >> 3):
            mixed = (mixed ^ _word(text, starts[row], lengths[row], number)) * _MULTIPLIER
            mixed ^= mixed >> 32 & 0xFFFFFFFF
        mixed *= _MULTIPLIER
        hashes[row] = mixed ^ (mixed >> 32 & 0xFFFFFFFF)


@compiled
def _insert(
    text: Any,
    starts: Any,
    lengths: Any,
    hashes: Any,
    slots: Any,
    words: Any,
    count: int,
    used: int,
    codes: Any,
    firsts: Any,
) -> tuple[int, int]:
    """Returns the number of new ids, whose rows are in `firsts`, and the number of words in use."""
    mask, last, new = len(slots) - 1, len(lengths) - 1, 0
    for row in range(len(lengths)):
        prefetch(slots, hashes[min(row + 2 * AHEAD, last)] & mask)
        upcoming = slots[hashes[min(row + AHEAD, last)] & mask, 1]
        prefetch(words, upcoming)
        prefetch(words, upcoming + 3)
        start, length, slot = starts[row], lengths[row], hashes[row] & mask
        size = (length + 7) >> 3
        while slots[slot, 1]:
            if slots[slot, 0] == hashes[row] and _is_held(words, slots[slot, 1], text, start, length):
                break
            slot = (slot + 1) & mask
        place = slots[slot, 1]
        if not place:
            place, used = used, used + 1 + size
            slots[slot, 0], slots[slot, 1], words[place] = hashes[row], place, length << 32 | (count + new)
            for number in range(size):
                words[place + 1 + number] = _word(text, start, length, number)
            firsts[new] = row
            new += 1
        codes[row] = words[place] & 0xFFFFFFFF
    return new, used


@compiled
def _move(old: Any, slots: Any) -> None:
    mask = len(slots) - 1
    for row in range(len(old)):
        if old[row, 1]:
            slot = old[row, 0] & mask
            while slots[slot, 1]:
                slot = (slot + 1) & mask
            slots[slot, 0], slots[slot, 1] = old[row, 0], old[row, 1]
