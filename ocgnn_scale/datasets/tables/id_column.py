"""Which column of a table of nodes holds their ids: the one that the edges refer to."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ocgnn_scale.datasets.tables.names import (
    ID_NAMES,
    LABEL_NAMES,
    declared_role,
    key,
    kind_of_node,
    names_a_code,
    words,
)
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*")
_CLOSE = 0.8  # a column that meets this share of the ids that the best one meets may be the right one


def choose(nodes: Table, columns: Sequence[Column], ends: Sequence[str]) -> Column:
    """The one of `columns` that holds the ids in the table `links`. `ends` name the edges' id columns.

    Row numbers meet small whole ids by chance. So a column without an id's name has to meet nearly all of
    them, and twice as many as any column with such a name. Between two of those, the edges' own names decide.
    """
    usual = [column for column in columns if declared_role(column.name) == "id"]
    usual += [column for name in ID_NAMES if (column := nodes.find([name])) and column in columns]
    first = next((column for column in columns if column.named), columns[0])
    default = (usual or [first])[0]
    likely = [*usual, *(c for c in columns if c.named and (names_a_code(c.name) or kind_of_node(c.name)))]
    candidates = [c for c in dict.fromkeys([default, *likely, *columns]) if _may_be_ids(nodes.samples[c])]
    if candidates in ([], [default]):
        return default
    candidates = list(dict.fromkeys([default, *candidates]))

    cells = nodes.stacked([column.text for column in candidates])
    counts = nodes.db.execute(
        f"""SELECT position, count(DISTINCT id), (SELECT count(*) FROM links) FROM {cells} JOIN links
        ON CASE WHEN suffix(cell, '.0') THEN cell[:-3] ELSE cell END = id
        GROUP BY position ORDER BY position"""
    ).fetchall()
    met: dict[Column, int] = {candidates[position]: count for position, count, _ in counts}
    if not met:
        return default
    linked = counts[0][2]

    def is_proven(column: Column) -> bool:
        cells = nodes.samples[column]
        is_unique = len(set(cells)) >= _CLOSE * len(cells) and key(column.name) not in LABEL_NAMES
        return is_unique and met[column] >= (linked if usual else _CLOSE * min(linked, nodes.rows))

    named = [column for column in met if column in (default, *likely)]
    most = max((met[column] for column in named), default=0)
    if others := [column for column in met if met[column] > 2 * most and is_proven(column)]:
        return max(others, key=met.__getitem__)
    close = [column for column in named if met[column] >= _CLOSE * most] or [default]
    return _among_close(nodes, close, ends, [column for column in close if met.get(column) == linked])


def _may_be_ids(cells: list[str]) -> bool:
    return bool(cells) and not any(map(_FRACTION.fullmatch, cells)) and 2 * len(set(cells)) > len(cells)


def _among_close(nodes: Table, close: list[Column], ends: Sequence[str], complete: list[Column]) -> Column:
    """`complete` are those that have every id of the edges."""
    stems = {word for end in ends for word in words(end)} - {"id", "node"}
    echoed = [c for c in close if not stems.isdisjoint(words(c.name)) or key(c.name) in map(key, ends)]
    close = echoed or complete or close
    for one, other in pairwise(close):
        if nodes.select("1", f"WHERE {one.text} IS DISTINCT FROM {other.text} LIMIT 1"):
            raise InputError(
                f"{nodes.label}: the edges' ids are in both {shown(one.name)} and {shown(other.name)}; "
                "name the one that they refer to with --id-column"
            )
    return close[0]
