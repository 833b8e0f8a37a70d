"""From a table of edges and a table of nodes to a graph."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ocgnn_scale import progress
from ocgnn_scale.datasets.tables import by_column, clocks, format1, identity, sides
from ocgnn_scale.datasets.tables.assembly import View, graph_of, saved_encodings
from ocgnn_scale.datasets.tables.encoding import FORMAT, SavedEncodings
from ocgnn_scale.datasets.tables.labels import with_labels
from ocgnn_scale.datasets.tables.names import key
from ocgnn_scale.datasets.tables.recording import record
from ocgnn_scale.datasets.tables.roles import EDGE_LABEL, Roles
from ocgnn_scale.datasets.tables.survey import PLAIN, TIME_COLUMN, Columns, Tables, wanted_roles
from ocgnn_scale.datasets.tables.table import Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.datasets.tables.workspace import Workspace, workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.records import Records
from ocgnn_scale.graph.times import Duration, Moment
from ocgnn_scale.system import limits


def load_tables(
    edges: object,
    features: object = None,
    *,
    labels: object = None,
    source_column: str | None = None,
    target_column: str | None = None,
    id_column: str | None = None,
    weight_column: str | None = None,
    label_column: str | None = None,
    time_column: str | None = None,
    relation_column: str | None = None,
    type_column: str | None = None,
    entity: str | None = None,
    until: Moment | None = None,
    window: Duration | None = None,
    ignore_columns: Collection[str] = (),
    feature_columns: Collection[str] = (),
    directed: bool = False,
    bipartite: bool | None = None,
    text_encoding: str | None = None,
    encoding: dict[str, Any] | None = None,
) -> Graph:
    """Read a graph from a table with a row for each edge and, optionally, one with a row for each node.

    Each table is a data frame, a path, or a list of those, which are its parts. A path may name a file, a
    folder, a pattern or an archive; docs/tables.md lists the formats. `labels` is a third table, of ids and
    their labels. Columns that are not named here are found by their names and values, and `Graph.notes` says
    what was taken for what. `bipartite` says whether the sources and the targets are numbered separately.
    To score with a trained model, pass the `encoding` of its training graph: it gives the same features.

    `relation_column` splits the edges into relations, and `type_column` the nodes into types, of which
    `entity` is the one to rank. For a table of each, write a schema: see docs/relations.md.

    Nothing at or after `until` is read, and only the edges of the last `window`: see docs/time.md.
    """
    given = {"source": source_column, "target": target_column, "weight": weight_column, "id": id_column}
    given |= {"label": label_column if labels is None else None, "time": time_column}
    given |= {"relation": relation_column, "type": type_column}
    records = read_tables(
        edges,
        features,
        given=given,
        ignored=_as_list(ignore_columns),
        demanded=_as_list(feature_columns),
        label_elsewhere=None if labels is None else label_column,
        directed=directed,
        bipartite=bipartite,
        text_encoding=text_encoding,
        saved=saved_encodings(encoding),
        version=1 if encoding == format1.FIT_AFRESH else FORMAT,
        until=until,
        entity=entity,
    )
    graph = graph_of(records, encoding, View(until, window, entity, is_fresh=True))
    return graph if labels is None else with_labels(graph, labels, label_column, text_encoding)


def read_tables(
    edges: object,
    features: object = None,
    *,
    given: dict[str, str | None] | None = None,
    ignored: Sequence[str] = (),
    demanded: Sequence[str] = (),
    label_elsewhere: str | None = None,
    directed: bool = False,
    bipartite: bool | None = None,
    text_encoding: str | None = None,
    saved: SavedEncodings | None = None,
    version: int = FORMAT,
    until: Moment | None = None,
    entity: str | None = None,
    needs_features: bool = True,
) -> Records:
    """The rows that `load_tables` builds its graph from. `given` names the columns of some roles.

    `label_elsewhere` is the label's name in a file of labels: a copy of it here must not become a feature.
    """
    if both := [name for name in demanded if key(name) in map(key, ignored)]:
        raise InputError(
            f"the column {both[0]!r} is named both as a feature and as one to ignore; choose one"
        )
    whole = saved.whole if saved else None
    roles = wanted_roles(given or {}, whole, [*ignored, *filter(None, [label_elsewhere])], demanded)
    named = [role for role in by_column.ROLES if roles.given.get(role) or role in roles.remembered]
    if saved and saved.is_typed and not named:
        raise InputError(
            "the model was trained on a schema; give the later tables in one too, with --dataset"
        )
    if named and bipartite:
        raise InputError(f"--bipartite does not go with --{named[0]}-column; describe the types in a schema")
    two_sides = None if bipartite is None else sides.SEPARATE if bipartite else sides.SHARED

    with workspace(text_encoding) as space, progress.bar("Reading tables", None):
        links = space.load(edges, "edges", limits.MAX_EDGE_COLUMNS, roles.header_names)
        nodes, notes = _load_nodes(space, features, links, roles)
        roles = _with_edge_label(roles, links, nodes, entity or (whole.ranked if whole else None))
        if nodes is None and not (saved and saved.is_growing and "type" not in named):
            _refuse_missing_nodes(roles, saved)
        roles.check_named(ignored, "to ignore", [links, nodes] if nodes else [links])
        roles.check_named(demanded, "to make a feature of", [links, nodes] if nodes else [links])
        pairs, listed = (
            _with_time(Columns(links, roles, whole)),
            Columns(nodes, roles, whole) if nodes else None,
        )
        tables = Tables({PLAIN[0]: listed}, {PLAIN: pairs})
        if named and (saved is None or saved.is_typed):  # a model reads tables as it read its own
            if until is not None:
                clocks.cut_whole(pairs, until)
            _refuse_two_sides(pairs, named, two_sides)
            notes += [*links.notes, *(nodes.notes if nodes else ())]
            tables, two_sides = by_column.split(pairs, listed, saved), sides.SHARED
        elif whole and not two_sides:
            two_sides = whole.roles.get("sides", None if links.bipartite else sides.SHARED)
        needs_features = needs_features and entity != PLAIN[1]
        records = record(
            tables, saved, two_sides, directed, until=until, version=version, needs_features=needs_features
        )
    return replace(records, notes=(*notes, *records.notes))


def _with_edge_label(roles: Roles, links: Table, nodes: Table | None, entity: str | None) -> Roles:
    """Where a relation may be ranked, --label-column may name a column of the edges."""
    name = roles.given["label"]
    if not (name and entity and links.find([key(name)])):
        return roles
    if entity != PLAIN[1] and nodes and nodes.find([key(name)]):
        return roles
    return replace(roles, given=roles.given | {"label": None, EDGE_LABEL: name})


def _with_time(pairs: Columns) -> Columns:
    given, remembered = pairs.wanted.given.get("time"), pairs.wanted.remembered
    if name := given or remembered.get(TIME_COLUMN):
        column = pairs.table.require_flagged(name, "name the column of times with --time-column")
        pairs.table, pairs.time = clocks.with_time(pairs.table, column)
        pairs.renamed = column.name if pairs.time != column.name else None
        if not (pairs.saved or ((clock := clocks.find_clock(pairs)) and clock.field.name == pairs.time)):
            raise InputError(f"{pairs.table.label}: {shown(name)} holds no times; correct --time-column")
    return pairs


def _refuse_two_sides(pairs: Columns, named: Sequence[str], two_sides: str | None) -> None:
    """Without types, user 1 and item 1 would become one node."""
    if "type" in named or two_sides or pairs.saved:
        return
    ends = pairs.wanted.ends(pairs.table)
    identity.link(pairs.table.db, [identity.End(pairs.table, end, side) for side, end in enumerate(ends)])
    if sides.decide(pairs.table, ends, None) == sides.SEPARATE:
        raise InputError(
            f"{pairs.table.label}: its sources and its targets seem to be numbered separately; give their "
            "types with --type-column or in a schema, or give --no-bipartite if they share their ids"
        )


def _as_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _load_nodes(
    space: Workspace, features: object, links: Table, roles: Roles
) -> tuple[Table | None, list[str]]:
    """The table of nodes, and notes. A file such as GraphML brings its own."""
    notes = []
    if features is not None:
        nodes = space.load(features, "nodes", limits.MAX_NODE_COLUMNS, roles.header_names)
        if any(len(frame) > 1 for frame in space.exported_nodes):
            notes.append(f"{links.label}: its nodes' attributes are not used, since {nodes.label} is given")
        return nodes, notes
    if space.exported_nodes:
        nodes = space.load(space.exported_nodes, "nodes", limits.MAX_NODE_COLUMNS)
        return replace(nodes, label=f"{links.label} (nodes)", parts=()), notes
    return None, notes


def _refuse_missing_nodes(roles: Roles, saved: SavedEncodings | None) -> None:
    named = roles.given["id"] or roles.given["label"] or roles.given.get("type")
    if named or (saved and (saved.whole.node_fields or "type" in roles.remembered)):
        needs = "--id-column, --type-column and --label-column need" if named else "the model needs"
        raise InputError(f"{needs} a table of nodes; give it with --features")
