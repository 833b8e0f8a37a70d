"""Sentences that tell the user what was taken for what. Only columns of plain numbers may go unnamed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import numpy as np

from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.measures import GAP, Measure
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown

_KINDS = {"number": "numbers", "date": "dates", "category": "categories"}
_LISTED = 8


def describe(
    table: Table,
    roles: Mapping[str, Column | None],
    readings: Sequence[Reading],
    unused: Mapping[Column, str],
) -> list[str]:
    """The table's size, and what became of each column. `unused` says why each of those is left out."""
    size = f"{table.rows:,} rows" + (f" in {len(table.parts):,} parts" if table.parts else "")
    parts = [size + ("" if table.has_header else ", no header")]
    parts.append(", ".join(f"{role} {shown(column.name)}" for role, column in roles.items() if column))
    kinds: dict[str, dict[Column, None]] = defaultdict(dict, {plural: {} for plural in _KINDS.values()})
    for reading in readings:
        kinds[_kind(reading)][reading.column] = None
    for kind, columns in kinds.items():
        if kind == "numbers" and len(columns) > 2 * _LISTED:
            parts.append(f"numbers in the {len(columns):,} columns that are not named here")
        elif columns:
            parts.append(f"{kind} {listed(columns)}")

    reasons = defaultdict(list)
    for column in table.columns:
        if column in unused and (column.named or not _is_blank_or_index(table, column)):
            reasons[unused[column]].append(column)
    parts += [f"not used {listed(columns)} {reason}" for reason, columns in reasons.items()]
    return [*table.notes, f"{table.label}: {'; '.join(parts)}"]


def listed(columns: Iterable[Column]) -> str:
    """Every column's name. A long numbered series is given by its ends: 'f1' to 'f300'."""

    def series(entry: tuple[int, str]) -> object:
        at, name = entry
        numbered = re.fullmatch(r"(.*?)(\d{1,9})", name)
        return (numbered[1], int(numbered[2]) - at) if numbered else at

    items = []
    for _, run in groupby(enumerate(column.name for column in columns), series):
        names = [shown(name) for _, name in run]
        items += [f"{names[0]} to {names[-1]}"] if len(names) > 2 * _LISTED else names
    return ", ".join(items)


def irregular_cells(label: str, measures: Sequence[Measure]) -> list[str]:
    """How many cells of each column were empty, or held a category that has no feature of its own."""
    counts = {
        "missing values": [(m, np.count_nonzero(m.values == GAP)) for m in measures],
        "rare or new categories": [
            (m, np.count_nonzero(m.values == len(m.categories))) for m in measures if m.categories
        ],
    }
    found = {what: [f"{n:,} in {shown(m.name)}" for m, n in pairs if n] for what, pairs in counts.items()}
    return [f"{label}: {what}: {_first_few(items)}" for what, items in found.items() if items]


def _kind(reading: Reading) -> str:
    if reading.is_constant:
        return "one value throughout in"
    if reading.field.part:
        return "vectors" if reading.field.part.startswith("entry") else "lists"
    return _KINDS[reading.field.kind] + (f" in {shown(reading.field.unit)}" if reading.field.unit else "")


def _is_blank_or_index(table: Table, column: Column) -> bool:
    """What a trailing separator or pandas' row numbers add to a table is not worth a word."""
    return all(cell == str(row) for row, cell in enumerate(table.samples[column]))


def _first_few(counts: Sequence[str]) -> str:
    others = f", and some in {len(counts) - _LISTED:,} other columns" if len(counts) > _LISTED else ""
    return ", ".join(counts[:_LISTED]) + others
