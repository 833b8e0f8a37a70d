"""Sets of positions, as sorted arrays. They go through a mask: NumPy's own set routines hash or sort, which
takes seconds for a few million."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def union(*parts: NDArray[Any]) -> NDArray[np.int64]:
    """The positions that are in any of the `parts`, which may be in any order and have repeats."""
    return np.flatnonzero(_mask(parts, max(int(part.max(initial=-1)) for part in parts) + 1))


def without(positions: NDArray[np.int64], *others: NDArray[Any]) -> NDArray[np.int64]:
    """Those of the sorted `positions` that are in none of the `others`."""
    size = max(int(part.max(initial=-1)) for part in (positions, *others)) + 1
    taken = _mask(others, size)[positions]
    return positions[~taken] if taken.any() else positions


def among(positions: NDArray[Any], members: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each of a few `positions`, whether it is one of the sorted `members`, which may be many."""
    return np.asarray(members.searchsorted(positions, "right") > members.searchsorted(positions))


def _mask(parts: tuple[NDArray[Any], ...], size: int) -> NDArray[np.bool_]:
    mask = np.zeros(size, bool)
    for part in parts:
        mask[part] = True
    return mask
