"""The rows of a timed relation as its `Events`."""

from typing import Any

import numpy as np
import pyarrow as pa

from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.roles import EDGE_LABEL
from ocgnn_scale.datasets.tables.selection import Places, Selection, looked_up
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.events import EventColumn, Events, time_order
from ocgnn_scale.graph.records import Rows
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.system import memory


def events_of(
    key: RelationKey, rows: Rows, span: tuple[float, float], encoding: Encoding, places: list[Places]
) -> Events:
    """The dated rows within `span`. Those of one export in order of time are views of the records."""
    chosen = Selection.of_edges(rows, *span, numbered=True)
    clock, names, order = chosen.clock, chosen.table.column_names, time_order(chosen.times)
    assert clock is not None

    def ordered(values: Any) -> Any:
        return values if order is None else looked_up(values, order)

    times = ordered(chosen.times)
    if clock.in_steps:
        times = np.divide(times, clock.time_unit, out=memory.allocate(len(times), np.float64))
    columns = [
        EventColumn(one.name, one.kind, ordered(chosen.values(one)), tuple(one.categories))
        for one in encoding.edge_fields
        if not one.is_named(clock.name)
    ]
    own: dict[str, Any] = {"row_numbers": ordered(chosen.array("row", np.int64)) if "row" in names else order}
    if (weights := chosen.weights(encoding)) is not None:
        own["weight_name"] = encoding.roles["weight"]
        columns.append(EventColumn(own["weight_name"], "number", ordered(weights).astype(np.float64)))
    if "id" in names:
        ids = chosen.table["id"] if order is None else chosen.table["id"].take(order)
        own["ids"] = ids.chunk(0) if ids.num_chunks == 1 else ids.combine_chunks()
        if ids.null_count:  # an edge without an id goes by its row
            numbers = np.arange(len(ids)) if own["row_numbers"] is None else own["row_numbers"]
            own["ids"] = own["ids"].fill_null(pa.array(numbers).cast(ids.type))
    if "label" in names:
        try:
            labels, own["class_names"] = chosen.labels(chosen.layout.roles.get(EDGE_LABEL, "label"))
            own["y"] = ordered(labels)
        except InputError:
            if encoding.ranked == key[1]:  # where nodes are ranked, nothing needs the edges' labels
                raise
    sources, targets = (
        ordered(chosen.array(end, np.int32, place))
        for end, place in zip(("source", "target"), places, strict=True)
    )
    return Events(key, sources, targets, times, clock.in_steps, tuple(columns), **own)
