"""One table of edges as several relations, and one table of nodes as several types, by a column of each."""

from collections.abc import Sequence
from dataclasses import replace

from ocgnn_scale.datasets.tables import identity, sides
from ocgnn_scale.datasets.tables.encoding import Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.roles import EDGE_ID, EDGE_LABEL
from ocgnn_scale.datasets.tables.survey import PLAIN, Columns, Tables, wanted_roles
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.invariants import check_counts
from ocgnn_scale.graph.relation import is_reversed_copy

ROLES = ("relation", "type")


def split(edges: Columns, nodes: Columns | None, saved: SavedEncodings | None) -> Tables:
    """Roles are found on the whole tables. Each part then has the columns that its own rows fill."""
    links, wanted = edges.table, edges.wanted
    ends = wanted.ends(links)
    relation = _splitter(edges, "relation")
    taken = {"source": ends[0], "target": ends[1], "weight": wanted.weight(links), "relation": relation}
    types, of_ends, joins = [PLAIN[0]], ["0", "0"], ""
    tables = Tables({PLAIN[0]: None}, {})
    if nodes:
        linked = identity.link(links.db, [identity.End(links, end, side) for side, end in enumerate(ends)])
        node_id = wanted.node_id(nodes.table, [end.name for end in ends])
        kind = _splitter(nodes, "type")
        own = {"id": node_id, "label": wanted.label(nodes.table, node_id), "type": kind}
        types = _values(nodes.table, kind, PLAIN[0])
        check_counts(len(types), 0, nodes.table.label)
        tables.types = {}
        for number, name in enumerate(types):
            rows = _rows(
                nodes.table, f"nodes{number}", f"WHERE {kind.text} = $1" if kind else "", [name] * bool(kind)
            )
            tables.types[name] = _part(nodes, rows, own, name, saved.of_type(name) if saved else None)
        if kind:
            of_ends, joins = _types_of_ends(linked, nodes.table, node_id, kind, types)
        taken |= own

    names = _values(links, relation, PLAIN[1])
    check_counts(1, len(names), links.label)
    kept = ", ".join(column.sql for column in links.columns)
    # One sort by relation lets each part skip the others' rows, however many parts there are.
    links.db.execute(
        f"""CREATE TABLE sorted AS SELECT {kept}, {links.sql}.{links.row_sql} AS first_row,
        {of_ends[0]} AS source_type, {of_ends[1]} AS target_type,
        list_position($1, {relation.text if relation else "$1[1]"}) - 1 AS relation FROM {links.sql} {joins}
        ORDER BY relation, source_type, target_type, first_row""",
        [names],
    )
    found = links.db.sql(
        "SELECT DISTINCT source_type, relation, target_type FROM sorted ORDER BY ALL"
    ).fetchall()
    keys = {
        (types[source], names[name], types[target]): (source, name, target) for source, name, target in found
    }
    check_counts(len(types), len(keys), links.label)
    of_edges = {role: taken[role] for role in ("source", "target", "weight", "relation")}
    for number, (found_key, codes) in enumerate(keys.items()):
        if is_reversed_copy(found_key, keys):
            raise InputError(
                f"{links.label}: the relation {shown(found_key[1])} is named as the reverse of another; "
                "remove its rows if they are copies, as both directions are held anyway, or else rename it"
            )
        chosen = "WHERE source_type = $1 AND relation = $2 AND target_type = $3"
        rows = _rows(replace(links, sql="sorted", row_sql="first_row"), f"edges{number}", chosen, codes)
        source, name, target = found_key
        title = f"{name} from {source} to {target}" if len(types) > 1 else name
        tables.relations[found_key] = _part(
            edges, rows, of_edges, title, saved.of_relation(found_key) if saved else None
        )
    links.db.execute(f"DROP TABLE sorted; DROP TABLE {links.sql}")
    tables.roles = edges.roles | {role: column.name for role, column in taken.items() if column}
    return tables


def _splitter(columns: Columns, role: str) -> Column | None:
    """The column of a role in `ROLES`, if the user names one or the model remembers one."""
    if not (name := columns.wanted.given.get(role) or columns.wanted.remembered.get(role)):
        return None
    column = columns.table.require_flagged(name, f"name the column of each row's {role} with --{role}-column")
    columns.table.refuse(
        column, f"{column.sql} IS NULL", f"where a {role} belongs; fill it in or remove the row"
    )
    return column


def _values(table: Table, column: Column | None, default: str) -> list[str]:
    """In the order in which they first appear."""
    if column is None:
        return [default]
    return [value for (value,) in table.select(column.text, "GROUP BY 1 ORDER BY min(rowid)")]


def _types_of_ends(
    ends: Sequence[identity.End], nodes: Table, node_id: Column, kind: Column, types: list[str]
) -> tuple[list[str], str]:
    """SQL for the position among `types` of a row's source and of its target, and the joins that it needs."""
    named = [sides.side_of(end.column.name, types) for end in ends]
    if named[0] and named[1] and named[0] != named[1]:  # such as customer_id and merchant_id
        return [str(types.index(named[0])), str(types.index(named[1]))], ""
    found = identity.identify(ends, (nodes, node_id), sides.SHARED)
    assert found.node_id is not None
    nodes.db.execute(
        f"""CREATE TABLE kinds AS SELECT DISTINCT {found.node_id.text} AS id,
        list_position($1, {kind.text}) - 1 AS kind FROM {nodes.sql}""",
        [types],
    )
    twice = "SELECT id, min(kind), max(kind) FROM kinds GROUP BY id HAVING count(*) > 1 ORDER BY id LIMIT 1"
    for name, one, other in nodes.db.execute(twice).fetchall():
        raise InputError(
            f"{nodes.label}: {shown(name)} is the id of both a {shown(types[one])} and a "
            f"{shown(types[other])}, so an edge could mean either; use a schema, where ids belong to a type"
        )
    for table, column, *_ in found.ends:
        complaint = f"has no row in {nodes.label}, and so no type; add the row, or use a schema"
        table.refuse(column, f"{column.text} NOT IN (SELECT id FROM kinds)", complaint)
    aliases = ["source", "target"]
    joins = (
        f"JOIN kinds AS {alias} ON {end.column.text} = {alias}.id"
        for alias, end in zip(aliases, found.ends, strict=True)
    )
    return [f"{alias}.kind" for alias in aliases], " ".join(joins)


def _rows(table: Table, sql: str, condition: str, parameters: Sequence[object]) -> Table:
    return replace(table.subset(sql, condition, parameters), parts=table.parts or ((0, table.label),))


def _part(
    whole: Columns, rows: Table, taken: dict[str, Column | None], title: str, saved: Encoding | None
) -> Columns:
    needed = {key(field.column) for field in (*saved.node_fields, *saved.edge_fields)} if saved else ()
    [counts] = rows.select(", ".join(f"count({column.sql})" for column in rows.columns))
    splitters = [taken.get(role) for role in ROLES]
    columns = [
        column
        for column, count in zip(rows.columns, counts, strict=True)
        if column not in splitters and (count or key(column.name) in needed or column == taken.get("weight"))
    ]
    given = {role: column.name for role, column in taken.items() if column and column in columns}
    given |= {role: name for role in (EDGE_ID, EDGE_LABEL) if (name := whole.wanted.given.get(role))}
    roles = wanted_roles(given, saved, whole.wanted.ignored, whole.wanted.features)
    table = replace(rows, label=f"{rows.label} ({title})", columns=columns, notes=())
    time = whole.time if whole.time and table.find([key(whole.time)]) else None
    settled = whole.settled if whole.settled and whole.settled.column in columns else None
    return Columns(table, roles, saved, time, settled=settled)
