"""Sentences that tell the user what was taken for what."""

from collections.abc import Mapping, Sequence

import numpy as np

from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.measures import GAP, Measure
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown

_KINDS = {"number": "numbers", "date": "dates", "category": "categories"}
_LISTED = 8


def describe(table: Table, roles: Mapping[str, Column | None], readings: Sequence[Reading]) -> list[str]:
    """The table's size, and what became of each column."""
    [(rows,)] = table.select("count(*)")
    parts = [f"{rows:,} rows" + ("" if table.has_header else ", no header")]
    parts.append(", ".join(f"{role} {shown(column.name)}" for role, column in roles.items() if column))
    for kind, plural in _KINDS.items():
        if names := [shown(reading.column.name) for reading in readings if reading.field.kind == kind]:
            parts.append(f"{plural} {_listed(names)}")
    used = {*roles.values(), *(reading.column for reading in readings)}
    if unused := [shown(column.name) for column in table.columns if column.named and column not in used]:
        parts.append(f"not used {_listed(unused)}")
    return [*table.notes, f"{table.label}: {'; '.join(parts)}"]


def irregular_cells(table: Table, measures: Sequence[Measure]) -> list[str]:
    """How many cells of each column were empty, or held a category that has no feature of its own."""
    counts = {
        "missing values": [(m, np.count_nonzero(m.values == GAP)) for m in measures],
        "rare or new categories": [
            (m, np.count_nonzero(m.values == len(m.categories))) for m in measures if m.categories
        ],
    }
    found = {what: [f"{n:,} in {shown(m.name)}" for m, n in pairs if n] for what, pairs in counts.items()}
    return [f"{table.label}: {what}: {_listed(items)}" for what, items in found.items() if items]


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
