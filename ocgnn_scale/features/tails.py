"""Where a column's ordinary values end, found from a sample that may hold gross outliers itself."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.system import memory

RARE = 0.025
"""Far values are outliers only while they are a smaller share of the nodes than this."""

_GAP = 10  # a value this many times as far from the median as the one before it starts a separate group
_LEAST_FENCE = 3  # times the 98th percentile, which is 7 standard deviations under a normal law
_FEW = 30  # values on a side, at which the fence is doubled


class Tails(NamedTuple):
    """The last three are distances from the median, as [2, F]: for the lower side, then the upper."""

    median: Tensor  # [F]
    usual: Tensor
    """[F] the median distance of the values that differ from the median. If none does, its size, or 1."""
    fence: Tensor
    """Ordinary values lie nearer than this. It is 0 on a side that has no values."""
    group_start: Tensor
    group_end: Tensor
    """The range of a separate group beyond the fence that is not `RARE`, such as a common placeholder.
    Both are 0 where there is none."""

    @classmethod
    def of(cls, rows: Tensor) -> "Tails":
        """From a sample [n, F], in float64."""
        blocks = [np.zeros((8, 0))]
        for columns in memory.row_chunks(rows.shape[1], 8 * len(rows)):
            ordered = np.sort(rows[:, columns].T.contiguous().numpy()).astype(np.float64)
            middle = (len(rows) - 1) // 2
            median = ordered[:, middle, None]
            sides = median - ordered[:, middle::-1], ordered[:, middle:] - median
            for side in sides:
                side[side <= 1e-6 * np.abs(median)] = 0  # only rounding
            usual = _quantile(np.sort(np.hstack(sides)), 0.5)
            found = np.stack([_side(side, usual, len(rows)) for side in sides], 1)
            usual = np.where(usual > 0, usual, np.maximum(np.abs(median[:, 0]), 1))
            blocks.append(np.vstack([median.T, usual, found.reshape(6, -1)]))
        table = torch.from_numpy(np.hstack(blocks))
        return cls(table[0], table[1], *table[2:].split(2))


def _side(distances: NDArray[Any], usual: NDArray[Any], count: int) -> NDArray[Any]:
    """[3, F] the fence and the separate group, from rising distances [F, ·] and their usual size [F].

    The fence carries the growth from the 80th to the 98th percentile on for two more tenfold steps, so it
    lies far out under a heavy tail. It is at most twice the farthest value before any gap, and
    is then moved out as far as the values are too few to show the tail.
    """
    before = np.maximum(np.pad(distances[:, :-1], ((0, 0), (1, 0))), usual[:, None])
    jumps = distances > _GAP * before
    end = np.where(jumps.any(1), jumps.argmax(1), distances.shape[1])
    near, far, farthest = (_quantile(distances, q, end) for q in (0.8, 0.98, 1.0))
    growth = np.divide(far, near, out=np.ones_like(far), where=near > 0)
    fence = np.maximum(_LEAST_FENCE * far, np.minimum(far * growth**2, 2 * farthest))
    fence *= 1 + _FEW / np.maximum(end - (distances == 0).sum(1), 1)

    beyond = np.where(np.arange(distances.shape[1]) >= end[:, None], distances, 0)
    common = distances.shape[1] - end > max(RARE * count, 2)
    group = _quantile(beyond, 0.0) / 2, _quantile(beyond, 0.75) * _GAP
    return np.stack([fence, *(bound * common for bound in group)])


def _quantile(distances: NDArray[Any], q: float, end: NDArray[Any] | None = None) -> NDArray[Any]:
    """[F] of the positive values before `end` in each rising row, or 0 where there are none."""
    start = (distances == 0).sum(1)
    size = (distances.shape[1] if end is None else end) - start
    place = (start + q * (size - 1)).astype(np.int64).clip(0, distances.shape[1] - 1)
    found: NDArray[Any] = np.where(size > 0, distances[np.arange(len(place)), place], 0)
    return found
