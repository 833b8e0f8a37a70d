"""The column of a list of nodes that says when each one was judged."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ocgnn_scale.datasets.tables import names
from ocgnn_scale.datasets.tables.spellings import COUNTED_TIME, SPELLINGS, STEPS
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.times import DAY

_DATE = re.compile(r"\d{1,4}[-/. ]\w+[-/., ]+\d|[A-Za-z]+ \d\d?, \d{4}")
_COUNTED = re.compile(r"(19|20)\d{6}|\d{9,}(\.\d*)?")
_STEP = re.compile(r"-?\d+(\.\d*)?")
_VERDICT_TIMES = {"when", "confirmed", "dismissed", "reviewed", "closed"}


class Cells(NamedTuple):
    """A column of a list, with a cell for each of its ids. Without a header, its name is empty."""

    name: str
    cells: list[str]


def is_date(cell: str, in_steps: bool, *, may_count: bool = True) -> bool:
    """Whether it looks like one. With `may_count`, so does a step number or a Unix time."""
    return bool(_DATE.match(cell) or (may_count and (_STEP if in_steps else _COUNTED).fullmatch(cell)))


def holds_dates(column: Cells, in_steps: bool) -> bool:
    """Whether its name or at least half of its cells say so. A column of remarks is not read."""
    filled, words = [cell for cell in column.cells if cell], list(filter(None, names.words(column.name)))
    if not filled or (
        words and (names.names_a_date(column.name) or names.key(column.name) in names.STEP_NAMES)
    ):
        return bool(filled)
    is_label = set(filled) <= {"-1", "0", "1"}
    may_count = not is_label and (not words or not _VERDICT_TIMES.isdisjoint(words))
    found = sum(is_date(cell, in_steps, may_count=may_count) for cell in filled)
    return 2 * found >= len(filled)


def read_dates(label: str, ids: Sequence[str], cells: Sequence[str], in_steps: bool) -> list[float | None]:
    """Each cell as a moment, or None where it is empty. They may be spelled as the dates of any table."""
    import pyarrow as pa

    spellings = [STEPS] if in_steps else [*(one for one in SPELLINGS if one.kind == "date"), COUNTED_TIME]
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    with workspace() as space:
        space.db.register("dates", pa.table({"cell": pa.array(distinct, pa.string())}))
        times = (f"[t FOR t IN [{one.sql('cell')}] IF isfinite(t)][1]" for one in spellings)
        rows = space.db.sql(f"SELECT cell, {', '.join(times)} FROM dates").fetchall()
    readings = [
        {row[0]: row[at] for row in rows if row[at] is not None} for at in range(1, len(spellings) + 1)
    ]
    best = max(readings, key=len)
    remedy = "write a step number, as the edges' times are" if in_steps else "write each as 2026-03-01"
    for name, cell in zip(ids, cells, strict=True):
        if cell and cell not in best:
            raise InputError(
                f"{label}: the date of {shown(name)} is {shown(cell)}, which is no date; {remedy}"
            )
    for other in (other for other in readings if len(other) == len(best) and other != best):
        cell = next(cell for cell in distinct if other.get(cell) != best[cell])
        raise InputError(f"{label}: in the date {shown(cell)}, the day or the month may be first; {remedy}")
    return [best[cell] / (DAY if in_steps else 1) if cell else None for cell in cells]
