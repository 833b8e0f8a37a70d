"""What every column of the edge table and the node table is for. `load` builds the graph from the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ocgnn_scale.datasets.tables import fields, identity, roles, summary, verdicts
from ocgnn_scale.datasets.tables.fields import Field, Reading
from ocgnn_scale.datasets.tables.names import key, words
from ocgnn_scale.datasets.tables.roles import Roles
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import limits


@dataclass
class Columns:
    """One table's columns by their use."""

    table: Table
    taken: dict[str, Column | None]
    """Those that have a role, such as "source" or "label"."""
    readings: list[Reading] = field(default_factory=list)
    barred: dict[Column, str] = field(default_factory=dict)
    """Those that must not be features, and why."""

    @property
    def unreadable(self) -> list[Column]:
        """Those that might have been features, but hold nothing that makes one."""
        settled = {*self.taken.values(), *self.barred, *(reading.column for reading in self.readings)}
        return [column for column in self.table.columns if column not in settled]


@dataclass(frozen=True)
class Survey:
    edges: Columns
    nodes: Columns | None
    identity: identity.Identity
    notes: list[str]

    @property
    def roles(self) -> dict[str, str]:
        """What a model remembers: the name of the column in each role, and whether there are two sides."""
        taken = self.edges.taken | (self.nodes.taken if self.nodes else {})
        sides = {"sides": self.identity.sides} if self.identity.sides else {}
        return {role: column.name for role, column in taken.items() if column} | sides


def survey(
    links: Table,
    nodes: Table | None,
    wanted: Roles,
    sides: str | None,
    saved: tuple[Sequence[Field], Sequence[Field]] | None,
) -> Survey:
    """Find the roles, number the nodes, and say how to read the rest.

    `saved` are a model's fields, of the edges and of the nodes.
    Afterwards the node table has one row for each node.
    """
    ends = wanted.ends(links)
    edges = Columns(links, {"source": ends[0], "target": ends[1], "weight": wanted.weight(links)})
    respelled = identity.link(links, ends)
    node_id = wanted.node_id(nodes, [end.name for end in ends]) if nodes else None
    found = identity.identify(links, respelled, (nodes, node_id) if nodes and node_id else None, sides)

    _read_others(edges, wanted, saved and saved[0], limits.MAX_EDGE_CATEGORIES)
    if len(edges.readings) > limits.MAX_EDGE_COLUMNS:
        raise InputError(
            f"{links.label}: its columns and vectors hold {len(edges.readings):,} values for each edge, "
            f"and the limit is {limits.MAX_EDGE_COLUMNS:,}; leave some out with --ignore-column"
        )
    notes = _describe(edges, wanted)
    if not (nodes and node_id and found.node_id):
        return Survey(edges, None, found, notes + found.notes)

    label = wanted.label(nodes, node_id)
    listed = Columns(nodes, {"id": node_id, "label": label})
    used = fields.columns_of(nodes, saved[1]) if saved else wanted.others(nodes, [node_id, label])[0]
    merged = identity.merge_repeats(nodes, found.node_id, list(dict.fromkeys(filter(None, [*used, label]))))
    _read_others(listed, wanted, saved and saved[1], limits.MAX_NODE_CATEGORIES)
    return Survey(edges, listed, found, notes + _describe(listed, wanted) + merged + found.notes)


def require_features(found: Survey) -> None:
    """A model that was given features and sees none would still train, and rank by the structure alone."""
    nodes = found.nodes
    if nodes is None or not all(reading.is_constant for reading in (*nodes.readings, *found.edges.readings)):
        return
    unusable = [*nodes.unreadable, *(reading.column for reading in nodes.readings)]
    if lost := [column for column in unusable if words(column.name)[-1] not in ("name", "title", "id")]:
        raise InputError(
            f"{nodes.table.label}: gives no features: {summary.listed(lost)} {roles.UNREADABLE}; "
            "name a column with --feature-column to use it anyway, or with --ignore-column to go on without"
        )


def _read_others(columns: Columns, wanted: Roles, saved: Sequence[Field] | None, max_categories: int) -> None:
    table = columns.table
    if saved is not None:
        columns.readings = fields.recall(table, saved)
        columns.barred = dict.fromkeys(columns.unreadable, roles.NOT_IN_MODEL)
        return
    free, columns.barred = wanted.others(table, set(columns.taken.values()))
    for reading in fields.discover(table, free, max_categories, wanted.features):
        values = () if key(reading.column.name) in wanted.features else reading.field.categories
        if verdicts.are_splits(values):
            columns.barred[reading.column] = roles.SPLIT
        elif verdicts.are_verdicts(table, reading.column, values):
            columns.barred[reading.column] = roles.VERDICT
        else:
            columns.readings.append(reading)
    if empty := [column for column in columns.unreadable if key(column.name) in wanted.features]:
        raise InputError(f"{table.label}: {summary.listed(empty)} has no values; correct --feature-column")


def _describe(columns: Columns, wanted: Roles) -> list[str]:
    table = columns.table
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
    return notes
