"""From the tables of each type and relation to their `Records`. A plain graph is the case of one each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import clocks, fields, identity, roles, survey
from ocgnn_scale.datasets.tables.encoding import FORMAT, Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.measures import stream
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.selection import looked_up
from ocgnn_scale.datasets.tables.spans import with_span
from ocgnn_scale.datasets.tables.survey import Columns, Tables
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.events import time_order
from ocgnn_scale.graph.records import Records, Rows, cells_of
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import Moment
from ocgnn_scale.system import memory
from ocgnn_scale.system.threads import in_threads

_COLUMNS_A_QUERY = 32
_FEW_ROWS = 100  # so many may all differ by chance


def record(
    tables: Tables,
    saved: SavedEncodings | None,
    sides: str | None,
    directed: bool,
    *,
    until: Moment | None = None,
    version: int = FORMAT,
    needs_features: bool = True,
) -> Records:
    """Read the tables as a model's `saved` encodings say, or else find what their columns hold."""
    is_growing = bool(saved and saved.is_growing)
    notes = _keep_known(tables, saved) if saved and saved.is_typed and not is_growing else []
    directed = directed or bool(saved and saved.whole.directed)
    blank = Encoding({}, [], directed, [], [], [], format=version)
    for columns in tables.relations.values():
        survey.find_ends(columns)
    if until is not None:
        notes += clocks.cut_tables(tables, until)

    may_be_timed = any(clocks.may_have_times(columns) for columns in tables.relations.values()) or is_growing
    ids, nodes = {}, {}
    positions: dict[tuple[RelationKey, int], NDArray[np.int32]] = {}
    of_nodes: list[str] = []  # notes, which follow those on the edges
    for name, listed in tables.types.items():
        places = [(one, side) for one in tables.relations for side in (0, 1) if one[2 * side] == name]
        ends = [tables.relations[one].end(side) for one, side in places]
        found = survey.find_nodes(ends, listed, sides, compare=not is_growing)
        ids[name] = (identity.node_names(found.db),)
        layout = replace(blank, roles={"sides": found.sides} if found.sides else {})
        nodes[name] = Rows(f"the type {name!r}", layout.to_json())
        if listed and found.node_id:
            of_nodes += survey.read_node_columns(listed, found.node_id, version)
            spare = _spare(listed, is_growing) if may_be_timed else []
            nodes[name] = _node_rows(listed, identity.join(found.node_id), layout, spare)
        of_nodes += found.notes
        positions |= zip(places, found.positions(), strict=True)

    edges = {}
    for one, columns in tables.relations.items():
        notes += survey.read_edge_columns(columns, version)
        both_ways = directed and one[0] == one[2] and _has_no_directions(columns.table, notes)
        spare = _spare(columns, is_growing) if may_be_timed else []
        own = {name: positions[one, side] for side, name in enumerate(identity.SIDES)}
        edges[one] = replace(_edge_rows(columns, own, blank, spare), both_ways=both_ways)
    if needs_features and not saved and len(nodes) + len(edges) == 2:
        [pairs], [only_type] = tables.relations.values(), tables.types.values()
        survey.require_features(pairs, only_type)
    return Records(ids, nodes, edges, directed, tables.roles, (*notes, *of_nodes))


def _keep_known(tables: Tables, saved: SavedEncodings) -> list[str]:
    """Leave out what the model was trained without. Returns notes."""
    notes = saved.unknown(tables.types, tables.relations)
    tables.relations = {one: columns for one, columns in tables.relations.items() if one in saved.relations}
    tables.types = {name: listed for name, listed in tables.types.items() if name in saved.types}
    tables.drop_unlinked()
    for name, listed in tables.types.items():
        if listed is None and saved.types[name].node_fields:
            raise InputError(f"the model needs a table of the nodes of type {name!r}; give it too")
    return notes


def _node_rows(listed: Columns, join: str, layout: Encoding, spare: list[Column]) -> Rows:
    table, read = listed.table, [reading.field for reading in listed.readings]
    time, cells = next(iter(clocks.node_clocks(listed, read)), None), _cells(listed, spare)
    since = np.nan_to_num(cells[cells_of(time.name)], nan=-np.inf) if time else np.full(table.rows, -np.inf)
    own = {"node": _positions(table, join), "since": since}
    if label := listed.taken["label"]:
        own["label"] = _texts(table, label)
    layout = replace(layout, roles=listed.roles | layout.roles, ignored=listed.ignored, node_fields=read)
    return _rows(listed, layout, own | cells, time)


def _edge_rows(columns: Columns, own: dict[str, Any], blank: Encoding, spare: list[Column]) -> Rows:
    """`own` has the sources and the targets, and gets the other columns that have a role."""
    table, clock = columns.table, columns.clock
    if weight := columns.taken["weight"]:
        value = fields.number_sql(table, weight)
        complaint = "is not a positive weight; correct it, or rename the column to make it a statistic"
        table.refuse(weight, f"NOT coalesce({value} BETWEEN 1e-30 AND 1e30, false)", complaint)
        own["weight"] = _filled(table, [value], np.float32)[0]
    if clock and table.row_sql != "rowid":
        own["row"] = _filled(table, [table.row_sql], np.int64)[0]
    if label := columns.taken.get(roles.EDGE_LABEL):
        own["label"] = _texts(table, label)
    if column := columns.taken.get(roles.EDGE_ID):
        own["id"] = _column(table, column.text).cast(pa.large_string()).combine_chunks()
    read = [reading.field for reading in columns.readings]
    layout = replace(blank, roles=columns.roles, ignored=columns.ignored, edge_fields=read)
    own |= _cells(columns, spare)
    if clock:
        _sort_by_time(own, cells_of(clock.field.name))
    rows = _rows(columns, layout, own, clock.field if clock else None)
    return replace(rows, parts=(with_span(rows, *rows.parts),)) if clock else rows


def _sort_by_time(part: dict[str, Any], time: str) -> None:
    """A window is then a slice of the rows, and nothing sorts them again. They keep their numbers."""
    if (order := time_order(part[time], keep_undated=True)) is not None:

        def in_order(cells: Any) -> Any:
            return looked_up(cells, order) if isinstance(cells, np.ndarray) else cells.take(order)

        for name, cells in zip(part, in_threads(in_order, part.values()), strict=True):
            part[name] = cells
        part.setdefault("row", order)


def _rows(columns: Columns, layout: Encoding, part: dict[str, Any], time: fields.Field | None) -> Rows:
    of_fields = {reading.column for reading in columns.readings}
    names = [c.name for c in columns.table.columns if c in of_fields or cells_of(c.name) in part]
    demanded = [name for name in names if key(name) in columns.wanted.features and not columns.saved]
    rows = Rows(columns.table.label, layout.to_json(), (pa.record_batch(part),), names, demanded)
    return replace(rows, time=time.name, in_steps=time.in_steps) if time else rows


def _cells(columns: Columns, spare: list[Column]) -> dict[str, Any]:
    """The values of each field, and the text of the `spare` columns."""
    table, valued = columns.table, [one for one in columns.readings if one.field.kind != "category"]
    cells: dict[str, Any] = {}
    for first in range(0, len(valued), _COLUMNS_A_QUERY):
        group = valued[first : first + _COLUMNS_A_QUERY]
        values = _filled(table, [], np.float64, group)
        cells |= {cells_of(one.field.name): row for one, row in zip(group, values, strict=True)}
    texts = {one.field.name: one.column for one in columns.readings if one.field.kind == "category"}
    texts |= {column.name: column for column in spare}
    return cells | {cells_of(name): _texts(table, column) for name, column in texts.items()}


def _spare(columns: Columns, is_growing: bool) -> list[Column]:
    """Columns that give no feature now, but repeat their values and may be categories at another moment."""
    if columns.saved:
        return [column for column in columns.barred if is_growing and column.stored != "LIST"]
    samples = columns.table.samples
    return [
        column
        for column in columns.unreadable
        if column.stored != "LIST" and not 0 < len(set(samples[column])) == len(samples[column]) > _FEW_ROWS
    ]


def _filled(
    table: Table, expressions: Sequence[str], dtype: Any, readings: Sequence[fields.Reading] = ()
) -> np.ndarray[Any, Any]:
    """[expressions and readings, rows] in the order of the table, which a query without a join keeps."""
    found, done = memory.allocate((len(expressions) + len(readings), table.rows), dtype), 0
    for batch in stream(table, expressions, "", readings):
        span = slice(done, done := done + len(batch[0]))
        for row, column in zip(found, batch, strict=True):
            row[span] = column
    return found


def _positions(table: Table, join: str) -> NDArray[np.int32]:
    """The node that the join gives each row. A join may return the rows in any order."""
    [(count, last)] = table.select("count(*), max(rowid)")
    found = memory.allocate(last + 1, np.int32)
    for rows, nodes in stream(table, [f"{table.sql}.rowid", "own.node"], join):
        found[rows] = nodes
    return found if count == last + 1 else found[_filled(table, ["rowid"], np.int64)[0]]


def _column(table: Table, sql: str) -> pa.ChunkedArray:
    return table.db.sql(f"SELECT {sql} FROM {table.sql}").to_arrow_table()[0]


def _texts(table: Table, column: Column) -> pa.DictionaryArray:
    # Whole numbers are quicker to tell apart before they are spelled out.
    cells = _column(table, column.sql if column.stored == "INTEGER" else column.text)
    coded = cells.dictionary_encode().combine_chunks()
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()), safe=False)


def _has_no_directions(links: Table, notes: list[str]) -> bool:
    """Whether the file says so. In a directed graph, each of its edges then goes both ways."""
    kind = links.find(["type"])  # Gephi's
    marked = kind and not links.select("1", f"WHERE lower({kind.text}) IS DISTINCT FROM 'undirected' LIMIT 1")
    if links.undirected or marked:
        notes.append(f"{links.label}: says that its edges have no direction, so each goes both ways")
    return bool(links.undirected or marked)
