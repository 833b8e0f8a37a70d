"""The nodes: every id in either table, numbered in an order that does not depend on the order of the rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def join(column: Column, alias: str = "own") -> str:
    """SQL that gives each row the position, `alias`.node, of the id in `column`."""
    return f"JOIN ids AS {alias} ON {column.text} = {alias}.id"


def merge_repeats(nodes: Table, node_id: Column, used: Sequence[Column]) -> list[str]:
    """Keep one row of each node, provided that its rows agree in the `used` columns. Returns notes."""
    [(repeats,)] = nodes.select(f"count(*) - count(DISTINCT {node_id.sql})")
    if not repeats:
        return []
    for column in used:
        values = f"min({column.text}), max({column.text}), count({column.sql}) < count(*)"
        differ = f"count(DISTINCT {column.sql}) + (count({column.sql}) < count(*))::INTEGER > 1"
        group = f"GROUP BY {node_id.sql} HAVING {differ} ORDER BY 1 LIMIT 1"
        for name, one, other, has_gap in nodes.select(f"{node_id.text}, {values}", group):
            raise InputError(
                f"{nodes.label}: node {shown(name)} is listed twice with different {shown(column.name)}, "
                f"{shown(one)} and {'an empty cell' if has_gap else shown(other)}; keep one row for each node"
            )
    firsts = f"SELECT min(rowid) FROM {nodes.sql} GROUP BY {node_id.sql}"
    nodes.db.execute(f"DELETE FROM {nodes.sql} WHERE rowid NOT IN ({firsts})")
    return [f"{nodes.label}: merged {repeats:,} repeated row(s)"]


def number_nodes(edges: Table, ends: Sequence[Column], listed: tuple[Table, Column] | None) -> "pa.Array":
    """Make the table `ids`, and return them in order: shorter first, so that "n9" comes before "n10"."""
    import pyarrow as pa

    parts = [f"SELECT {end.text} AS id, true AS linked, false AS listed FROM {edges.sql}" for end in ends]
    if listed:
        nodes, node_id = listed
        parts.append(f"SELECT {node_id.text}, false, true FROM {nodes.sql}")
    edges.db.execute(
        f"""CREATE TABLE ids AS
        SELECT id, row_number() OVER (ORDER BY strlen(id), id) - 1 AS node,
            bool_or(linked) AS linked, bool_or(listed) AS listed
        FROM ({" UNION ALL ".join(parts)}) GROUP BY id"""
    )
    ids = edges.db.sql("SELECT id FROM ids ORDER BY node").to_arrow_table()
    return ids.column(0).cast(pa.large_string()).combine_chunks()


def compare(edges: Table, nodes: Table, node_id: Column) -> list[str]:
    """Refuse tables that share no node. Returns notes on the nodes that only one of them has."""
    [(both, unlisted, unlinked, edge_example, node_example)] = edges.db.execute(
        """SELECT count(*) FILTER (linked AND listed), count(*) FILTER (NOT listed),
        count(*) FILTER (NOT linked), min(id) FILTER (NOT listed), min(id) FILTER (NOT linked) FROM ids"""
    ).fetchall()
    if not both:
        raise InputError(
            f"{nodes.label}: no id in its column {shown(node_id.name)}, such as {shown(node_example)}, is "
            f"in {edges.label}, which has {shown(edge_example)}; spell them alike, or name --id-column"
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
