"""Private memory for large arrays, which is used again once an array is gone.

A fresh page costs a fault. In a virtual machine that hands idle pages back to its host, that was measured at
3.5 s a gigabyte, which is several times what a pass over the graph takes to fill them.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_LEAST_REUSED = 8 << 20  # bytes
_MADV_FREE = getattr(mmap, "MADV_FREE", 8)  # Linux's number, which portable builds of Python leave out
_SLACK = 8  # a region has this share more than was asked for, untouched, so that a similar array fits it


class Pool:
    """Live and spare regions together stay within the most that was ever live, and the slack."""

    def __init__(self) -> None:
        self._live: dict[int, int] = {}
        self._spare: deque[tuple[mmap.mmap, int]] = deque()  # with how many bytes may have been written
        self._peak = 0

    @property
    def live_bytes(self) -> int:
        return sum(self._live.copy().values())

    def take(self, size: int, reuse: bool) -> tuple[mmap.mmap, NDArray[np.uint8]]:
        """A region, and `size` zero bytes of it. With `reuse`, it is kept when their last view is gone."""
        reuse = reuse and size >= _LEAST_REUSED
        self._peak = max(self._peak, self.live_bytes + size)
        pages, written = self._find(size) or (
            mmap.mmap(-1, size + reuse * size // _SLACK, mmap.MAP_PRIVATE),
            0,
        )
        lease = np.frombuffer(pages, np.uint8, size)  # views keep this array alive, and not merely `pages`
        lease[:written] = 0
        self._live[id(pages)] = written = max(size, written)
        weakref.finalize(lease, self._give_back, pages, reuse).atexit = False
        return pages, lease

    def _find(self, size: int) -> tuple[mmap.mmap, int] | None:
        """A spare region that suits. Where none does, the oldest make room for a new one."""
        others, found = [], None
        with suppress(IndexError):  # other threads may take and give back meanwhile
            while found is None:
                pages, written = spare = self._spare.pop()
                if size <= len(pages) and written <= size + size // _SLACK:
                    found = spare
                else:
                    others.append(spare)
        room = self._peak + self._peak // _SLACK - self.live_bytes - size
        kept = [spare for spare in others if (room := room - spare[1]) >= 0]
        self._spare.extend(reversed(kept))
        return found

    def _give_back(self, pages: mmap.mmap, reuse: bool) -> None:
        written = self._live.pop(id(pages))
        with suppress(OSError):
            if reuse:
                pages.madvise(_MADV_FREE)  # the system may take it back if it runs short
                self._spare.append((pages, written))
