"""Telling a wave of anomalies from drift. In a wave a minority moves far, and the others stay together.

A distribution of the training graph is held as its `quantiles`. The new graph's is a sample of values.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

_LEVELS = (np.arange(101) + 0.5) / 101
MEDIAN = 50  # this and the next two are places in `_LEVELS`
_BULK = slice(5, 71, 5)  # a wave that moves upwards leaves these quantiles alone
_EDGE = 97  # and ends up past this one

_LARGEST = 0.4  # a change in a larger share of the nodes is drift, whatever it looks like
_SMALLEST = 0.04
_CLEAR = 0.12  # a smaller wave could be a tail that has grown, so it must be set off by a valley


def quantiles(values: Values) -> Values:
    """[101, ...] evenly spaced order statistics along the first axis."""
    return np.asarray(np.sort(values, axis=0)[(_LEVELS * len(values)).astype(np.int64)])


def distance(old: Values, new: Values) -> Values:
    """The Kolmogorov-Smirnov distance of each column of two `quantiles`: the least share that has moved."""
    gaps = [np.abs((old <= at).mean(0) - (new <= at).mean(0)) for at in (*old[::2], *new[::2])]
    return np.asarray(np.max(gaps, axis=0))


def chance_distance(count: int, columns: int = 1) -> float:
    """The `distance` that two samples of this size from one law pass once in a hundred times."""
    return math.sqrt(math.log(200 * columns) / count) + 1 / len(_LEVELS)


def shares(old: Values, values: Values) -> tuple[Values, Values]:
    """For each column, the share of the nodes that have moved up in a wave, or 0 where none has, and whether
    a valley sets them off from the others."""
    ordered = np.sort(values, axis=0)
    stayed, drifted = _while_others_stay(old, ordered), _while_others_drift(old, ordered)
    stayed *= (stayed > _CLEAR) | _has_valley(ordered, stayed)
    found = np.where(stayed > 0, stayed, drifted * _has_valley(ordered, drifted))
    if distance(old, quantiles(ordered)).max() > _LARGEST:
        # A period of another length leaves more nodes with no event, or with a rare one. Those share a value.
        found *= _at(ordered, 1 - 0.7 * found) < _at(ordered, 1 - 0.2 * found)
    found *= (_SMALLEST + 0.7 / math.sqrt(len(values)) < found) & (found < _LARGEST)
    return found, _has_valley(ordered, found)


def _while_others_stay(old: Values, ordered: Values) -> Values:
    """If a share w moves up and the rest stay, the lower part of the distribution keeps its shape with 1 − w
    of its mass, and what it loses lies past the old values. Drift changes that shape, or moves less far.
    """
    before, after = (np.stack([(rows <= at).mean(0) for at in old[_BULK]]) for rows in (old, ordered))
    kept = np.maximum(after[-1] / before[-1], 1e-9)
    far = (ordered > old[_EDGE]).mean(0) - (old > old[_EDGE]).mean(0)
    same_shape = np.abs(after / kept - before).max(0) < 0.02 + 1 / math.sqrt(len(ordered))
    # The more of what was lost has gone far, the less is asked of the shape. A wider spread is never a wave.
    is_wave = (1 - kept < _LARGEST) & (far > np.where(same_shape, 0.45, 0.7) * (1 - kept))
    is_wave &= after[0] < before[0] + 0.5 / math.sqrt(len(ordered))
    return np.asarray(far * is_wave)


def _while_others_drift(old: Values, ordered: Values) -> Values:
    """The largest share w such that, with the other nodes taken for the old ones shifted and stretched, w
    does lie past them. A wave in a graph does this too, since it changes its neighbours."""
    found, bulk = np.zeros(old.shape[1]), old[_BULK].astype(np.float64)
    smooth = np.count_nonzero(np.diff(bulk, axis=0), axis=0) >= 5  # a few values show no stretch
    reach = (old[_EDGE] - bulk.mean(0)) / np.where(smooth, bulk.std(0), 1)
    for share in np.arange(2 * _SMALLEST, _LARGEST, 0.02):
        others = ordered[((1 - share) * _LEVELS[_BULK] * len(ordered)).astype(np.int64)].astype(np.float64)
        far = (ordered > others.mean(0) + reach * others.std(0)).mean(0) - (1 - _LEVELS[_EDGE])
        found = np.where(smooth & (far >= share), far, found)
    return found


def _has_valley(ordered: Values, share: Values) -> Values:
    """Whether values are sparser where the top `share` begins than they are within it."""
    start = 1 - share
    around = (_at(ordered, start + 0.025) - _at(ordered, start - 0.025)) / 0.05
    within = _at(ordered, start + 0.6 * share) - _at(ordered, start + 0.2 * share)
    return np.asarray(around * 0.4 * share > 1.5 * within)


def _at(ordered: Values, levels: Values) -> Values:
    """Each column's quantile at a level of its own."""
    rows = np.clip(levels * len(ordered), 0, len(ordered) - 1).astype(np.int64)
    return np.asarray(ordered[rows, np.arange(len(rows))], np.float64)
