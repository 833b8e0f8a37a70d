"""The nodes: every id in either table, numbered in an order that does not depend on the order of the rows.

Two tables are made here. `links` has each id of the edges, and whether it is a `source` and a `target`.
`ids` adds those of the node table, with each id's position `node`, and whether it is `linked` and `listed`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ocgnn_scale.datasets.tables import ids, sides
from ocgnn_scale.datasets.tables.ids import IdColumn
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

BARELY = 0.1
"""Two sets of ids that share no more than this part of the smaller one are not about the same nodes."""

_ENDS = ("source", "target")


@dataclass(frozen=True)
class Identity:
    """The id columns, seen so that one node has one spelling in all of them."""

    ends: tuple[Column, Column]
    node_id: Column | None
    sides: str | None
    notes: list[str]


def join(column: Column, alias: str = "own") -> str:
    """SQL that gives each row the position, `alias`.node, of the id in `column`."""
    return f"JOIN ids AS {alias} ON {column.text} = {alias}.id"


def link(edges: Table, ends: Sequence[Column]) -> tuple[Column, Column]:
    """Make the table `links`. Returns the ends, respelled where they were written as floats."""
    _gather(edges, ends)
    source, target = (ids.respell(end) for end in _id_columns(edges, ends))
    if [source, target] != list(ends):
        _gather(edges, (source, target))
    return source, target


def identify(
    edges: Table, ends: tuple[Column, Column], listed: tuple[Table, Column] | None, remembered: str | None
) -> Identity:
    """Make the table `ids` from `links` and the `listed` nodes. `remembered` is about the two sides."""
    nodes = listed[0] if listed else None
    node_id = ids.respell(own_ids(*listed)) if listed else None
    found = Identity(ends, node_id, sides.decide(edges, ends, remembered), [])
    _number(edges, nodes, found.node_id)
    notes = ids.check_marks(
        _id_columns(edges, ends) + ([own_ids(nodes, node_id)] if nodes and node_id else [])
    )

    if ids.has_two_spellings(edges):
        source, target = (end.rewritten(ids.canonical(end.text)) for end in found.ends)
        node_id = node_id and node_id.rewritten(ids.canonical(node_id.text))
        found = replace(found, ends=(source, target), node_id=node_id)
        notes.append("ids that differ only in how their accents or their hex digits are written are one node")
    if found.sides == sides.SEPARATE:
        words = sides.words_for([end.name for end in ends])
        source, target = map(sides.prefixed, found.ends, words)
        node_id = sides.on_its_side(nodes, node_id, words) if nodes and node_id else None
        found = replace(found, ends=(source, target), node_id=node_id)
        notes.append(
            f"{edges.label}: the two sides are numbered separately, so their nodes are called {words[0]}:1, "
            f"{words[1]}:1 and so on; give --no-bipartite if they share their ids"
        )
    if found.ends != ends:
        _gather(edges, found.ends)
        _number(edges, nodes, found.node_id)
    compared = _compare(edges, nodes, found.node_id) if nodes and found.node_id else []
    return replace(found, notes=[*notes, *ids.check_near_twins(edges, nodes), *compared])


def own_ids(table: Table, column: Column) -> IdColumn:
    return IdColumn(table, column, f"(SELECT {column.text} AS id FROM {table.sql})")


def node_names(edges: Table) -> "pa.Array":
    """The ids in order: shorter first, so that "n9" comes before "n10"."""
    import pyarrow as pa

    names = edges.db.sql("SELECT id FROM ids ORDER BY node").to_arrow_table()
    return names.column(0).cast(pa.large_string()).combine_chunks()


def merge_repeats(nodes: Table, node_id: Column, used: Sequence[Column]) -> list[str]:
    """Keep one row of each node, provided that its rows agree in the `used` columns. Returns notes."""
    [(repeats,)] = nodes.select(f"count(*) - count(DISTINCT {node_id.sql})")
    if not repeats:
        return []
    for column in used:
        values = f"min({column.text}), max({column.text}), count({column.sql}) < count(*)"
        differ = f"count(DISTINCT {column.sql}) + (count({column.sql}) < count(*))::INTEGER > 1"
        group = f"GROUP BY {node_id.sql} HAVING {differ} ORDER BY 1 LIMIT 1"
        for name, one, other, has_gap in nodes.select(f"any_value({node_id.text}), {values}", group):
            raise InputError(
                f"{nodes.label}: node {shown(name)} is listed twice with different {shown(column.name)}, "
                f"{shown(one)} and {'an empty cell' if has_gap else shown(other)}; keep one row for each node"
            )
    firsts = f"SELECT min(rowid) FROM {nodes.sql} GROUP BY {node_id.sql}"
    nodes.db.execute(f"DELETE FROM {nodes.sql} WHERE rowid NOT IN ({firsts})")
    return [f"{nodes.label}: merged {repeats:,} repeated row(s)"]


def _id_columns(edges: Table, ends: Sequence[Column]) -> list[IdColumn]:
    named = zip(ends, _ENDS, strict=True)
    return [IdColumn(edges, end, f"(SELECT id FROM links WHERE {role})") for end, role in named]


def _gather(edges: Table, ends: Sequence[Column]) -> None:
    source, target = (end.text for end in ends)
    edges.db.execute(
        f"""CREATE OR REPLACE TABLE links AS
        SELECT id, bool_or(source) AS source, NOT bool_and(source) AS target
        FROM (SELECT {source} AS id, true AS source FROM {edges.sql}
            UNION ALL SELECT {target}, false FROM {edges.sql}) GROUP BY id"""
    )


def _number(edges: Table, nodes: Table | None, node_id: Column | None) -> None:
    rows = "SELECT id, source, target, false AS listed FROM links"
    if nodes and node_id:
        rows = f"""SELECT id, bool_or(source) AS source, bool_or(target) AS target, bool_or(listed) AS listed
            FROM ({rows} UNION ALL SELECT {node_id.text}, false, false, true FROM {nodes.sql}) GROUP BY id"""
    edges.db.execute(
        f"""CREATE OR REPLACE TABLE ids AS
        SELECT *, source OR target AS linked, row_number() OVER (ORDER BY strlen(id), id) - 1 AS node
        FROM ({rows})"""
    )


def _compare(edges: Table, nodes: Table, node_id: Column) -> list[str]:
    """Refuse tables that share few nodes. Returns notes on the nodes that only one of them has."""
    [(both, unlisted, unlinked, edge_example, node_example)] = edges.db.execute(
        """SELECT count(*) FILTER (linked AND listed), count(*) FILTER (NOT listed),
        count(*) FILTER (NOT linked), min(id) FILTER (NOT listed), min(id) FILTER (NOT linked) FROM ids"""
    ).fetchall()
    if both <= BARELY * (both + min(unlisted, unlinked)):
        column, example = shown(node_id.name), shown(node_example)
        found = f"no id in its column {column}, such as {example}, is"
        if both:
            found = (
                f"only {both:,} of the {both + unlinked:,} ids in its column {column}, and not {example}, are"
            )
        raise InputError(
            f"{nodes.label}: {found} in {edges.label}, which has {shown(edge_example)}; "
            "spell them alike, or name --id-column"
        )
    totals = "SELECT id FROM ids WHERE NOT linked AND lower(id) IN ('total', 'totals', 'sum', 'grand total')"
    nodes.refuse(node_id, f"{node_id.text} IN ({totals})", "is a row of totals and not a node; remove it")
    counts = {
        "have edges but no row of features, and get typical values": (unlisted, edge_example),
        "have a row of features but no edges": (unlinked, node_example),
    }
    return [
        f"{count:,} node(s), such as {shown(example)}, {what}"
        for what, (count, example) in counts.items()
        if count
    ]
