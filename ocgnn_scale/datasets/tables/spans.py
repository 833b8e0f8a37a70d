"""The time that a part of the records covers. It is kept with the part, so an append need not read that."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ocgnn_scale.datasets.tables.windows import extent
from ocgnn_scale.graph.records import Rows, cells_of

_KEY = b"span"


class Span(NamedTuple):
    """A row without a time counts as the earliest, at -inf."""

    lowest: float
    highest: float
    end: float
    """The last time that is no placeholder."""


def span_of(rows: Rows, part: pa.RecordBatch) -> Span:
    """Of a whole part of the `rows`, as it is in the records."""
    kept = (part.schema.metadata or {}).get(_KEY)
    return Span(*json.loads(kept)) if kept else _measured(rows, part)


def with_span(rows: Rows, part: pa.RecordBatch) -> pa.RecordBatch:
    return part.replace_schema_metadata({_KEY: json.dumps(_measured(rows, part))})


def _measured(rows: Rows, part: pa.RecordBatch) -> Span:
    times = part[cells_of(rows.time)].to_numpy() if rows.time else np.empty(0)
    if not (found := extent(times)):
        return Span(-np.inf, -np.inf, -np.inf)
    return Span(float(np.fmax(times.min(), -np.inf)), float(np.fmax.reduce(times)), float(found[1]))
