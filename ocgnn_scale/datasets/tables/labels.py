"""A column of labels: 0 and 1, class numbers, or words."""

import re

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.measures import stream
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_CLASSES

_WORDS = {
    -1: "unknown unlabelled unlabeled na n/a nan null ? -",
    0: "false no f n normal good legit legitimate licit benign genuine ok",
    1: "true yes t y anomaly anomalous outlier bad fraud fraudulent illicit malicious suspicious",
}
_MEANINGS = {word: label for label, words in _WORDS.items() for word in words.split()}


def read_labels(
    table: Table, column: Column, join: str, count: int
) -> tuple[NDArray[np.int32], tuple[str, ...] | None]:
    """[count] labels, −1 where there is none, and the classes' names if they are not numbers or verdicts."""
    rows = table.select(f"DISTINCT {column.text}", f"WHERE {column.sql} IS NOT NULL LIMIT {MAX_CLASSES + 1}")
    cells = sorted(cell for (cell,) in rows)
    meanings = [_meaning(cell) for cell in cells]
    fractions = [cell for cell in cells if re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell)]
    if len(cells) > MAX_CLASSES or fractions:
        found = f"holds {shown(fractions[0])}" if fractions else f"has over {MAX_CLASSES:,} different values"
        raise InputError(
            f"{table.label}: the label column {shown(column.name)} {found}; give 0 and 1 or classes, "
            "or leave it out with --ignore-column"
        )

    names = None
    if None in meanings:
        classes = {
            cell.casefold(): cell for cell, meaning in zip(cells, meanings, strict=True) if meaning != -1
        }
        numbers = {name: number for number, name in enumerate(sorted(classes))}
        names = tuple(classes[name] for name in numbers)
        meanings = [numbers.get(cell.casefold(), -1) for cell in cells]

    table.db.execute(
        "CREATE TABLE labels AS SELECT unnest($1::VARCHAR[]) AS cell, unnest($2::INTEGER[]) AS label",
        [cells, meanings],
    )
    y = np.full(count, -1, np.int32)
    for nodes, labels in stream(table, ["node", "label"], f"{join} JOIN labels ON {column.text} = cell"):
        y[nodes] = labels
    return y, names


def _meaning(cell: str) -> int | None:
    if whole := re.fullmatch(r"(-1|\+?[0-9]{1,9})([.,]0*)?", cell):
        return int(whole[1])
    return _MEANINGS.get(cell.casefold())
