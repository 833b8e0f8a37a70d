"""The nodes of one type: every id in any table, numbered whatever the order of the rows.

Two tables are made here. `links` has each id of the edges, its `code`, and whether it is a `source` and a
`target`. `ids` adds those of the node table, with each id's position `node`, and whether it is `linked` and
`listed`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import ids, sides
from ocgnn_scale.datasets.tables.ids import IdColumn
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import memory

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

BARELY = 0.1
"""Two sets of ids that share no more than this part of the smaller one are not about the same nodes."""

SIDES = ("source", "target")

_BATCH_ROWS = 1 << 16


class End(NamedTuple):
    """A column of edges that holds ids of the type."""

    table: Table
    column: Column
    side: int
    """Its place in `SIDES`."""
    codes: NDArray[np.int32] | None = None
    """[rows] the `code` of each row's id, once the end is in the table `links`."""

    def seen_as(self, column: Column) -> "End":
        return self._replace(column=column)


@dataclass(frozen=True)
class Identity:
    """The id columns of one type, seen so that one node has one spelling in all of them."""

    db: "DuckDBPyConnection"
    ends: list[End]
    node_id: Column | None
    sides: str | None
    notes: list[str]

    def positions(self) -> list[NDArray[np.int32]]:
        """For each of the `ends`, the node of each row. These overwrite its codes."""
        linked = self.db.sql("SELECT code, node FROM ids WHERE linked").to_arrow_table()
        nodes = np.empty(len(linked), np.int32)
        nodes[linked["code"].to_numpy()] = linked["node"].to_numpy()
        found = [end.codes for end in self.ends if end.codes is not None]
        for codes in found:
            for rows in memory.row_chunks(len(codes), 64):
                codes[rows] = nodes[codes[rows]]
        return found


def join(column: Column, alias: str = "own", table: str = "ids") -> str:
    """SQL that gives each row the position, `alias`.node, of the id in `column`."""
    return f"JOIN {table} AS {alias} ON {column.text} = {alias}.id"


def link(db: "DuckDBPyConnection", ends: Sequence[End]) -> list[End]:
    """Make the table `links`. Returns the ends, respelled where they were written as floats."""
    ends = _gather(db, ends)
    respelled = [end.seen_as(ids.respell(_id_column(end))) for end in ends]
    is_same = [end.column for end in respelled] == [end.column for end in ends]
    return respelled if is_same else _gather(db, respelled)


def identify(
    ends: Sequence[End], listed: tuple[Table, Column] | None, remembered: str | None, compare: bool = True
) -> Identity:
    """Make the table `ids` from `links` and the `listed` nodes. `remembered` is about the two sides.

    Unless it is `sides.SHARED`, `ends` are the source and the target of one table. A type may have no ends.
    With `compare`, the listed nodes must be those that the edges are about.
    """
    nodes = listed[0] if listed else None
    edges = ends[0].table if ends else nodes
    assert edges is not None
    columns = [end.column for end in ends]
    node_id = ids.respell(own_ids(*listed)) if listed else None
    found = Identity(edges.db, list(ends), node_id, sides.decide(edges, columns, remembered), [])
    _number(edges, nodes, found.node_id)
    notes = ids.check_marks(
        [*map(_id_column, ends), *([own_ids(nodes, node_id)] if nodes and node_id else [])]
    )

    if ids.has_two_spellings(edges):
        canonical = [end.seen_as(end.column.rewritten(ids.canonical(end.column.text))) for end in ends]
        node_id = node_id and node_id.rewritten(ids.canonical(node_id.text))
        found = replace(found, ends=canonical, node_id=node_id)
        notes.append("ids that differ only in how their accents or their hex digits are written are one node")
    if found.sides == sides.SEPARATE:
        words = sides.words_for([column.name for column in columns])
        prefixed = [end.seen_as(sides.prefixed(end.column, words[end.side])) for end in found.ends]
        node_id = sides.on_its_side(nodes, node_id, words) if nodes and node_id else None
        found = replace(found, ends=prefixed, node_id=node_id)
        notes.append(
            f"{edges.label}: the two sides are numbered separately, so their nodes are called {words[0]}:1, "
            f"{words[1]}:1 and so on; give --no-bipartite if they share their ids"
        )
    if [end.column for end in found.ends] != columns:
        found = replace(found, ends=_gather(edges.db, found.ends))
        _number(edges, nodes, found.node_id)
    compared = _compare(edges, nodes, found.node_id) if compare and ends and nodes and found.node_id else []
    return replace(found, notes=[*notes, *ids.check_near_twins(edges, nodes), *compared])


def own_ids(table: Table, column: Column) -> IdColumn:
    return IdColumn(table, column, f"(SELECT {column.text} AS id FROM {table.sql})")


def node_names(db: "DuckDBPyConnection") -> "pa.Array":
    """The ids in order: shorter first, so that "n9" comes before "n10"."""
    import pyarrow as pa

    names = db.sql("SELECT id FROM ids ORDER BY node").to_arrow_table()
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


def _id_column(end: End) -> IdColumn:
    return IdColumn(end.table, end.column, f"(SELECT id FROM links WHERE {SIDES[end.side]})")


def _gather(db: "DuckDBPyConnection", ends: Sequence[End]) -> list[End]:
    """Make the table `links`. Returns the ends with their codes."""
    import pyarrow as pa

    from ocgnn_scale.datasets.tables.id_codes import IdCodes  # only now, as Numba is slow to import

    numbered, columns = IdCodes(), [memory.allocate(end.table.rows, np.int32) for end in ends]
    for end, codes in zip(ends, columns, strict=True):
        done = 0
        for batch in db.sql(f"SELECT {end.column.text} FROM {end.table.sql}").to_arrow_reader(_BATCH_ROWS):
            numbered.encode(batch[0], codes[done : (done := done + len(batch))])
    is_on_side = np.zeros((2, len(numbered.ids)), bool)
    for end, codes in zip(ends, columns, strict=True):
        for rows in memory.row_chunks(len(codes), 64):
            is_on_side[end.side][codes[rows]] = True
    links = {"id": numbered.ids, "code": np.arange(len(numbered.ids), dtype=np.int32)}
    db.execute("DROP TABLE IF EXISTS links")
    db.from_arrow(pa.table(links | dict(zip(SIDES, is_on_side, strict=True)))).create("links")
    return [end._replace(codes=codes) for end, codes in zip(ends, columns, strict=True)]


def _number(edges: Table, nodes: Table | None, node_id: Column | None) -> None:
    rows = "SELECT id, code, source, target, false AS listed FROM links"
    if nodes and node_id:
        rows = f"""SELECT id, max(code) AS code, bool_or(source) AS source, bool_or(target) AS target,
                bool_or(listed) AS listed
            FROM ({rows} UNION ALL SELECT {node_id.text}, NULL, false, false, true FROM {nodes.sql})
            GROUP BY id"""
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
