"""Statistics of the edges out of each node and into it. They depend on no other node's edges."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.measures import latest
from ocgnn_scale.system import memory
from ocgnn_scale.system.threads import in_threads

SIDES = ("out", "in")
COUNT, TOTAL, LOW, HIGH, SQUARES = range(5)


class EdgeStatistics:
    """Counts, sums and extremes of the columns of one relation, for each of its sources and its targets."""

    def __init__(self, rows: EdgeRows, counts: tuple[int, int]) -> None:
        self.fields = list(rows.fields)
        self.edges = [memory.allocate(count, np.float64) for count in counts]
        for edges, nodes in zip(self.edges, rows.ends, strict=True):
            for chunk in memory.row_chunks(len(rows), 8):
                np.add.at(edges, nodes[chunk], 1.0)

        def tally(job: tuple[int, int]) -> NDArray[np.float64]:
            from ocgnn_scale.datasets.tables import tallies  # a plain list of pairs need not wait for Numba

            at, side = job
            return tallies.of_column(self.fields[at], rows.values[at], rows.ends[side], counts[side])

        found = list(in_threads(tally, product(range(len(self.fields)), (0, 1))))
        # For each field and side, [statistic, node]: a count for each category and for all others, or else
        # the five above
        self.tallies = list(zip(found[::2], found[1::2], strict=True))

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
    # Amounts that cancel leave a rounding error, which would show the order of the rows.
    tally[TOTAL][np.abs(tally[TOTAL]) < 1e-13 * spread] = 0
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
