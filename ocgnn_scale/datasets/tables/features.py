"""From the values in the tables to the fields of a graph, through an encoding that is fitted or saved.

A node's features depend on its own row, its own edges, its partners' edges, the encoding and the date at
which the export ends.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import encoders, format1
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.edge_statistics import SIDES, EdgeStatistics
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.datasets.tables.measures import Measure, as_age, latest
from ocgnn_scale.datasets.tables.names import STEP_NAMES, key
from ocgnn_scale.datasets.tables.spellings import STEPS
from ocgnn_scale.datasets.tables.windows import extent
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import generations
from ocgnn_scale.graph.relation import RelationKey, side_name
from ocgnn_scale.system.threads import in_threads


@dataclass
class Described:
    """What one relation says about its nodes. Each list has the sources first, and then the targets."""

    key: RelationKey
    encoding: Encoding
    statistics: EdgeStatistics
    ends: dict[str, float]
    """The last date of each column of dates."""
    other_values: list[dict[str, NDArray[np.bool_]]]
    measures: list[list[Measure]] = field(default_factory=list)

    def sides(self, node_type: str) -> list[int]:
        return [side for side in (0, 1) if self.key[2 * side] == node_type]

    @property
    def time(self) -> Field | None:
        """The column that the schema calls the time, or else the first column of dates."""
        dates = [one for one in self.statistics.fields if one.kind == "date"]
        return next(
            (one for one in dates if one.name == self.encoding.roles.get("time")), dates[0] if dates else None
        )


def describe_relations(
    rows: dict[RelationKey, EdgeRows],
    encodings: dict[RelationKey, Encoding],
    sizes: dict[str, int],
    is_typed: bool,
    fit: bool,
) -> list[Described]:
    """With `fit`, the `encodings` have only their columns so far."""
    relations = []
    for name, encoding in encodings.items():
        statistics = EdgeStatistics(rows[name], (sizes.get(name[0], 0), sizes.get(name[2], 0)))
        periods, others = statistics.periods(), [statistics.other_values(side) for side in (0, 1)]
        for one, times in zip(statistics.fields, rows[name].values, strict=True):
            if one.kind == "date" and encoding.period and (span := extent(times)):
                # A few stray rows may touch many nodes. The export ends where its window does.
                periods[one.name] = periods[one.name][0], min(periods[one.name][1], float(span[1]))
        if fit and encoding.format > 1:
            spans = {column: max(end - start, 1.0) for column, (start, end) in periods.items()}
            closed = [column for column, nodes in others[0].items() if not nodes.any()]
            generation = (
                generations.LATEST if periods else int(is_typed)
            )  # the second adds only what needs dates
            encoding = replace(encoding, spans=spans, closed=closed, behavior=generation)
        ends = {column: end for column, (_, end) in periods.items()}
        relations.append(Described(name, encoding, statistics, ends, others))
    # The export has one end, however long ago a rare relation had its last row.
    for in_steps in (False, True):
        timed = [
            (one.ends, one.time.name)
            for one in relations
            if one.time and (one.time.style == STEPS.style) == in_steps
        ]
        last = max((ends[column] for ends, column in timed), default=0.0)
        for ends, column in timed:
            ends[column] = last
    for relation in relations:
        if relation.encoding.format > 1:
            relation.measures = _edge_measures(relation, rows[relation.key], is_typed)
    return relations


def encode(
    node_type: str,
    count: int,
    encoding: Encoding,
    cells: Sequence[Measure],
    relations: Sequence[Described],
    fit: bool,
) -> tuple[Encoding, dict[str, Any]]:
    """The encoding of one type, and its `x` with the fields that go with it. It is in the `relations`."""
    fields: dict[str, Any] = {}
    if encoding.format == 1:
        measures = format1.measures(encoding.node_fields, cells, relations[0].statistics)
    else:
        measures = _node_measures(encoding, cells, relations, fit)
        fields["row_counts"] = np.zeros((count, 2), np.float32)
        for relation in relations:
            for side in relation.sides(node_type):
                measures += relation.measures[side]
                fields["row_counts"][:, side] += relation.statistics.edges[side]
    if fit:
        fitted = list(in_threads(encoders.fit if encoding.format > 1 else format1.fit, measures))
        edge_fields = [one for relation in relations for one in relation.statistics.fields]
        encoding = replace(encoding, encoders=fitted, edge_fields=edge_fields)
    elif encoding.format > 1:
        unseen = [
            encoder.unseen(cell.values) for encoder, cell in zip(encoding.encoders, cells, strict=False)
        ]
        unseen += [
            np.any([relation.other_values[side][name] for side in relation.sides(node_type)], axis=0)
            & (name in relation.encoding.closed)
            for relation in relations
            for name in relation.other_values[0]
        ]
        if any(nodes.any() for nodes in unseen):
            fields["unseen"] = np.column_stack([np.sum(unseen, 0), np.argmax(unseen, 0)]).astype(np.int32)
    return encoding, fields | {
        "x": encoders.encode(encoding.encoders, measures, count),
        "feature_names": tuple(name for encoder in encoding.encoders for name in encoder.features),
    }


def _node_measures(
    encoding: Encoding, cells: Sequence[Measure], relations: Sequence[Described], fit: bool
) -> list[Measure]:
    """A node's dates count back from the edges' last date, or with no such date from their own last.

    Earlier releases took a column with a name such as "time" for steps, and so often fell back on a node
    column's own last date. Training still counts from there, so that their checkpoints get the same features.
    The encoder keeps how long before the end that was, and later exports count from as long before theirs.
    """
    dates = [
        (column, one.ends[column.name])
        for one in reversed(relations)
        for column in reversed(one.statistics.fields)
        if column.name in one.ends
    ]
    by_style = {column.style == STEPS.style: end for column, end in dates}
    by_name = {key(column.name) in STEP_NAMES: end for column, end in dates}

    def age(at: int, column: Field, cell: Measure) -> Measure:
        origin = by_name.get(key(column.name) in STEP_NAMES) or latest(cell.values)
        end = by_style.get(column.style == STEPS.style) or origin
        lag = None if fit else getattr(encoding.encoders[at], "lag", None)
        return as_age(cell, end, end - origin if lag is None else lag)

    return [
        age(at, one, cell) if one.kind == "date" else cell
        for at, (one, cell) in enumerate(zip(encoding.node_fields, cells, strict=True))
    ]


def _edge_measures(relation: Described, rows: EdgeRows, is_typed: bool) -> list[list[Measure]]:
    """Of the sources and of the targets. A plain list of pairs gives none: the model counts its edges."""
    (source, name, target), encoding, statistics = relation.key, relation.encoding, relation.statistics
    constant = [one.name for one in rows.fields if len(one.categories) == 1 and one.name in encoding.closed]
    if len(constant) == len(rows.fields) and not is_typed:
        return [[], []]
    sides = [
        statistics.named(side, relation.ends, encoding.spans, constant)
        | {"number of edges": statistics.edges[side]}
        for side in (0, 1)
    ]
    words = (side_name(name, target, True), side_name(name, source, False)) if is_typed else SIDES
    measures = [
        [Measure(f"{what} ({word})", row) for what, row in side.items()]
        for side, word in zip(sides, words, strict=True)
    ]
    if not encoding.behavior:
        return measures
    if encoding.behavior > generations.LATEST:
        raise InputError(
            "the model's table encoding has columns that this version lacks; upgrade ocgnn-scale"
        )

    from ocgnn_scale.datasets.tables.behavior import Behavior  # only now, as Numba is slow to import
    from ocgnn_scale.datasets.tables.histories import Clock

    clock = None
    if time := relation.time:
        clock = Clock(statistics.fields.index(time), relation.ends[time.name], encoding.spans[time.name])
    behavior = Behavior(rows, statistics.edges, clock, source == target, encoding.behavior)
    return [own + further for own, further in zip(measures, behavior.measures(sides, words), strict=True)]
