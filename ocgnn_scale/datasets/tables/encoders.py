"""From measures to features. An encoder is fitted once, saved with the model, and applied to every export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.measures import GAP, Measure
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.times import DAY
from ocgnn_scale.system import memory
from ocgnn_scale.system.limits import MAX_FEATURES
from ocgnn_scale.system.threads import in_threads

_HEAVY = 8  # 98th percentile over median of |x − median|: 3.4 for a normal law, 11 for a log-normal one
_OUTLYING = 3  # times that percentile: values beyond it set neither the centre nor the spread
_GROUP = 0.03
_FIT_NODES = 200_000
_LEAST_WIDTH = 300  # chunks are as short as at this width, so that the work on a column stays in the cache
_FAR = 1e4  # standard deviations; the square of this is still safe in float32


@dataclass(frozen=True)
class Number:
    """(t(x) − centre) / spread, where t(x) is asinh(x / unit) for a heavy tail, and else x.

    asinh is a logarithm that also takes zero and negative values. A column within [−1, 1] stays as it is.
    """

    name: str
    fill: float
    """The median, which stands in for a missing value."""
    marks_gaps: bool
    """Whether a second feature says that the cell was empty."""
    unit: float = 0.0
    centre: float = 0.0
    spread: float = 1.0
    ceiling: float = 0.0
    """The largest ordinary size in training. Beyond it t(x) goes on as a straight line, so that asinh does
    not turn a gross outlier into a mild one."""
    generation: int = 0
    is_signal: bool = False
    lag: float | None = None
    """These three are its `Measure`'s. The default model watches the upper tail of each signal."""

    @classmethod
    def fit(cls, measure: Measure) -> Self:
        marks_gaps = bool((measure.values == GAP).any())
        values = order_statistics(measure)
        if not len(values):
            return cls(measure.name, 0.0, marks_gaps)
        median = float(np.median(values))
        if np.abs(values).max() <= 1:
            return cls(measure.name, median, marks_gaps)
        unit, (usual, far) = 0.0, _distances(values)
        if far > _HEAVY * usual:
            unit = float(np.quantile(np.abs(values[values != 0]), 0.1))
            values = np.arcsinh(values / unit)
            far = _distances(values)[1]
        middle = values[len(values) // 2]
        ordinary = values[np.abs(values - middle) <= _OUTLYING * far]
        spread = float(ordinary.std()) if far else max(abs(median), 1.0)
        ceiling = float(unit * np.sinh(np.abs(ordinary).max())) if unit else 0.0
        return cls(measure.name, median, marks_gaps, unit, float(ordinary.mean()), spread, ceiling)

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_gaps]

    def apply(self, values: NDArray[np.float64]) -> NDArray[Any]:
        """[features, nodes]"""
        scaled = _rounded(np.where(np.isfinite(values), values, self.fill))
        if self.unit:
            within = scaled.clip(-self.ceiling, self.ceiling) if self.ceiling else scaled
            scaled = np.arcsinh(within / self.unit) + (scaled - within) / np.hypot(self.ceiling, self.unit)
        scaled -= self.centre
        scaled /= self.spread
        scaled.clip(-_FAR, _FAR, out=scaled)
        return np.stack([scaled, values == GAP]) if self.marks_gaps else scaled[None]

    def unseen(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The nodes whose cell is empty, where training had no empty cell."""
        found: NDArray[np.bool_] = (values == GAP) & (not self.marks_gaps)
        return found

    def in_user_units(self, feature: float) -> float:
        value, days = feature * self.spread + self.centre, (self.lag or 0) / DAY
        if not self.unit:
            return value + days
        bound = np.arcsinh(self.ceiling / self.unit) if self.ceiling else 700
        within = np.clip(value, -bound, bound)
        return (
            float(np.sinh(within) * self.unit + (value - within) * np.hypot(self.ceiling, self.unit)) + days
        )


@dataclass(frozen=True)
class OneHot:
    """A 0/1 feature for each common category, for each group of rarer ones, and for an empty cell.

    A feature that is 1 for a share p of the nodes puts them 1/√p standard deviations out, and every small
    town would look anomalous. So categories are grouped, commonest first, until each group has `_GROUP`.
    A case that training never saw gets each feature's mean, and is counted as `unseen`. A column that had
    one value in training has no feature.
    """

    features: list[str]
    shares: list[float]
    """The mean of each feature."""
    groups: list[int]
    """The feature of each category, then of all other values, then of empty cells; −1 if there was none."""

    @classmethod
    def fit(cls, measure: Measure) -> Self:
        other, empty = len(measure.categories), len(measure.categories) + 1
        counts = np.bincount(_cases(measure.values, empty + 1), minlength=empty + 2)[: empty + 1]
        shares = counts / counts.sum()
        members: list[list[int]] = []
        for case in [*np.argsort(-counts[:other], kind="stable").tolist(), other, empty]:
            if counts[case]:
                if not members or case == empty or shares[members[-1]].sum() >= _GROUP:
                    members.append([])
                members[-1].append(case)

        def name(cases: list[int]) -> str:
            if cases[-1] >= other:
                return f"{measure.name} is {'missing' if cases[-1] == empty else 'a rare value'}"
            more = f" or {len(cases) - 3} more" if len(cases) > 3 else ""
            return f"{measure.name} = {' or '.join(measure.categories[case] for case in cases[:3])}{more}"

        group_of = {case: group for group, cases in enumerate(members) for case in cases}
        groups = [group_of.get(case, -1) for case in range(empty + 1)]
        if counts[0] == counts.sum() and other == 1:
            return cls([], [], groups)
        return cls(list(map(name, members)), [float(shares[cases].sum()) for cases in members], groups)

    def apply(self, values: NDArray[np.float64]) -> NDArray[Any]:
        """[features, nodes]"""
        table = np.column_stack([np.eye(len(self.shares)), self.shares]).astype(np.float32)
        return table[:, np.array([*self.groups, -1])[_cases(values, len(self.groups))]]

    def unseen(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The nodes whose value, or whose empty cell, training never saw."""
        return np.array([*(group < 0 for group in self.groups), False])[_cases(values, len(self.groups))]


Encoder = Number | OneHot


def fit(measure: Measure) -> Encoder:
    if measure.categories:
        return OneHot.fit(measure)
    return replace(
        Number.fit(measure), generation=measure.generation, is_signal=measure.is_signal, lag=measure.lag
    )


def encode(encoders: Sequence[Encoder], measures: Sequence[Measure], count: int) -> NDArray[np.float32]:
    """The [count, features] matrix."""
    width = sum(len(encoder.features) for encoder in encoders)
    if width > MAX_FEATURES:
        raise InputError(
            f"the tables' columns and categories make {width:,} features, and the limit is {MAX_FEATURES:,}; "
            "leave some out with --ignore-column"
        )
    x = memory.allocate((count, width), np.float32)

    def fill(rows: slice) -> None:
        block, first = np.empty((width, rows.stop - rows.start), np.float32), 0
        for encoder, measure in zip(encoders, measures, strict=True):
            block[first : (first := first + len(encoder.features))] = encoder.apply(measure.values[rows])
        x[rows] = block.T

    list(in_threads(fill, memory.row_chunks(count if width else 0, 4 * max(width, _LEAST_WIDTH))))
    return x


def order_statistics(measure: Measure) -> NDArray[np.float64]:
    """A bounded number of its values, evenly spaced and rising."""
    values = measure.values[np.isfinite(measure.values)]
    values.sort()
    return _rounded(values[np.linspace(0, len(values) - 1, min(len(values), _FIT_NODES)).astype(np.int64)])


def _distances(values: NDArray[np.float64]) -> tuple[float, float]:
    """The median and the 98th percentile of the distances from the median that are not 0."""
    distances = np.abs(values - values[len(values) // 2])
    distances = np.sort(distances[distances > 0])
    if not len(distances):
        return 0.0, 0.0
    return distances[len(distances) // 2], distances[int(0.98 * (len(distances) - 1))]


def _rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Values to 36 bits, which hides the order in which a sum was taken, in a range safe to square."""
    rounded: NDArray[np.float64] = values.clip(-1e100, 1e100)
    rounded *= np.abs(rounded) >= 1e-100
    rounded += 0.0  # which turns -0 into 0
    bits = rounded.view(np.int64)
    bits += (bits >> 17 & 1) + 0xFFFF  # to the nearest, and a tie to the even one
    bits &= -1 << 17
    return rounded


def _cases(values: NDArray[np.float64], cases: int) -> NDArray[np.int64]:
    """Positions among the categories, with `cases` − 1 for an empty cell and `cases` for no row."""
    return np.nan_to_num(values, nan=cases, posinf=cases - 1).astype(np.int64)
