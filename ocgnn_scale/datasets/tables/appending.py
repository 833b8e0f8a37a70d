"""Adding an export to a store."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ocgnn_scale.datasets.catalog import is_schema
from ocgnn_scale.datasets.tables import from_schema
from ocgnn_scale.datasets.tables.encoding import Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.labels import with_labels
from ocgnn_scale.datasets.tables.load import read_tables
from ocgnn_scale.datasets.tables.merging import Appended, merged
from ocgnn_scale.datasets.tables.schema import Schema
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.records import Records
from ocgnn_scale.graph.store import extend_store
from ocgnn_scale.graph.times import Moment


def append_export(
    store: str | os.PathLike[str],
    edges: object,
    features: object = None,
    *,
    labels: object = None,
    entity: str | None = None,
    until: Moment | None = None,
    directed: bool = False,
    text_encoding: str | None = None,
    **columns: str | None,
) -> Appended:
    """Add an export to a store that was prepared from tables with times. See docs/time.md.

    `edges` is a schema, or a table as for `load_tables`, whose `source_column` and the like it takes too.
    The store gets all of the export or none of it, and rows that it has already are passed over.
    """
    given = {name.removesuffix("_column"): column for name, column in columns.items()}
    if unknown := given.keys() - {"source", "target", "weight", "id", "label", "time", "relation", "type"}:
        raise TypeError(f"append_export() got an unexpected keyword argument {min(unknown)!r}")
    label_column = given.pop("label", None) if labels is not None else None
    path = Path(edges).expanduser() if isinstance(edges, str | os.PathLike) else Path()
    added = Appended()

    def extend(stored: Records) -> Records:
        if directed and not stored.directed:
            raise InputError(f"{store}: was prepared without directions; prepare it again with --directed")
        is_plain = len(stored.ids) + len(stored.edges) == 2 and not stored.roles
        is_plain = is_plain and (not is_schema(path) or len(Schema(path).relations) == 1)
        saved = _growing(stored, is_plain)
        try:
            if is_schema(path):
                new = from_schema.read(path, saved, text_encoding, directed, until)
            else:
                options: dict[str, Any] = {"until": until, "entity": entity, "text_encoding": text_encoding}
                new = read_tables(edges, features, given=given, saved=saved, **options)
        except InputError as error:
            raise InputError(_about_the_store(str(error))) from None
        added.notes += map(_about_the_store, new.notes)
        found = merged(stored, _named_as(stored, new) if is_plain else new, added)
        if labels is not None:
            found = _labelled(found, saved, entity, labels, label_column, text_encoding, added)
        return found if added.edges or added.node_rows or labels is not None else stored

    extend_store(Path(store).expanduser(), extend)
    return added


def _growing(stored: Records, is_plain: bool) -> SavedEncodings:
    """A further export is read as the first one was."""
    types = {name: Encoding.from_json(rows.layout) for name, rows in stored.nodes.items()}
    relations = {name: Encoding.from_json(rows.layout) for name, rows in stored.edges.items()}
    if is_plain:
        return replace(SavedEncodings.fitted(types, relations, {}), is_growing=True)
    whole = Encoding(stored.roles, [], stored.directed, [], [], [])
    listed = {name: layout for name, layout in types.items() if stored.nodes[name].parts}
    return SavedEncodings({}, whole, listed, relations, is_growing=True)


def _named_as(stored: Records, new: Records) -> Records:
    """The one type and relation of a plain export, under the store's names."""
    [name], [relation] = stored.ids, stored.edges
    [ids], [nodes], [edges] = new.ids.values(), new.nodes.values(), new.edges.values()
    if nodes.parts and not stored.nodes[name].parts:
        raise InputError(f"{nodes.origin}: the store has no table of nodes; prepare it again, with one")
    return replace(new, ids={name: ids}, nodes={name: nodes}, edges={relation: edges})


def _labelled(
    records: Records,
    saved: SavedEncodings,
    entity: str | None,
    labels: object,
    label_column: str | None,
    text_encoding: str | None,
    added: Appended,
) -> Records:
    name = entity or next(iter([*records.labels, *records.ids]))
    if name not in records.ids:
        raise InputError(f"the entity {name!r} is no node type; choose one of {', '.join(records.ids)}")
    encoding = (saved.of_type(name) or saved.whole).to_json()
    nodes = Graph.from_edges([], ids=records.all_ids[name], encoding=encoding)
    nodes = with_labels(nodes, labels, label_column, text_encoding)
    added.notes += nodes.notes
    assert nodes.y is not None
    known = np.flatnonzero(nodes.y >= 0)
    return records.with_labels(name, records.all_ids[name].take(known), nodes.y[known], nodes.class_names)


def _about_the_store(message: str) -> str:
    return re.sub(
        r"\bthe model\b", "the store", message.replace("model was trained on", "model was prepared from")
    )
