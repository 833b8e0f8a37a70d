"""Which column dates the rows of a table, and the table without its rows from some moment on.

Tables are cut before anything else looks at them, so that later rows decide no id, role or category.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from ocgnn_scale.datasets.tables import dates, fields, names
from ocgnn_scale.datasets.tables.fields import Field, Reading
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.survey import NODE_TIME, Columns, Tables
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.times import Moment, format_moment, parse_moment

NO_TIMES = "has no column of times, which --until and --window need; name one with --time-column"

_DATE = re.compile(r"\w+[-/. ]+\w+[-/., ]+\d")


def with_time(table: Table, column: Column) -> tuple[Table, str]:
    """The table, and the name in it of the column that the user calls the time.

    Bare numbers count as times only under a usual name, so another is replaced by "time".
    """
    if key(column.name) in names.STEP_NAMES or names.names_a_time(column.name) or table.find(["time"]):
        return table, column.name
    renamed = [replace(one, name="time") if one == column else one for one in table.columns]
    return replace(table, columns=renamed), "time"


def node_clocks(nodes: Columns, among: Sequence[Field]) -> list[Field]:
    """The field that says since when each node exists, if there is one."""
    named = nodes.time or nodes.wanted.remembered.get(NODE_TIME)
    wanted = [key(named)] if named else names.CREATION_NAMES
    return [one for one in among if one.kind == "date" and key(one.name) in wanted][:1]


def may_have_times(columns: Columns) -> bool:
    return bool(_date_columns(columns))


def moment_in(unit_of: Field, until: Moment) -> float:
    """`until` in the unit in which a field's times are held."""
    return parse_moment(until, unit_of.in_steps) * unit_of.time_unit


def cut_tables(tables: Tables, until: Moment) -> list[str]:
    """Keep the rows before `until`. A relation that has none does not exist yet. Returns notes."""
    found = {name: find_clock(columns) for name, columns in tables.relations.items()}
    kinds = {clock.field.in_steps for clock in found.values() if clock}
    of_nodes = [(listed, _node_clock(listed)) for listed in tables.types.values() if listed]
    kinds = kinds or {clock.field.in_steps for _, clock in of_nodes if clock}
    first = next(iter(tables.relations.values())).table.label
    require_one_kind(kinds, first)

    notes, earliest = [], []
    for name, clock in found.items():
        columns = tables.relations[name]
        if clock is None:
            notes.append(f"{columns.table.label}: has no times, so all of it is read")
            continue
        whole = columns.table
        [(undated, start)] = whole.select(f"count(*) - count({clock.sql}), min({clock.sql})")
        _cut(columns, clock, until, keep_undated=False)
        if undated:
            notes.append(f"{whole.label}: left out {undated:,} row(s) without a time, which may be later")
        if not columns.table.rows:
            earliest.append(format_moment((start or 0) / clock.field.time_unit, clock.field.in_steps))
            notes.append(f"{whole.label}: has no rows before {until}")
            del tables.relations[name]
    if not tables.relations:
        raise InputError(
            f"{first}: has no rows before {until}, as it begins at {earliest[0]}; correct --until"
        )
    tables.drop_unlinked()
    for listed, clock in of_nodes:
        if clock and clock.field.in_steps in kinds:
            _cut(listed, clock, until, keep_undated=True)
            if not listed.table.rows:
                raise InputError(
                    f"{listed.table.label}: by its column {clock.column.name!r} no node exists before "
                    f"{until}; correct --until, or leave the column out with --ignore-column"
                )
    return notes


def cut_whole(edges: Columns, until: Moment) -> None:
    """Cut a table that is yet to be split into relations, some of which may have no times."""
    if (clock := find_clock(edges)) and edges.table.select(
        "1", f"WHERE {clock.sql} < {moment_in(clock.field, until)!r} LIMIT 1"
    ):
        _cut(edges, clock, until, keep_undated=True)


def require_one_kind(in_steps: set[bool], origin: str) -> None:
    if not in_steps:
        raise InputError(f"{origin}: {NO_TIMES}")
    if len(in_steps) > 1:
        raise InputError(
            f"{origin}: some relations count time in steps and others in dates, so no one moment or window "
            "fits them all; write their times alike"
        )


def find_clock(edges: Columns) -> Reading | None:
    """The reading that `Columns.clock` will be, found without looking at the other columns."""
    candidates = _date_columns(edges)
    name = edges.time or edges.wanted.remembered.get("time")
    is_new = _saved_dates(edges) is None
    candidates.sort(key=lambda one: (one.name != name, not (is_new and names.names_the_time(one.name))))
    return next((found for column in candidates if (found := _dates_in(edges, column))), None)


def _node_clock(nodes: Columns) -> Reading | None:
    candidates = {column.name: column for column in _date_columns(nodes)}
    named = node_clocks(nodes, [Field(name, "date") for name in candidates])
    return _dates_in(nodes, candidates[named[0].name]) if named else None


def _saved_dates(columns: Columns) -> list[Field] | None:
    """None for a table that no model has read. One that is yet to be split has no fields of its own."""
    saved = [*columns.saved.edge_fields, *columns.saved.node_fields] if columns.saved else []
    if columns.saved is None or (not saved and columns.saved.roles.keys() & {"relation", "type"}):
        return None
    return [one for one in saved if one.kind == "date"]


def _date_columns(columns: Columns) -> list[Column]:
    """Those that a model reads as dates, or else those whose first cells look like dates."""
    table = columns.table
    if (saved := _saved_dates(columns)) is not None:
        return [column for one in saved if (column := table.find([key(one.column or one.name)]))]
    return [
        column
        for column in table.columns
        if column not in columns.taken.values()
        and key(column.name) not in columns.wanted.ignored
        and (
            column.stored == "TIME"
            or any(map(_DATE.match, table.samples[column][:8]))
            or dates.counted_spellings(table, column)
        )
        and columns.wanted.may_be_feature(table, column)
    ]


def _dates_in(columns: Columns, column: Column) -> Reading | None:
    table, saved = columns.table, _saved_dates(columns)
    if saved is not None:
        return fields.recall(table, [one for one in saved if key(one.name) == key(column.name)][:1])[0]
    try:
        readings = fields.discover(table, [column], 1)
    except InputError:  # another column may settle whether 01/02/2024 is in January
        readings = fields.discover(table, _date_columns(columns), 1)
    return next((one for one in readings if one.column == column and one.field.kind == "date"), None)


def _cut(columns: Columns, clock: Reading, until: Moment, *, keep_undated: bool) -> None:
    table = columns.table
    condition = f"WHERE coalesce({clock.sql} < $1, {keep_undated})"
    columns.table = table.subset(f"{table.sql}_cut", condition, [moment_in(clock.field, until)])
    columns.settled = clock  # the rows that are left may no longer tell 01/02/2024 from 02/01/2024
    table.db.execute(f"DROP TABLE {table.sql}")
