"""Some rows of a table in `Records`, as the arrays that features and events are made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.categories import Texts
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.identity import SIDES
from ocgnn_scale.datasets.tables.labels import interpret
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.records import Rows, cells_of, joined
from ocgnn_scale.system import memory
from ocgnn_scale.system.threads import in_threads

Places = NDArray[np.int32] | None
"""The position in the graph of each of a type's recorded ids, or -1. None where the two are the same."""


@dataclass(frozen=True, eq=False)
class Selection:
    rows: Rows
    table: pa.Table
    new_categories: dict[str, dict[str, int]] = field(default_factory=dict)
    """What `values` has met that the fields have no category for."""

    @classmethod
    def of_edges(
        cls, rows: Rows, start: float = -np.inf, end: float = np.inf, *, numbered: bool = False
    ) -> "Selection":
        """Those at or after `start`, and before `end`. Rows without a time stay unless there is an end.

        With `numbered`, a selection that may not be the whole table in its own order has the column "row".
        """
        parts, first, is_whole = [], 0, rows.time is None or (start, end) == (-np.inf, np.inf)
        is_plain = is_whole and not any("row" in part.schema.names for part in rows.parts)
        for whole in rows.parts:
            part = whole
            if numbered and "row" not in part.schema.names and not is_plain:
                part = part.append_column("row", pa.array(np.arange(first, first + len(part))))
            if rows.time and not is_whole:
                times = part[cells_of(rows.time)].to_numpy()
                part = _masked(part, ~(times < start) if end == np.inf else (times >= start) & (times < end))
            parts.append(part)
            first += len(whole)
        return cls(rows, joined(parts))

    @classmethod
    def of_nodes(cls, rows: Rows, count: int, end: float = np.inf) -> "Selection":
        """The row that each of `count` nodes had last before `end`, for those that had one."""
        table = joined(_masked(part, part["since"].to_numpy() < end) for part in rows.parts)
        if len(rows.parts) > 1:
            last = np.full(count, -1)
            np.maximum.at(last, table["node"].to_numpy(), np.arange(len(table)))
            table = table if np.count_nonzero(last >= 0) == len(table) else table.take(last[last >= 0])
        return cls(rows, table)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def layout(self) -> Encoding:
        return Encoding.from_json(self.rows.layout)

    @cached_property
    def fields(self) -> list[Field]:
        """As they were found when the table was read."""
        return self.layout.edge_fields or self.layout.node_fields

    @property
    def clock(self) -> Field | None:
        return next((one for one in self.fields if one.name == self.rows.time), None)

    @cached_property
    def times(self) -> NDArray[np.float64]:
        return self.array(cells_of(self.rows.time or ""), np.float64)

    def array(self, name: str, dtype: Any, places: Places = None, out: Any = None) -> NDArray[Any]:
        """A column, or where `places` send it. Unless it goes to `out`, it may be a view of the records."""
        chunks = [chunk.to_numpy() for chunk in self.table[name].chunks]
        if len(chunks) == 1 and places is None and out is None:
            return np.asarray(chunks[0])
        found: NDArray[Any] = memory.allocate(len(self), dtype) if out is None else out
        done = 0
        for chunk in chunks:
            span = found[done : (done := done + len(chunk))]
            if places is None:
                span[:] = chunk
            else:
                looked_up(places, chunk, span)
        return found

    def values(self, wanted: Field, closed: Sequence[str] = (), out: Any = None) -> NDArray[np.float64]:
        """A field of a model's: numbers, seconds, or positions among its categories. A gap is NaN."""
        name = cells_of(self._name_of(wanted))
        if wanted.kind != "category":
            return self.array(name, np.float64, out=out)
        texts = Texts.of(self.table[name])
        places = texts.places(wanted)
        if new := texts.new_values(wanted, places, wanted.name in closed):
            self.new_categories[wanted.name] = new
        return looked_up(places, texts.codes, out)

    def labels(self, column: str) -> tuple[NDArray[np.int32], tuple[str, ...] | None]:
        """Each row's label or -1, and the classes' names. `column` is what an error calls them."""
        texts = Texts.of(self.table["label"])
        present = np.flatnonzero(texts.counts)
        meanings = np.full(len(texts.values) + 1, -1, np.int32)
        meanings[present], names = interpret(texts.values.take(present).to_pylist(), self.rows.origin, column)
        return looked_up(meanings, texts.codes), names

    def refitted(self, max_categories: int) -> list[Field]:
        """The fields that a table of only these rows would have."""
        known: dict[str, list[Field]] = {}
        for one in self.fields:
            known.setdefault(one.column or one.name, []).append(one)
        found = []
        for name in self.rows.columns:
            for one in known.get(name) or [Field(name, "category", column=name)]:
                cells = self.table[cells_of(one.name)]
                if one.kind == "category":
                    found.append(Texts.of(cells).fitted(one, max_categories, name in self.rows.demanded))
                elif one.part or not all(np.isnan(chunk).all() for chunk in cells.chunks):
                    found.append(one)
        return [one for one in found if one]

    def with_rare_values(self, wanted: Field, limit: int) -> Field:
        """A field of categories that lists up to `limit` of them, however few rows each has."""
        if wanted.kind != "category":
            return wanted
        return Texts.of(self.table[cells_of(wanted.name)]).fitted(wanted, limit, demanded=True) or wanted

    def edge_rows(self, encoding: Encoding, places: Sequence[Places]) -> EdgeRows:
        ends, wanted = memory.allocate((2, len(self)), np.int32), encoding.edge_fields
        list(in_threads(lambda side: self.array(SIDES[side], np.int32, places[side], ends[side]), (0, 1)))
        values = memory.allocate((len(wanted), len(self)), np.float64)
        for one, row in zip(wanted, values, strict=True):
            self.values(one, encoding.closed, row)
        return EdgeRows(ends, self.weights(encoding), wanted, values)

    def weights(self, encoding: Encoding) -> NDArray[np.float32] | None:
        is_weighted = "weight" in self.table.column_names and "weight" in encoding.roles
        return self.array("weight", np.float32) if is_weighted else None

    def _name_of(self, wanted: Field) -> str:
        """What the records call a field, which another export may have spelled otherwise."""
        found = self._by_key.get(key(wanted.name))
        if found is None or (found.kind, found.in_steps) != (wanted.kind, wanted.in_steps):
            what = "step numbers" if wanted.in_steps else f"the kind {wanted.kind!r}"
            raise InputError(
                f"{self.rows.origin}: has no column {shown(wanted.name)} of {what}, which the model needs; "
                "score the tables themselves, or prepare the store from tables that have it"
            )
        return found.name

    @cached_property
    def _by_key(self) -> dict[str, Field]:
        names = [name for name in self.rows.columns if cells_of(name) in self.table.column_names]
        return {key(one.name): one for one in (*(Field(name, "category") for name in names), *self.fields)}


def looked_up(table: NDArray[Any], codes: NDArray[Any], out: Any = None) -> NDArray[Any]:
    """`table[codes]`, in bounded memory."""
    found: NDArray[Any] = memory.allocate(len(codes), table.dtype) if out is None else out
    for rows in memory.row_chunks(len(codes), 64):
        table.take(codes[rows], out=found[rows], mode="clip")
    return found


def _masked(part: pa.RecordBatch, mask: NDArray[np.bool_]) -> pa.RecordBatch:
    """In a part that is in order of time, the rows are a slice, and nothing is copied."""
    first, count = int(mask.argmax()) if len(mask) else 0, np.count_nonzero(mask)
    return part.slice(first, count) if mask[first : first + count].all() else part.filter(mask)
