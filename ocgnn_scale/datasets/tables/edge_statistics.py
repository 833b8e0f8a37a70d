"""Statistics of the edges out of each node and into it. They depend on no other node's edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.measures import latest
from ocgnn_scale.system import memory

SIDES = ("out", "in")
COUNT, TOTAL, LOW, HIGH, SQUARES = range(5)


class EdgeStatistics:
    """Counts, sums and extremes of the columns of one relation, for each of its sources and its targets."""

    def __init__(self, rows: EdgeRows, counts: tuple[int, int]) -> None:
        self.fields = list(rows.fields)
        self.edges = [memory.allocate(count, np.float64) for count in counts]
        # For each field and side, [statistic, node]: a count for each category and for all others, or else
        # the five above
        self.tallies = [
            [
                memory.allocate((len(field.categories) + 1 if field.categories else 5, count), np.float64)
                for count in counts
            ]
            for field in self.fields
        ]
        self._origins: dict[int, float] = {}  # of the sums of dates, whose squares would lose all precision
        for field, tally in zip(self.fields, self.tallies, strict=True):
            for side in () if field.categories else tally:
                side[LOW : HIGH + 1] = np.nan
        for chunk in memory.row_chunks(len(rows), 8 * (2 + len(self.fields))):
            self._add(list(rows.ends[:, chunk].astype(np.intp)), list(rows.values[:, chunk]))

    def _add(self, ends: Sequence[NDArray[Any]], columns: Sequence[NDArray[np.float64]]) -> None:
        """Count a batch of edges, whose `ends` are their sources and their targets."""
        for edges, nodes in zip(self.edges, ends, strict=True):
            np.add.at(edges, nodes, 1.0)
        for number, (field, tally, column) in enumerate(zip(self.fields, self.tallies, columns, strict=True)):
            filled = np.isfinite(column)
            values, at = (column, ends) if filled.all() else (column[filled], [end[filled] for end in ends])
            if field.categories:
                codes = values.astype(np.int64)
                for side, nodes in zip(tally, at, strict=True):
                    np.add.at(side.reshape(-1), codes * side.shape[1] + nodes, 1.0)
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
            field.name: (-latest(-tally[0][LOW]), latest(tally[0][HIGH]))
            for field, tally in pairs
            if field.kind == "date"
        }

    def other_values(self, side: int) -> dict[str, NDArray[np.bool_]]:
        """For each column of categories, the nodes with an edge whose value is none of them."""
        pairs = zip(self.fields, self.tallies, strict=True)
        return {field.name: tally[side][-1] > 0 for field, tally in pairs if field.categories}

    def named(
        self, side: int, ends: dict[str, float], spans: dict[str, float], constant: Sequence[str]
    ) -> dict[str, NDArray[np.float64]]:
        """The statistics of one side. They overwrite the tallies, so that no more memory is needed.

        `ends` has the last date of each column of dates, and `spans` its length in training. The `constant`
        columns give nothing.
        """
        named: dict[str, NDArray[np.float64]] = {}
        for field, tally in zip(self.fields, self.tallies, strict=True):
            with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a node with no such edge
                if field.kind == "number":
                    named |= _amounts(field.name, tally[side])
                elif field.kind == "date":
                    named |= _activity(field.name, tally[side], ends[field.name], spans[field.name])
                elif field.name not in constant:
                    named |= shares(field, tally[side], self.edges[side])
        return named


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
