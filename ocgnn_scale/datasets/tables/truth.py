"""The truth of a back-test: a table of ids, each with the time at which it went bad."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import fields, names
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph, entity_encoding
from ocgnn_scale.system import limits

_START_WORDS = {"start", "started", "began", "begin", "since", "onset", "first", "from"}


def read_truth(
    source: object, graph: Graph, in_steps: bool, text_encoding: str | None = None
) -> tuple[list[str], NDArray[np.float64]]:
    """The ids in a file or a data frame, and their times in seconds or steps."""
    with workspace(text_encoding) as space:
        table = space.load(source, "truth", limits.MAX_NODE_COLUMNS)
        id_column = _id_column(table, graph)
        column = _time_column(table, id_column, in_steps)
        if in_steps:
            time = fields.number_sql(table, column)
        else:
            time = fields.recall(table, [fields.Field(column.name, "date", column=column.name)])[0].sql
        table.refuse(column, f"({time}) IS NULL", "is no time; give the time at which each id went bad")
        rows = table.select(f"coalesce({id_column.text}, ''), {time}")
    return [name for name, _ in rows], np.array([time for _, time in rows], np.float64)


def read_bad_edges(source: object, graph: Graph, text_encoding: str | None = None) -> list[str]:
    """The ids alone, since an edge has a time of its own."""
    with workspace(text_encoding) as space:
        table = space.load(source, "truth", limits.MAX_NODE_COLUMNS)
        return _cells(table, _id_column(table, graph))


def _id_column(table: Table, graph: Graph) -> Column:
    """Of the first column and those that are named like an id, the one that names the most of the graph."""
    own = entity_encoding(graph.encoding, graph.node_type).get("roles", {}).get("id", "id")
    keys = [names.key(own), "edge", *names.ID_NAMES, *names.EDGE_ID_NAMES]
    named = [table.by_key[key] for key in dict.fromkeys(keys) if key in table.by_key]

    def matches(column: Column) -> Any:
        return len(set(graph.locate(_cells(table, column), strict=False).tolist()) - {-1})

    return max(dict.fromkeys([*named, table.columns[0]]), key=matches)


def _time_column(table: Table, id_column: Column, in_steps: bool) -> Column:
    named = [
        column for column in table.columns if column.named
    ]  # beside them, one without a name is an index
    others = [column for column in named or table.columns if column != id_column]
    if len(others) == 1:
        return others[0]
    if not others:
        raise InputError(f"{table.label}: has only ids; add a column with the time at which each went bad")
    kinds = ("number", "date") if in_steps else ("date",)
    fitting = [one.column for one in fields.discover(table, others, 1) if one.field.kind in kinds]
    starts = [column for column in others if _START_WORDS.intersection(names.words(column.name))]
    timed = [column for column in fitting if names.key(column.name) in names.STEP_NAMES]
    for found in ([column for column in starts if column in fitting], fitting, timed, starts):
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{table.label}: cannot tell which of {table.listing()} is the time at which an id went bad; "
        "call that column 'start'"
    )


def _cells(table: Table, column: Column) -> list[str]:
    return [cell for (cell,) in table.select(column.text, f"WHERE {column.sql} IS NOT NULL")]
