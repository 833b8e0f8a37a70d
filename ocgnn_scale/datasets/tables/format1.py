"""Table encodings of format 1, whose features were relative to the whole export that they came from.

A model that was trained on them goes on reading its tables in that way. So does a run that is resumed from a
checkpoint of format 1, which holds no encoding: there it is fitted again.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import encoders
from ocgnn_scale.datasets.tables.edge_statistics import COUNT, HIGH, LOW, SIDES, TOTAL, EdgeStatistics, shares
from ocgnn_scale.datasets.tables.encoders import Encoder, Number
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.measures import Measure, as_age

FIT_AFRESH = {"fit format": 1}
"""Given as the `encoding`, it asks for a new one of format 1."""


def measures(fields: Sequence[Field], cells: Sequence[Measure], statistics: EdgeStatistics) -> list[Measure]:
    found = [
        as_age(cell, _percentile(cell.values, 0.99)) if field.kind == "date" else cell
        for field, cell in zip(fields, cells, strict=True)
    ]
    for side, word in enumerate(SIDES if statistics.fields else ()):
        for field, tally in zip(statistics.fields, statistics.tallies, strict=True):
            with np.errstate(invalid="ignore"):
                named = _statistics(field, tally[side], statistics.edges[side])
            found += [Measure(f"{name} ({word})", row) for name, row in named.items()]
        found.append(Measure(f"number of edges ({word})", _relative(statistics.edges[side])))
    return found


def fit(measure: Measure) -> Encoder:
    """Its test for a heavy tail, its centre and its spread all counted the outliers in."""
    encoder, values = encoders.fit(measure), encoders.order_statistics(measure)
    if not isinstance(encoder, Number) or np.abs(values).max(initial=0) <= 1:
        return encoder
    unit, distances = 0.0, np.abs(values[values != encoder.fill] - encoder.fill)
    if len(distances) and np.quantile(distances, 0.999) > 20 * np.median(distances):
        unit = float(np.quantile(np.abs(values[values != 0]), 0.1))
        values = np.arcsinh(values / unit)
    spread = float(values.std()) if len(distances) else 0.0
    return Number(encoder.name, encoder.fill, encoder.marks_gaps, unit, float(values.mean()), spread or 1.0)


def _statistics(
    field: Field, tally: NDArray[np.float64], edges: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    if field.kind == "category":
        return shares(field, tally, edges)
    if field.kind == "date":
        start, end = _percentile(tally[LOW], 0.01), _percentile(tally[HIGH], 0.99)
        first, last = ((tally[LOW : HIGH + 1] - start) / max(end - start, 1)).clip(0, 1)
        return {f"first {field.name}": first, f"last {field.name}": last}
    kinds = {"mean": tally[TOTAL] / tally[COUNT], "largest": tally[HIGH]}
    return {f"{kind} {field.name}": row for kind, row in ({"total": _relative(tally[TOTAL])} | kinds).items()}


def _percentile(dates: NDArray[np.float64], share: float) -> float:
    dates = dates[np.isfinite(dates)]
    return float(np.quantile(dates, share, method="nearest")) if len(dates) else 0.0


def _relative(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Totals over their geometric mean."""
    sizes = np.abs(totals[np.abs(totals) > 1e-9])
    return totals / np.exp(np.log(sizes).mean()) if len(sizes) else totals
