"""Statistics of the edges out of each node and into it. They depend on no other node's edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.measures import Measure, latest
from ocgnn_scale.system import memory

SIDES = ("out", "in")
COUNT, TOTAL, LOW, HIGH, SQUARES = range(5)


class EdgeStatistics:
    """Running counts, sums and extremes of the edge columns, for the edges out of and into each node."""

    def __init__(self, fields: Sequence[Field], count: int) -> None:
        self.fields = list(fields)
        self.edges = memory.allocate((2, count), np.float64)
        # [side, statistic, node]: a count for each category and for all others, or else the five above
        self.tallies = [
            memory.allocate((2, len(field.categories) + 1 if field.categories else 5, count), np.float64)
            for field in fields
        ]
        self._origins: dict[int, float] = {}  # of the sums of dates, whose squares would lose all precision
        for field, tally in zip(fields, self.tallies, strict=True):
            if not field.categories:
                tally[:, LOW : HIGH + 1] = np.nan

    def add(self, ends: Sequence[NDArray[Any]], columns: Sequence[NDArray[np.float64]]) -> None:
        """Count a batch of edges, whose `ends` are their sources and their targets."""
        for edges, nodes in zip(self.edges, ends, strict=True):
            np.add.at(edges, nodes, 1.0)
        for number, (field, tally, column) in enumerate(zip(self.fields, self.tallies, columns, strict=True)):
            filled = np.isfinite(column)
            values, at = (column, ends) if filled.all() else (column[filled], [end[filled] for end in ends])
            if field.categories:
                offsets = values.astype(np.int64) * tally.shape[2]
                for side, nodes in zip(tally, at, strict=True):
                    np.add.at(side.reshape(-1), offsets + nodes, 1.0)
                continue
            terms = values.clip(-1e100, 1e100)
            if field.kind == "date" and len(values):
                terms -= self._origins.setdefault(number, np.median(values[:99]) // 2**24 * 2**24)
            squares = terms * terms
            for side, nodes in zip(tally, at, strict=True):
                np.add.at(side[COUNT], nodes, 1.0)
                np.add.at(side[TOTAL], nodes, terms)
                np.add.at(side[SQUARES], nodes, squares)
                np.fmin.at(side[LOW], nodes, values)
                np.fmax.at(side[HIGH], nodes, values)

    def periods(self) -> dict[str, tuple[float, float]]:
        """The first and the last date in each column of dates."""
        pairs = zip(self.fields, self.tallies, strict=True)
        return {
            field.name: (-latest(-tally[0, LOW]), latest(tally[0, HIGH]))
            for field, tally in pairs
            if field.kind == "date"
        }

    def other_values(self) -> dict[str, NDArray[np.bool_]]:
        """For each column of categories, the nodes with an edge whose value is none of them."""
        pairs = zip(self.fields, self.tallies, strict=True)
        return {field.name: tally[0, -1] + tally[1, -1] > 0 for field, tally in pairs if field.categories}

    def measures(self, spans: dict[str, float], constant: Sequence[str]) -> list[Measure]:
        """The statistics. They overwrite the tallies, so that no more memory is needed.

        `spans` has the length of each column of dates in training. The `constant` columns give nothing.
        """
        measures, periods = [], self.periods()
        used = [pair for pair in zip(self.fields, self.tallies, strict=True) if pair[0].name not in constant]
        for side, word in enumerate(SIDES if used else ()):
            for field, tally in used:
                with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a node with no such edge
                    if field.kind == "category":
                        named = shares(field, tally[side], self.edges[side])
                    elif field.kind == "date":
                        named = _activity(field.name, tally[side], periods[field.name][1], spans[field.name])
                    else:
                        named = _amounts(field.name, tally[side])
                measures += [Measure(f"{name} ({word})", row) for name, row in named.items()]
            measures.append(Measure(f"number of edges ({word})", self.edges[side]))
        return measures


def shares(
    field: Field, tally: NDArray[np.float64], edges: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    tally /= edges
    return {
        f"share of {field.name} = {name}": row for name, row in zip(field.categories, tally, strict=False)
    }


def _amounts(name: str, tally: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    spread = _spread(tally)
    mean = np.divide(tally[TOTAL], tally[COUNT], out=tally[COUNT])
    statistics = {"total": tally[TOTAL], "mean": mean, "largest": tally[HIGH], "smallest": tally[LOW]}
    return {f"{kind} {name}": row for kind, row in (statistics | {"spread of": spread}).items()}


def _activity(
    name: str, tally: NDArray[np.float64], end: float, span: float
) -> dict[str, NDArray[np.float64]]:
    """A node's first and last date, where 1 is the end of the export and 0 is the training span before it."""
    spread = np.minimum(_spread(tally) / span, 1, out=tally[SQUARES])
    first, last = dates = tally[LOW : HIGH + 1]
    dates[:] = (1 + (dates - end) / span).clip(0, 1)
    return {f"first {name}": first, f"last {name}": last, f"spread of {name}": spread}


def _spread(tally: NDArray[np.float64]) -> NDArray[np.float64]:
    """The standard deviation, in place of the squares. It is exactly 0 where all the values are equal."""
    variance = tally[SQUARES] / tally[COUNT] - (tally[TOTAL] / tally[COUNT]) ** 2
    spread: NDArray[np.float64] = np.minimum(
        np.sqrt(variance.clip(min=0)), tally[HIGH] / 2 - tally[LOW] / 2, out=tally[SQUARES]
    )
    return spread
