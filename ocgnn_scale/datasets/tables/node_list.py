"""A file that names some nodes, such as those known to be normal."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.lists import DATED_LISTS, has_times
from ocgnn_scale.datasets.tables import layout, sides, typed, verdicts, workbook
from ocgnn_scale.datasets.tables.list_dates import Cells, holds_dates, is_date, read_dates
from ocgnn_scale.datasets.tables.names import ID_NAMES, LABEL_NAMES, VERDICT_WORDS, declared_role, key, words
from ocgnn_scale.datasets.tables.parts import WORKBOOK_SUFFIXES, Part, find_parts
from ocgnn_scale.datasets.tables.text import open_text, shown
from ocgnn_scale.datasets.tables.workspace import workspace
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph, entity_encoding
from ocgnn_scale.system import limits, scratch

_TITLE_ROWS = 20
_DISARMED = re.compile(r"^'(?=[-+=@])")  # as scores.csv writes an id that looks like a formula
_WHOLE_FLOAT = re.compile(r"(?<=\d)\.0+$")


class _Listed(NamedTuple):
    """One file's ids, and the column beside them."""

    label: str
    ids: list[str]
    second: Cells | None = None


def read_nodes(
    path: str | Path, graph: Graph, text_encoding: str | None = None, any_labels: bool = False
) -> NDArray[np.int64]:
    """The positions of the nodes in a file, in its order: one id a line, or a table with an id column.

    A table that labels its nodes in different ways is no list of one kind of node, and needs `any_labels`.
    """
    names = read_ids(path, graph, text_encoding, any_labels)
    try:
        return graph.locate(names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_ids(
    path: str | Path, graph: Graph, text_encoding: str | None = None, any_labels: bool = False
) -> list[str]:
    """The ids in such a file, whether or not the graph has them all."""
    return [name for listed in _read(path, graph, text_encoding, any_labels) for name in listed.ids]


def read_dated(
    path: str | Path, graph: Graph, text_encoding: str | None = None
) -> list[str] | dict[str, float | None]:
    """The ids in such a file, or where its second column holds dates, each id with its earliest one."""
    parts = _read(path, graph, text_encoding, any_labels=False)
    found: dict[str, float] = {}
    dated = [part for part in parts if part.second and holds_dates(part.second, graph.in_steps)]
    ids = [name for part in parts for name in part.ids]
    for part in dated if has_times(graph) else ():
        assert part.second is not None
        for name, date in zip(
            part.ids, read_dates(part.label, part.ids, part.second.cells, graph.in_steps), strict=True
        ):
            if date is not None:
                found[name] = min(date, found.get(name, date))
    return dict.fromkeys(ids) | found if dated else ids


def read_lists(files: Mapping[str, Any], graph: Graph, text_encoding: str | None = None) -> dict[str, Any]:
    """The files of "normals", "anomalies" and "dismissed", each as `OCGNN.fit` takes it."""
    return {
        name: (read_dated if name in DATED_LISTS else read_ids)(path, graph, text_encoding)
        for name, path in files.items()
    }


def _read(path: str | Path, graph: Graph, text_encoding: str | None, any_labels: bool) -> list[_Listed]:
    with scratch.temporary_folder() as folder:
        found = [_ids(part, graph, text_encoding, any_labels) for part in find_parts(path, folder)]
    if not any(part.ids for part in found):
        raise InputError(f"{path}: names no nodes; write one id on each line")
    return found


def _ids(part: Part, graph: Graph, text_encoding: str | None, any_labels: bool) -> _Listed:
    if part.suffix in (*typed.PARQUET_SUFFIXES, *typed.JSON_SUFFIXES):
        header, *rows = _typed_rows(part, text_encoding)
        return _id_cells(part.label, header, rows, graph, any_labels)
    if part.suffix in WORKBOOK_SUFFIXES:
        content = "".join(workbook.sheet_text(part, limits.MAX_NODE_COLUMNS))
        return _table_ids(content, ",", part.label, graph, any_labels)

    with open_text(part, text_encoding) as pieces:
        content = "".join(pieces)
    lines = [name for line in content.split("\n") if (name := line.strip())]
    found = _count_nodes(graph, lines)
    if found == len(lines):  # in a plain list, any character may be part of an id
        return _Listed(part.label, lines)
    separator = layout.find_separator(content[: 1 << 20], part.label)
    separator = "\x1f" if separator == layout.SPACES else separator  # whole lines: an id may hold spaces
    cells = _table_ids(content, separator, part.label, graph, any_labels)
    return cells if _count_nodes(graph, cells.ids) >= found else _Listed(part.label, lines)


def _typed_rows(part: Part, text_encoding: str | None) -> Iterator[list[str]]:
    with workspace(text_encoding) as space:
        table = space.load(part, "list", limits.MAX_NODE_COLUMNS)
        yield [column.name for column in table.columns]
        yield from map(list, table.select(", ".join(f"coalesce({c.text}, '')" for c in table.columns)))


def _table_ids(content: str, separator: str, label: str, graph: Graph, any_labels: bool) -> _Listed:
    rows = [row.cells for row in layout.split_rows(content, separator, label) if not layout.is_comment(row)]
    if len(rows) == 1 and not _id_columns(rows[0], graph):  # a list on one line
        is_dated = (
            len(rows[0]) == 2 and is_date(rows[0][1], in_steps=False) and not _count_nodes(graph, rows[0][1:])
        )
        if not is_dated:
            return _Listed(label, [cell for cell in rows[0] if cell])
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if _id_columns(row, graph):
            return _id_cells(label, row, rows[at + 1 :], graph, any_labels)
        if _count_nodes(graph, _respelled(row[:1], "", graph)):
            # A row of several words above the first node is a header, though its names are not usual ones.
            has_header = at > 0 and len(rows[at - 1]) == len(row) > 1
            has_header = has_header and not is_date(rows[at - 1][1], graph.in_steps)  # of a node that is gone
            return _id_cells(
                label, rows[at - 1] if has_header else [], rows[at * has_header :], graph, any_labels
            )
    return _id_cells(label, [], rows, graph, any_labels)


def _id_columns(header: Sequence[str], graph: Graph) -> list[int]:
    """The columns that have an id's name, the most telling first."""
    roles = entity_encoding(graph.encoding, graph.node_type).get("roles", {})
    own = [roles.get("id", "id")] + (
        [roles["source"], roles["target"]] if roles.get("sides") and "source" in roles else []
    )
    found = ["id" if declared_role(name) == "id" else key(name) for name in header]
    return [found.index(name) for name in dict.fromkeys([*map(key, own), *ID_NAMES]) if name in found]


def _id_cells(
    label: str, header: list[str], rows: list[list[str]], graph: Graph, any_labels: bool
) -> _Listed:
    """The cells of the id column that has the most nodes, or else those of the first column."""

    def cells(at: int) -> list[str]:
        return [cell for row in rows for cell in row[at : at + 1] if cell]

    choices = {
        at: _respelled(cells(at), "".join(header[at : at + 1]), graph)
        for at in _id_columns(header, graph) or [0]
    }
    chosen = max(choices, key=lambda at: _count_nodes(graph, choices[at]))
    is_scores = {"score", "flagged"} <= set(header)
    for at in range(0 if any_labels or is_scores else max(map(len, rows), default=0)):
        name = "".join(header[at : at + 1])
        if at != chosen and _tells_apart(name, cells(at), len(rows[0])):
            raise InputError(
                f"{label}: column {shown(name) if name else at + 1} gives its nodes different labels; "
                "give the file with --labels, or keep only the rows that you mean"
            )
    beside = 0 if chosen == 1 else 1
    second = ["".join(row[beside : beside + 1]) for row in rows if any(row[chosen : chosen + 1])]
    return _Listed(label, choices[chosen], Cells("".join(header[beside : beside + 1]), second))


def _tells_apart(name: str, cells: list[str], width: int) -> bool:
    is_named = key(name) in LABEL_NAMES or any(map(VERDICT_WORDS.fullmatch, words(name)))
    if not is_named and width > 2:
        return False
    meanings = {verdicts.meaning(cell) for cell in set(cells)}
    if key(name) in LABEL_NAMES:
        return len(meanings - {None}) > 1
    return {0, 1} <= meanings <= {-1, 0, 1} or meanings == {-1, 1, 2}


def _respelled(names: list[str], column: str, graph: Graph) -> list[str]:
    """Each id as the graph spells it: without an apostrophe or a ".0", and with its side's word in front."""
    both = sides.remembered_words((graph.encoding or {}).get("roles", {}))
    side = both and sides.side_of(column, both)
    others = [(f"{side}:" if side else "") + _WHOLE_FLOAT.sub("", _DISARMED.sub("", name)) for name in names]
    if others == names:
        return names
    known = graph.locate(names, strict=False) >= 0
    return [name if is_known else other for name, other, is_known in zip(names, others, known, strict=True)]


def _count_nodes(graph: Graph, names: Sequence[str]) -> int:
    return int((graph.locate(names, strict=False) >= 0).sum())
