"""One value of each kind for every node: from its own row, and summed up over its edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.table import Table
from ocgnn_scale.system import memory

GAP = np.inf
"""An empty cell. NaN, in contrast, is a node that has no row, or no edge, to take the value from."""

_DAY = 86_400
_SIDES = ("out", "in")
_STRAYS = 0.01  # this share of the dates, at each end, may be placeholders such as 9999-12-31
_COLUMNS_A_QUERY = 32


@dataclass(frozen=True)
class Measure:
    name: str
    values: NDArray[np.float64]
    """[N] numbers, or positions among `categories`."""
    categories: Sequence[str] = ()


def stream(
    table: Table, expressions: Sequence[str], joins: str, readings: Sequence[Reading] = ()
) -> Iterator[list[NDArray[Any]]]:
    """The `expressions` and then the `readings` of every row, in batches. A gap is NaN."""
    selected = [*expressions, *(f"coalesce({reading.sql}, 'NaN'::DOUBLE)" for reading in readings)]
    parameters = {name: value for reading in readings for name, value in reading.parameters.items()}
    result = table.db.sql(f"SELECT {', '.join(selected)} FROM {table.sql} {joins}", params=parameters)
    for batch in result.to_arrow_reader(memory.CHUNK_BYTES // (8 * len(selected))):
        yield [np.from_dlpack(column) for column in batch.columns]


def node_measures(table: Table, join: str, readings: Sequence[Reading], count: int) -> list[Measure]:
    """Each node's own cells. `join` gives every row its `node`."""
    values = memory.allocate((len(readings), count), np.float64)
    values.fill(np.nan)
    for first in range(0, len(readings), _COLUMNS_A_QUERY):
        for nodes, *columns in stream(table, ["node"], join, readings[first : first + _COLUMNS_A_QUERY]):
            for row, column in zip(values[first:], columns, strict=False):
                row[nodes] = np.where(np.isfinite(column), column, GAP)

    measures = []
    for row, reading in zip(values, readings, strict=True):
        name = reading.field.name
        if reading.field.kind == "date":
            # An age at the time of the export, unlike a date, means the same in every export.
            dated = np.isfinite(row)
            row[dated] = (_edge_of_period(row, 1 - _STRAYS) - row[dated]) / _DAY
            name = f"days since {name}"
        measures.append(Measure(name, row, reading.field.categories))
    return measures


class EdgeStatistics:
    """Running counts, sums and extremes of the edge columns, for the edges out of and into each node."""

    def __init__(self, readings: Sequence[Reading], count: int) -> None:
        self.fields = [reading.field for reading in readings]
        self.edges = memory.allocate((2, count if readings else 0), np.float64)
        # [side, statistic, node]: a count for each category, or else the count, sum, minimum and maximum
        self.tallies = [
            memory.allocate((2, len(f.categories) + 1 if f.categories else 4, count), np.float64)
            for f in self.fields
        ]
        for field, tally in zip(self.fields, self.tallies, strict=True):
            if not field.categories:
                tally[:, 2:] = np.nan

    def add(self, ends: Sequence[NDArray[Any]], columns: Sequence[NDArray[np.float64]]) -> None:
        """Count a batch of edges, whose `ends` are their sources and their targets."""
        for side, nodes in enumerate(ends if self.fields else ()):
            np.add.at(self.edges[side], nodes, 1.0)
            for field, tally, column in zip(self.fields, self.tallies, columns, strict=True):
                filled = np.isfinite(column)
                at, values = (nodes, column) if filled.all() else (nodes[filled], column[filled])
                if field.categories:
                    np.add.at(tally[side].reshape(-1), values.astype(np.int64) * tally.shape[2] + at, 1.0)
                    continue
                count, total, low, high = tally[side]
                np.add.at(count, at, 1.0)
                np.add.at(total, at, values.clip(-1e100, 1e100))
                np.fmin.at(low, at, values)
                np.fmax.at(high, at, values)

    def measures(self) -> list[Measure]:
        """The statistics, in units that depend neither on when an export was made nor on how long it runs.

        They overwrite the tallies, so that no more memory is needed.
        """
        measures = []
        for side, word in enumerate(_SIDES):
            for field, tally in zip(self.fields, self.tallies, strict=True):
                with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a node with no such edge
                    if field.kind == "category":
                        tally[side] /= self.edges[side]
                        named = {
                            f"share of {field.name} = {name}": row
                            for name, row in zip(field.categories, tally[side], strict=False)
                        }
                    elif field.kind == "date":
                        named = _activity(field.name, tally[side])
                    else:
                        named = _amounts(field.name, tally[side])
                measures += [Measure(f"{name} ({word})", row) for name, row in named.items()]
            if self.fields:
                measures.append(Measure(f"number of edges ({word})", _relative(self.edges[side])))
        return measures


def _amounts(name: str, tally: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    count, total, _, high = tally
    mean = np.divide(total, count, out=count)
    return {f"total {name}": _relative(total), f"mean {name}": mean, f"largest {name}": high}


def _activity(name: str, tally: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """A node's first and last date, from 0 at the start of the export to 1 at its end."""
    first, last = dates = tally[2:]
    start, end = _edge_of_period(first, _STRAYS), _edge_of_period(last, 1 - _STRAYS)
    dates[:] = ((dates - start) / max(end - start, 1)).clip(0, 1)
    return {f"first {name}": first, f"last {name}": last}


def _edge_of_period(dates: NDArray[np.float64], share: float) -> float:
    dates = dates[np.isfinite(dates)]
    return float(np.quantile(dates, share, method="nearest")) if len(dates) else 0.0


def _relative(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Totals over their geometric mean, in place: a longer export raises them all, and this undoes it."""
    sizes = np.abs(totals[np.abs(totals) > 1e-9])  # what is left of a payment and its refund is rounding
    if len(sizes):
        totals /= np.exp(np.log(sizes).mean())
    return totals
