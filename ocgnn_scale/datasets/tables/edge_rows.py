"""The rows of one relation as arrays. Statistics are taken from these, and never from the table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import fields
from ocgnn_scale.datasets.tables.fields import Field, Reading
from ocgnn_scale.datasets.tables.measures import stream
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.graph.csr import EdgeChunk
from ocgnn_scale.system import memory


@dataclass(frozen=True)
class EdgeRows:
    """In no particular order, and with every repeat of an edge."""

    ends: NDArray[np.int32]
    """[2, rows] the positions of the sources and of the targets, each within its type."""
    weights: NDArray[np.float32] | None
    fields: Sequence[Field]
    values: NDArray[np.float64]
    """[fields, rows] numbers, seconds, or positions among a field's categories. A gap is NaN."""

    @classmethod
    def none(cls, of: Sequence[Field]) -> "EdgeRows":
        return cls(np.empty((2, 0), np.int32), None, of, np.empty((len(of), 0)))

    @classmethod
    def read(cls, table: Table, joins: str, weight: Column | None, readings: Sequence[Reading]) -> "EdgeRows":
        """In one pass. `joins` give every row its `source.node` and its `target.node`."""
        expressions, count = [f"{table.sql}.rowid", "source.node", "target.node"], table.rows
        if weight:
            value = fields.number_sql(table, weight)
            complaint = "is not a positive weight; correct it, or rename the column to make it a statistic"
            table.refuse(weight, f"NOT coalesce({value} BETWEEN 1e-30 AND 1e30, false)", complaint)
            expressions.append(value)
        ends, values = (
            memory.allocate((2, count), np.int32),
            memory.allocate((len(readings), count), np.float64),
        )
        weights = memory.allocate(count, np.float32) if weight else None
        for span, *batch in stream(table, expressions, joins, readings):
            for array, column in zip(
                [*ends, *([] if weights is None else [weights]), *values], batch, strict=True
            ):
                array[span] = column
        return cls(ends, weights, [reading.field for reading in readings], values)

    def __len__(self) -> int:
        return int(self.ends.shape[1])

    def edges(self, both_ways: bool = False) -> list[EdgeChunk]:
        sources, targets = self.ends
        return [(sources, targets, self.weights), (targets, sources, self.weights)][: 1 + both_ways]
