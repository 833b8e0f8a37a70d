"""Columns of text in `Records`: which categories they have, and the place of each cell among those."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import fields, verdicts
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.table import Column
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.system import limits, memory

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NAMED = 20  # new categories, of each column
_LIMITS = (limits.MAX_EDGE_CATEGORIES, limits.MAX_NODE_CATEGORIES)
_CELL = Column("cell", "cell")


@dataclass(frozen=True)
class Texts:
    """The cells of one column, as codes into their different values."""

    values: pa.Array
    codes: NDArray[np.int32]
    """An empty cell has the code after the last value's."""

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Texts":
        cells = cells.unify_dictionaries()
        values = cells.chunk(0).dictionary if cells.num_chunks else pa.array([], pa.string())
        codes, done = memory.allocate(len(cells), np.int32), 0
        for chunk in cells.chunks:
            codes[done : (done := done + len(chunk))] = chunk.indices.fill_null(len(values))
        return cls(values, codes)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The rows of each value. A value may have none, as the rows are a selection."""
        counts = np.zeros(len(self.values) + 1, np.int64)
        for rows in memory.row_chunks(len(self.codes), 8):
            counts += np.bincount(self.codes[rows], minlength=len(counts))
        return counts[:-1]

    def fitted(self, field: Field, limit: int, demanded: bool) -> Field | None:
        """The field with the categories of these rows, or None if they make no feature."""
        present = np.flatnonzero(self.counts)
        counts = {"position": np.zeros(len(present), np.int64), "n": self.counts[present]}
        with _database(pa.table(counts | {"cell": self.values.take(present)})) as db:
            names = fields.commonest(db, "FROM cells", len(self.codes), limit, demanded).get(0)
        if not names or demanded:
            return replace(field, categories=names) if names else None
        judged = self.values.take(present[:100]).to_pylist() if len(names) == 1 else names
        is_barred = verdicts.are_splits(names) or verdicts.accuse_some(judged)
        return None if is_barred else replace(field, categories=names)

    def places(self, field: Field) -> NDArray[np.float64]:
        """For each code, its place among the categories, their number for any other value, or NaN."""
        place = {name: at for at, name in enumerate(field.categories)}
        if len(self.values) <= len(place) and all(name in place for name in self.values.to_pylist()):
            return np.array([*(place[name] for name in self.values.to_pylist()), np.nan])
        reading = fields.category_reading(_CELL, field)
        with _database(pa.table({"cell": self.values})) as db:
            found = db.sql(f"SELECT {reading.sql} FROM cells", params=reading.parameters).to_arrow_table()
        return np.append(found[0].to_numpy(), np.nan)

    def new_values(self, field: Field, places: NDArray[np.float64], is_closed: bool) -> dict[str, int]:
        """The commonest values that a model has no category for, and their rows.

        Unless training had no other values in the column, so that it is closed, a rare one need not be new.
        """
        if not (is_other := places[:-1] == len(field.categories)).any():
            return {}
        least = 1 if is_closed else max(2, len(self.codes) // 100)
        if not is_closed and len(field.categories) in _LIMITS:  # training may have had no room for it
            rows = np.bincount(places[:-1].astype(np.int64), self.counts, len(field.categories) + 1)
            least = max(least, int(rows[:-1].min()) + 1)
        found = np.flatnonzero(is_other & (self.counts >= least))
        pairs = zip(self.values.take(found).to_pylist(), self.counts[found].tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0]))[:_NAMED])


@contextmanager
def _database(cells: pa.Table) -> Iterator["DuckDBPyConnection"]:
    """Spellings are folded by the same SQL as in a table."""
    with workspace() as space:
        space.db.from_arrow(cells).create("cells")
        yield space.db
