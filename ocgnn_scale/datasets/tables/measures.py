"""One value of each kind for every node: from its own row in the table."""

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
_STRAYS = 0.01  # share of the dates


@dataclass(frozen=True)
class Measure:
    name: str
    values: NDArray[np.float64]
    """[N] numbers, or positions among `categories`."""
    categories: Sequence[str] = ()
    generation: int = 0
    """For a statistic of behavior.py, the first generation of encodings that has it."""
    is_signal: bool = False
    """Whether a high value is a sign of unusual behaviour."""
    lag: float | None = None
    """For an age, how many seconds before the end of the export it is taken."""


def stream(
    table: Table, expressions: Sequence[str], joins: str, readings: Sequence[Reading] = ()
) -> Iterator[list[NDArray[Any]]]:
    """The `expressions` and then the `readings` of every row, in batches. A gap is NaN."""
    selected = [*expressions, *(f"coalesce({reading.sql}, 'NaN'::DOUBLE)" for reading in readings)]
    parameters = {name: value for reading in readings for name, value in reading.parameters.items()}
    result = table.db.sql(f"SELECT {', '.join(selected)} FROM {table.sql} {joins}", params=parameters)
    for batch in result.to_arrow_reader(memory.CHUNK_BYTES // (8 * len(selected))):
        yield [np.from_dlpack(column) for column in batch.columns]


def as_age(dates: Measure, end: float, lag: float = 0.0) -> Measure:
    """An age at the end of the export, unlike a date, means the same in every export. It works in place."""
    dated = np.isfinite(dates.values)
    dates.values[dated] = (end - lag - dates.values[dated]) / _DAY
    return Measure(f"days since {dates.name}", dates.values, lag=lag)


def latest(dates: NDArray[np.float64]) -> float:
    """The last date, leaving out stragglers that follow a long gap, such as the placeholder 9999-12-31."""
    dates = dates[np.isfinite(dates)]
    if not len(dates):
        return 0.0
    low, middle = np.quantile(dates, [0.1, 0.5], method="nearest")
    later = np.sort(dates[dates >= middle])
    gaps, rest = np.diff(later), np.arange(len(later) - 1, 0, -1) / len(dates)
    # A few dates are strays after a gap that is long beside the period. Many are, only after a century.
    strays = ((gaps > max(middle - low, _DAY)) & (rest <= _STRAYS)) | (gaps > 36_500 * _DAY)
    return float(later[strays.argmax() if strays.any() else -1])
