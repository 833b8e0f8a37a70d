"""Columns of bare numbers or of yes and no. Most columns are such, and one query settles all of them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ocgnn_scale.datasets.tables.spellings import BARE, COMMA, GAPS, POINT, YES_NO, Spelling
from ocgnn_scale.datasets.tables.table import Column, Table

STORED = {"number": Spelling("number", "", "@::DOUBLE"), "date": Spelling("date", "", "@")}
"""For columns that have a type."""

_LOOKS = {
    ".": re.compile(r"[-+\d.eE]*"),
    ",": re.compile(r"[-+\d,eE]*"),
    "": re.compile(r"(?:true|false|yes|no|[tfyn01])*+", re.IGNORECASE),
}
_OTHER_READING = {".": COMMA, ",": POINT}


def unread(cell: str, spelling: Spelling) -> str:
    """SQL that is true of a cell with a value which `spelling` cannot read."""
    return (
        f"CASE WHEN {spelling.sql(cell)} IS NULL THEN NOT lower({cell}::VARCHAR) IN ({GAPS}) ELSE false END"
    )


def plain_numbers(table: Table, columns: Sequence[Column]) -> dict[Column, list[Spelling]]:
    """The spellings of those `columns` that are plain: one, or two where every number is like 1.234."""
    found = {
        column: [STORED["number"]]
        for column in columns
        if column.stored in ("INTEGER", "FLOAT", "DOUBLE") and table.samples[column]
    }
    samples = {column: "".join(table.samples[column]) for column in columns if column.stored == "TEXT"}
    for mark, look in _LOOKS.items():
        likely = [c for c, cells in samples.items() if cells and c not in found and look.fullmatch(cells)]
        found |= _confirmed(table, likely, mark) if likely else {}
    return found


def _confirmed(table: Table, columns: list[Column], mark: str) -> dict[Column, list[Spelling]]:
    """Those of which every cell has the decimal `mark` or none. With no mark, those of yes and no."""
    spelling = BARE.get(mark, YES_NO)
    marked = f"contains(cell, '{mark}')"
    grouped = rf"regexp_full_match(cell, '[-+]?[1-9]\d{{0,2}}[{mark or '.'}]\d{{3}}')"  # as 1.234 may be
    telling = f"CASE WHEN NOT {marked} THEN false WHEN cell[-4] = '{mark}' THEN NOT {grouped} ELSE true END"
    rows = table.db.execute(
        f"""SELECT position, bool_or({marked}), bool_or({telling})
        FROM {table.stacked([column.sql for column in columns])}
        GROUP BY position HAVING NOT coalesce(bool_or({unread("cell", spelling)}), false)"""
    )
    found = {}
    for position, any_marked, any_telling in rows.fetchall():
        if not mark or any_telling:
            found[columns[position]] = [spelling]
        elif any_marked:
            found[columns[position]] = [spelling, _OTHER_READING[mark]]
        else:
            found[columns[position]] = [replace(spelling, style="")]
    return found
