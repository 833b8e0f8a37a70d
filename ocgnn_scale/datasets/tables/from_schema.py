"""The tables that a schema names, as a graph."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ocgnn_scale import progress
from ocgnn_scale.datasets.tables import clocks, sides
from ocgnn_scale.datasets.tables.encoding import Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.recording import record
from ocgnn_scale.datasets.tables.schema import Entry, Schema
from ocgnn_scale.datasets.tables.survey import Columns, Tables, wanted_roles
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.datasets.tables.workspace import Workspace, workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.records import Records
from ocgnn_scale.graph.times import Moment
from ocgnn_scale.system import limits

_KEYS_FOR_FLAGS = {
    r"--(id|label|weight|source|target|time|ignore)-column": r"the key \1",
    r"name a column with --feature-column to use it anyway, or with": "name it with",
    r" and --feature-column": "",
}


def read(
    path: Path,
    saved: SavedEncodings | None,
    text_encoding: str | None,
    directed: bool,
    until: Moment | None = None,
) -> Records:
    schema = Schema(path)
    if saved and not saved.is_typed and len(schema.types) + len(schema.relations) > 2:
        raise InputError(
            f"{path}: has several types or relations, but the model is for one; train on the schema"
        )
    with workspace(text_encoding) as space, progress.bar("Reading tables", None):
        tables = Tables({}, {})
        for number, (name, entry) in enumerate(schema.types.items()):
            known = saved.of_type(name) if saved else None
            tables.types[name] = _load(space, schema, entry, f"nodes{number}", known) if entry.files else None
        for number, (relation, entry) in enumerate(schema.relations.items()):
            known = saved.of_relation(relation) if saved else None
            tables.relations[relation] = _load(space, schema, entry, f"edges{number}", known)
        loaded = [*tables.types.values(), *tables.relations.values()]
        with blaming(path):
            records = record(tables, saved, sides.SHARED, directed, until=until)
    for entry, columns in zip([*schema.types.values(), *schema.relations.values()], loaded, strict=True):
        if (
            columns
            and columns.time
            and not saved
            and columns.settled is None
            and not any(columns.is_time(one.field) for one in columns.readings)
        ):
            raise schema.mistake(
                f"{entry.place}.time",
                f"names {shown(entry.columns['time'])}, which holds no times; correct it",
            )
    return replace(records, notes=tuple(map(_in_schema_terms, records.notes)))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Let an error name the schema, and its keys in place of flags."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {_in_schema_terms(str(error))}") from None


def _load(space: Workspace, schema: Schema, entry: Entry, sql: str, saved: Encoding | None) -> Columns:
    is_edges = sql.startswith("edges")
    limit = limits.MAX_EDGE_COLUMNS if is_edges else limits.MAX_NODE_COLUMNS
    try:
        table = space.load(entry.files, sql, limit, [*entry.columns.values(), *entry.ignored])
    except InputError as error:
        raise schema.mistake(f"{entry.place}.file:", str(error)) from None
    # What a model does not read may be gone from a later export.
    optional = ("ignore", "label", *["id"] * is_edges) if saved else ()
    named = {}
    for role, name in [*entry.columns.items(), *(("ignore", name) for name in entry.ignored)]:
        try:
            named[role] = table.require_flagged(name, "correct the name")
        except InputError as error:
            if role not in optional:
                raise schema.mistake(f"{entry.place}.{role}:", str(error)) from None

    # An edge's own id and label say nothing of its nodes.
    own = {f"edge {role}": named.pop(role).name for role in ("id", "label") if is_edges and role in named}
    time = None
    if "time" in named:
        table, time = clocks.with_time(table, named.pop("time"))
    given = {role: column.name for role, column in named.items() if role != "ignore"}
    return Columns(
        table,
        wanted_roles(given | own, saved, [*entry.ignored, *own.values()]),
        saved,
        time=time,
    )


def _in_schema_terms(message: str) -> str:
    for flag, words in _KEYS_FOR_FLAGS.items():
        message = re.sub(flag, words, message)
    return message
