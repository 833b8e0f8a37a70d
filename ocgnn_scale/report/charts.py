"""The geometry of the report's charts, in pixels. Each has a bounded number of points, whatever the graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ocgnn_scale.system.memory import row_chunks

WIDTH, HEIGHT = 480, 280
LEFT, RIGHT, TOP, BOTTOM = 58, 464, 18, 238
"""The edges of the plotting area."""

_BINS = 48
_POINTS = 200
_QUANTILE_SAMPLE = 100_000


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto the pixels from `start` to `end`."""

    title: str
    low: float
    high: float
    start: int
    end: int
    log: bool = False

    @classmethod
    def around(cls, title: str, values: NDArray[Any], start: int, end: int) -> Self:
        """An axis that holds `values`: logarithmic if they are positive and span two orders of magnitude."""
        low, high = float(values.min()), float(values.max())
        if 0 < 100 * low < high:
            return cls(title, low / 1.2, high * 1.2, start, end, log=True)
        margin = max((high - low) / 20, abs(high) / 1e3) or 1.0
        return cls(title, low - margin, high + margin, start, end)

    def pixels(self, values: ArrayLike) -> Any:
        warp = np.log if self.log else np.asarray
        value, low, high = warp(np.clip(values, self.low, self.high)), warp(self.low), warp(self.high)
        return np.round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and the text of up to seven round values."""
        if self.log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            values = [10.0**power for power in powers[:: 1 + len(powers) // 8]]
        else:
            least = (self.high - self.low) / 6
            unit = 10.0 ** math.floor(math.log10(least))
            step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= least)
            values = [
                n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
            ]
        return [(self.pixels(value), _short(value)) for value in values]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    paths: dict[str, str] = field(default_factory=dict)
    """SVG path data, by the CSS class that draws it."""
    mark: tuple[float, float] | None = None
    """The pixel of the threshold."""

    def line(self, style: str, xs: ArrayLike, ys: ArrayLike) -> None:
        points = zip(self.x.pixels(xs).tolist(), self.y.pixels(ys).tolist(), strict=True)
        self.paths[style] = "M" + "L".join(f"{x:g} {y:g}" for x, y in dict.fromkeys(points))


def distribution(scores: NDArray[Any], threshold: float, normals: NDArray[Any] | None) -> Chart:
    """Counts of nodes by score, on a logarithmic scale. The outer bars also hold all scores beyond them."""
    sample = scores[:: 1 + len(scores) // _QUANTILE_SAMPLE]
    low, high = np.quantile(sample.astype(np.float64), [0.001, 0.999]).tolist()
    cut = threshold if math.isfinite(threshold) else high
    low, high = min(low, cut), min(max(high, cut), cut + 4 * (cut - low) if cut > low else math.inf)
    width = max((high - low) / _BINS, abs(cut) / 1e4) or 1.0
    # One edge is the threshold, so that no bar is half flagged.
    below = math.ceil((cut - low) / width) + 1
    edges = cut + width * np.arange(-below, math.ceil((high - cut) / width) + 2)

    def count(values: NDArray[Any]) -> NDArray[Any]:
        counts = np.zeros(len(edges) - 1, np.int64)
        for rows in row_chunks(len(values), 64):
            bins = np.ceil((values[rows].astype(np.float64) - cut) / width) + below - 1
            counts += np.bincount(bins.clip(0, len(counts) - 1).astype(np.int64), minlength=len(counts))
        return counts

    counts = count(scores)
    x = Axis("Score", edges[0], edges[-1], LEFT, RIGHT)
    y = Axis("Count", 0.6, 1.5 * counts.max(), BOTTOM, TOP, log=True)
    sides = x.pixels(edges).tolist()

    def bars(which: slice) -> str:
        columns = list(zip(sides, sides[1:], y.pixels(counts).tolist(), strict=False))[which]
        return "".join(f"M{a + 0.5:g} {BOTTOM}V{top:g}H{b - 0.5:g}V{BOTTOM}Z" for a, b, top in columns)

    paths = {"plain": bars(slice(below)), "flagged": bars(slice(below, None))}
    chart = Chart(x, y, paths, (x.pixels(cut), TOP) if math.isfinite(threshold) else None)
    if normals is not None:  # a line, since on this scale a bar within a bar would overstate its share
        chart.line("outline", edges.repeat(2)[1:-1], count(scores[normals]).repeat(2))
    return chart


def curve(title: str, steps: Sequence[float], values: Sequence[float]) -> Chart | None:
    """A quantity over the steps of training, as the means of at most `_POINTS` stretches."""
    points = np.array([steps, values], np.float64).T
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < 2:
        return None
    xs, ys = np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), _POINTS))]).T
    chart = Chart(
        Axis("Step", 0, max(points[:, 0].max(), 6), LEFT, RIGHT), Axis.around(title, ys, BOTTOM, TOP)
    )
    chart.line("curve", xs, ys)
    return chart


def detection_curves(
    scores: NDArray[Any], anomalous: NDArray[Any], flagged: NDArray[Any]
) -> tuple[Chart, Chart]:
    """The ROC and precision-recall curves, exact at each point drawn. Both kinds of node must be present."""
    bad, good = np.sort(scores[anomalous]), np.sort(scores[~anomalous])
    picks = [ranked[np.linspace(0, len(ranked) - 1, _POINTS).astype(np.int64)] for ranked in (bad, good)]
    cuts = np.unique(np.concatenate(picks))[::-1]

    def reached(ranked: NDArray[Any]) -> NDArray[Any]:
        """How many lie above each cut, and then how many at or above it."""
        below = [np.searchsorted(ranked, cuts, "right"), np.searchsorted(ranked, cuts, "left")]
        return len(ranked) - np.stack(below, axis=1).ravel()

    def unit_square(x: str, y: str, mark: tuple[float, float]) -> Chart:
        across, up = Axis(x, 0, 1, LEFT, RIGHT), Axis(y, 0, 1, BOTTOM, TOP)
        return Chart(across, up, mark=(across.pixels(mark[0]), up.pixels(mark[1])) if flagged.any() else None)

    hits, alarms = reached(bad), reached(good)
    found, raised = int(np.count_nonzero(flagged & anomalous)), int(np.count_nonzero(flagged))
    roc = unit_square("False alarm rate", "Recall", ((raised - found) / len(good), found / len(bad)))
    roc.line("chance", [0, 1], [0, 1])
    roc.line("curve", alarms / len(good), hits / len(bad))
    precision = unit_square("Recall", "Precision", (found / len(bad), found / max(1, raised)))
    precision.line("chance", [0, 1], [len(bad) / len(scores)] * 2)
    precision.line("curve", hits[1:] / len(bad), hits[1:] / (hits + alarms)[1:])
    return roc, precision


def _short(value: float) -> str:
    size, suffix = next(
        (pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= pair[0]), (1, "")
    )
    return f"{value / size:.5g}{suffix}".replace("-", "−")
