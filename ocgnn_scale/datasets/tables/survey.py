"""What every column of the tables is for. `recording` reads them accordingly."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ocgnn_scale.datasets.tables import fields, identity, roles, summary, verdicts
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Field, Reading
from ocgnn_scale.datasets.tables.names import key, names_the_time, words
from ocgnn_scale.datasets.tables.roles import Roles
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.system import limits

PLAIN = (Graph.node_type, "edges", Graph.node_type)
"""The one relation of a plain table."""

NODE_TIME = "node time"
"""The role of the column that says since when a node exists. "time" is that of the edges."""

TIME_COLUMN = "time column"
"""The name that --time-column gave, where the table's column is called "time" in its place."""


@dataclass
class Columns:
    """One table's columns by their use, as far as that has been found."""

    table: Table
    wanted: Roles
    saved: Encoding | None
    """How a model reads this table."""
    time: str | None = None
    """The name of the column that the user calls the time."""
    renamed: str | None = None
    """What the file calls that column, if it was given a usual name."""
    settled: Reading | None = None
    """How the times were read to cut the table."""
    taken: dict[str, Column | None] = field(default_factory=dict)
    """Those that have a role, such as "source" or "label"."""
    readings: list[Reading] = field(default_factory=list)
    barred: dict[Column, str] = field(default_factory=dict)
    """Those that must not be features, and why."""

    @property
    def unreadable(self) -> list[Column]:
        """Those that might have been features, but hold nothing that makes one."""
        settled = {*self.taken.values(), *self.barred, *(reading.column for reading in self.readings)}
        return [column for column in self.table.columns if column not in settled]

    @property
    def roles(self) -> dict[str, str]:
        """What a model remembers: the name of the column in each role."""
        named = {role: column.name for role, column in self.taken.items() if column}
        dates = [one.field.name for one in self.readings if one.field.kind == "date"]
        time = self.time
        if "source" in named and self.clock and self.clock.field.name != dates[0]:
            time = self.clock.field.name
        times = {NODE_TIME if "id" in named else "time": time, TIME_COLUMN: self.renamed}
        return named | {role: name for role, name in times.items() if name}

    @property
    def ignored(self) -> list[str]:
        return sorted(self.wanted.ignored)

    @property
    def clock(self) -> Reading | None:
        """Of edges: the column that is called the time, or else the first column of dates."""
        name = self.time or self.wanted.remembered.get("time")
        dates = [one for one in self.readings if one.field.kind == "date"]
        named = [one for one in dates if one.field.name == name]
        usual = [one for one in dates if names_the_time(one.field.name) and not self.saved]
        return next(iter([*named, *usual, *dates]), None)

    def end(self, side: int) -> identity.End:
        column = self.taken[identity.SIDES[side]]
        assert column is not None
        return identity.End(self.table, column, side)

    def is_time(self, found: Field) -> bool:
        return found.kind == "date" and found.name == self.time


@dataclass
class Tables:
    types: dict[str, Columns | None]
    """A type has no table if it is known only from the edges."""
    relations: dict[RelationKey, Columns]
    roles: dict[str, str] = field(default_factory=dict)
    """Those of the two tables from which all of these were split."""

    def drop_unlinked(self) -> None:
        """Leave out the types that have neither a table nor a relation."""
        linked = {name for relation in self.relations for name in relation[::2]}
        self.types = {name: listed for name, listed in self.types.items() if listed or name in linked}


def wanted_roles(
    given: Mapping[str, str | None],
    saved: Encoding | None,
    ignored: Collection[str] = (),
    demanded: Collection[str] = (),
) -> Roles:
    kept = [field.column or field.name for field in (*saved.node_fields, *saved.edge_fields)] if saved else ()
    return Roles(
        dict.fromkeys(("source", "target", "weight", "id", "label")) | dict(given),
        saved.roles if saved else {},
        set(map(key, [*ignored, *(saved.ignored if saved else ())])),
        set(map(key, kept if saved else demanded)),
    )


def find_ends(edges: Columns) -> None:
    source, target = edges.wanted.ends(edges.table)
    edges.taken = {"source": source, "target": target, "weight": edges.wanted.weight(edges.table)}


def find_nodes(
    ends: Sequence[identity.End], listed: Columns | None, sides: str | None, compare: bool
) -> identity.Identity:
    """Number the nodes of one type, and find the roles in its table."""
    respelled = identity.link(listed.table.db if listed else ends[0].table.db, ends)
    if listed is None:
        return identity.identify(respelled, None, sides)
    node_id = listed.wanted.node_id(listed.table, [end.column.name for end in ends])
    found = identity.identify(respelled, (listed.table, node_id), sides, compare)
    listed.taken = {"id": node_id, "label": listed.wanted.label(listed.table, node_id)}
    return found


def read_edge_columns(edges: Columns, version: int) -> list[str]:
    """Say how to read the columns that have no role. Returns notes."""
    saved = edges.saved.edge_fields if edges.saved else None
    _read_others(edges, saved, limits.MAX_EDGE_CATEGORIES)
    if edges.clock:
        unused = [*edges.unreadable, *edges.barred]
        edges.taken[roles.EDGE_ID] = edges.wanted.edge_id(edges.table, unused)
        edges.taken[roles.EDGE_LABEL] = edges.wanted.edge_label(edges.table, unused)
        edges.barred = {
            column: why for column, why in edges.barred.items() if column not in edges.taken.values()
        }
    notes = _describe(edges, version)
    if len(edges.readings) > limits.MAX_EDGE_COLUMNS:
        raise InputError(
            f"{edges.table.label}: its columns and vectors hold {len(edges.readings):,} values for each "
            f"edge, and the limit is {limits.MAX_EDGE_COLUMNS:,}; leave some out with --ignore-column"
        )
    return notes


def read_node_columns(nodes: Columns, node_id: Column, version: int) -> list[str]:
    """Likewise. Afterwards the table has one row for each node."""
    table, saved = nodes.table, nodes.saved.node_fields if nodes.saved else None
    used = (
        nodes.wanted.others(table, list(nodes.taken.values()))[0]
        if saved is None
        else fields.columns_of(table, saved)
    )
    merged = identity.merge_repeats(
        table, node_id, list(dict.fromkeys(filter(None, [*used, nodes.taken["label"]])))
    )
    _read_others(nodes, saved, limits.MAX_NODE_CATEGORIES)
    return _describe(nodes, version) + merged


def require_features(edges: Columns, nodes: Columns | None) -> None:
    """A model that was given features and sees none would still train, and rank by the structure alone."""
    if nodes is None or not all(reading.is_constant for reading in (*nodes.readings, *edges.readings)):
        return
    unusable = [*nodes.unreadable, *(reading.column for reading in nodes.readings)]
    if lost := [column for column in unusable if words(column.name)[-1] not in ("name", "title", "id")]:
        raise InputError(
            f"{nodes.table.label}: gives no features: {summary.listed(lost)} {roles.UNREADABLE}; "
            "name a column with --feature-column to use it anyway, or with --ignore-column to go on without"
        )


def _read_others(columns: Columns, saved: Sequence[Field] | None, max_categories: int) -> None:
    table, wanted = columns.table, columns.wanted
    if saved is not None:
        settled = [one for one in saved if columns.settled and one == columns.settled.field]
        columns.readings = fields.recall(table, [one for one in saved if one not in settled])
        if columns.settled and settled:
            columns.readings.insert(saved.index(settled[0]), columns.settled)
        columns.barred = dict.fromkeys(columns.unreadable, roles.NOT_IN_MODEL)
        return
    free, columns.barred = wanted.others(table, set(columns.taken.values()))
    known = [columns.settled] if columns.settled else []
    free = [column for column in free if column not in [reading.column for reading in known]]
    found = [*known, *fields.discover(table, free, max_categories, wanted.features)]
    for reading in sorted(found, key=lambda reading: table.columns.index(reading.column)) if known else found:
        values = () if key(reading.column.name) in wanted.features else reading.field.categories
        if verdicts.are_splits(values):
            columns.barred[reading.column] = roles.SPLIT
        elif verdicts.are_verdicts(table, reading.column, values):
            columns.barred[reading.column] = roles.VERDICT
        else:
            columns.readings.append(reading)
    if empty := [column for column in columns.unreadable if key(column.name) in wanted.features]:
        raise InputError(f"{table.label}: {summary.listed(empty)} has no values; correct --feature-column")


def _describe(columns: Columns, version: int) -> list[str]:
    table, wanted = columns.table, columns.wanted
    unused = columns.barred | dict.fromkeys(columns.unreadable, roles.UNREADABLE)
    notes = summary.describe(table, columns.taken, columns.readings, unused) + wanted.notes(
        table, columns.taken
    )
    if not wanted.remembered:
        read = dict.fromkeys(reading.column for reading in columns.readings)
        if tiers := [
            c for c in read if verdicts.has_label_name(table, c) and key(c.name) not in wanted.features
        ]:
            notes.append(
                f"{table.label}: {summary.listed(tiers)} does not hold verdicts, so it is a feature; "
                "if it holds the labels, name it with --label-column"
            )
    if version == 1:
        columns.readings = [reading for reading in columns.readings if not reading.is_constant]
    return notes
