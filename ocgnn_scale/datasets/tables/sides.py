"""Graphs with two sides that are numbered separately, where user 1 and item 1 are different nodes."""

from collections.abc import Mapping, Sequence

from ocgnn_scale.datasets.tables.names import id_group, key, kind_of_node
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

SEPARATE, SHARED, IF_THEY_MEET = "separate", "shared", "separate if they meet"
"""What a model remembers under the role "sides". The last is for sides whose ids did not meet in training."""

_UNNAMED = ("left", "right")


def named_sides(ends: Sequence[str]) -> tuple[str, str] | None:
    """Words for the two sides, where the names of the ends are of different kinds of thing."""
    groups = [id_group(end) for end in ends]
    if groups[0] and groups[1]:
        return (groups[0], groups[1]) if groups[0] != groups[1] else None
    source, target = (kind_of_node(end) for end in ends)
    return (source[1], target[1]) if source and target and source[0] != target[0] else None


def decide(edges: Table, ends: Sequence[Column], remembered: str | None) -> str | None:
    """Whether the ends have ids of their own, from the table `links`. None for an ordinary graph."""
    if remembered in (SEPARATE, SHARED):
        return remembered
    declared = edges.bipartite or any(id_group(end.name) for end in ends)
    if not (edges.bipartite or named_sides([end.name for end in ends])):
        return None
    # Text that both columns hold, such as "ACC-17", names one thing. Two counters meet by chance.
    counter = "" if declared else "AND try_cast(id AS DOUBLE) IS NOT NULL"
    meet = edges.db.execute(f"SELECT 1 FROM links WHERE source AND target {counter} LIMIT 1").fetchone()
    return SEPARATE if meet else IF_THEY_MEET


def words_for(ends: Sequence[str]) -> tuple[str, str]:
    return named_sides(ends) or _UNNAMED


def remembered_words(roles: Mapping[str, str]) -> tuple[str, str] | None:
    """The words in front of the ids of a graph that was read with these roles, if it has any."""
    return words_for([roles["source"], roles["target"]]) if roles.get("sides") == SEPARATE else None


def prefixed(column: Column, word: str) -> Column:
    """Ids such as "user:1". The word has only letters and digits."""
    return column.rewritten(f"'{word}:' || {column.text}")


def side_of(name: str, words: Sequence[str]) -> str | None:
    """The side whose ids a column of this name holds."""
    kind = kind_of_node(name)
    own = {key(name), key(id_group(name) or ""), kind[1] if kind else ""}
    return next((word for word in words if key(word) in own), None)


def on_its_side(table: Table, column: Column, words: Sequence[str]) -> Column:
    """The id column of a table that lists the nodes of one side, or that writes each id with its side."""
    written = " OR ".join(f"{column.text} ^@ '{word}:'" for word in words)
    if not table.select("1", f"WHERE NOT ({written}) LIMIT 1"):
        return column
    if word := side_of(column.name, words):
        return prefixed(column, word)
    raise InputError(
        f"{table.label}: the edges' two sides are numbered separately, and {shown(column.name)} could be "
        f"either; call it {words[0]} or {words[1]}, or give --no-bipartite if the sides share their ids"
    )
