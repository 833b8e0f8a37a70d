"""From the values in the tables to the fields of a graph, through an encoding that is fitted or saved.

A node's features depend on its own row, its own edges, the encoding and the date at which the export ends.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale.datasets.tables import encoders, format1
from ocgnn_scale.datasets.tables.edge_statistics import EdgeStatistics
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Reading
from ocgnn_scale.datasets.tables.measures import Measure, as_age, latest
from ocgnn_scale.datasets.tables.names import STEP_NAMES, key
from ocgnn_scale.datasets.tables.table import Table

_NAMED_CATEGORIES = 20  # new ones, of each column


def encode(
    encoding: Encoding, cells: Sequence[Measure], statistics: EdgeStatistics, fit: bool
) -> dict[str, Any]:
    """The graph's `x` and the fields that go with it. With `fit`, `encoding` has only its columns so far."""
    others, count = statistics.other_values(), statistics.edges.shape[1]
    fields: dict[str, Any] = {}
    if encoding.format == 1:
        measures = format1.measures(encoding.node_fields, cells, statistics)
    else:
        if fit:
            spans = {name: max(end - start, 1.0) for name, (start, end) in statistics.periods().items()}
            encoding = replace(
                encoding, spans=spans, closed=[name for name in others if not others[name].any()]
            )
        fields["row_counts"] = np.ascontiguousarray(statistics.edges.T, np.float32)
        measures = _measures(encoding, cells, statistics)
    if fit:
        encoding = replace(
            encoding, encoders=list(map(encoders.fit if encoding.format > 1 else format1.fit, measures))
        )
    elif encoding.format > 1:
        unseen = [
            encoder.unseen(cell.values) for encoder, cell in zip(encoding.encoders, cells, strict=False)
        ]
        unseen += [
            others[field.name] & (field.name in encoding.closed)
            for field in statistics.fields
            if field.categories
        ]
        if any(nodes.any() for nodes in unseen):
            fields["unseen"] = np.column_stack([np.sum(unseen, 0), np.argmax(unseen, 0)]).astype(np.int32)
    return fields | {
        "x": encoders.encode(encoding.encoders, measures, count),
        "feature_names": tuple(name for encoder in encoding.encoders for name in encoder.features),
        "encoding": encoding.to_json(),
    }


def new_categories(
    table: Table, readings: Sequence[Reading], closed: Sequence[str]
) -> dict[str, dict[str, int]]:
    """The commonest values that a model has no category for, and their rows, by column.

    Unless training had no other values in a column, so that it is `closed`, a rare one need not be new.
    """
    found = {}
    for reading in (reading for reading in readings if reading.field.categories):
        least = 1 if reading.field.name in closed else max(2, table.rows // 100)
        rows = table.db.execute(
            f"""SELECT {reading.column.text}, count(*) FROM {table.sql}
            WHERE {reading.sql} = {len(reading.field.categories)}
            GROUP BY 1 HAVING count(*) >= {least} ORDER BY 2 DESC, 1 LIMIT {_NAMED_CATEGORIES}""",
            reading.parameters,
        ).fetchall()
        if rows:
            found[reading.field.name] = dict(rows)
    return found


def _measures(encoding: Encoding, cells: Sequence[Measure], statistics: EdgeStatistics) -> list[Measure]:
    """A node's dates count back from the edges' last date, or with no such date from their own last."""
    ends = {key(name) in STEP_NAMES: end for name, (_, end) in reversed(statistics.periods().items())}
    found = [
        as_age(cell, ends.get(key(field.name) in STEP_NAMES) or latest(cell.values))
        if field.kind == "date"
        else cell
        for field, cell in zip(encoding.node_fields, cells, strict=True)
    ]
    constant = [
        field.name
        for field in statistics.fields
        if len(field.categories) == 1 and field.name in encoding.closed
    ]
    return found + statistics.measures(encoding.spans, constant)
