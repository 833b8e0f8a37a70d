"""What each column holds: numbers, dates or categories. Every cell counts, in whatever order."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ocgnn_scale.datasets.tables.names import STEP_NAMES, key, names_a_code, names_a_time
from ocgnn_scale.datasets.tables.spellings import (
    BARE,
    COMMA,
    COUNTED_TIME,
    GAPS,
    POINT,
    SPELLINGS,
    STEPS,
    YES_NO,
    Spelling,
)
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown

_SAMPLE = 1_000  # cells on which a spelling is tried before it is tried on all
_RARE = 0.001  # a category with a smaller share of the rows counts only as a rare value
_STORED = {"number": Spelling("number", "", "@::DOUBLE"), "date": Spelling("date", "", "@")}


@dataclass(frozen=True)
class Field:
    """What a model remembers of a column."""

    name: str
    kind: str
    """"number", "date" or "category"."""
    style: str = ""
    """Its spelling, where the cells allowed only one. This settles 01/02/2024 in a later export."""
    categories: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    """A field, and the SQL for its values in one table: a DOUBLE, or NULL for a gap.

    A category is its position among `categories`, or their number if it is none of them.
    """

    column: Column
    field: Field
    sql: str
    parameters: dict[str, Any]


def discover(table: Table, columns: Sequence[Column], max_categories: int) -> list[Reading]:
    """How to read `columns`. Those that hold nothing, or hardly repeat a text, are left out."""
    fits = {column: [] if names_a_code(column.name) else _fitting(table, column) for column in columns}
    evidence = _evidence(fits)
    readings = []
    for column, spellings in fits.items():
        if spellings:
            readings.append(_choose(table, column, spellings, evidence))
        elif categories := _categories(table, column, max_categories):
            readings.append(_category(column, Field(column.name, "category", categories=categories)))
    return readings


def columns_of(table: Table, fields: Sequence[Field]) -> list[Column]:
    return [table.require(field.name, "the model needs it, so export it too") for field in fields]


def recall(table: Table, fields: Sequence[Field]) -> list[Reading]:
    """How to read the columns that a model was trained on, however this export orders and spells them."""
    pairs = list(zip(columns_of(table, fields), fields, strict=True))
    fits = {
        column: _fitting(table, column, field.kind) for column, field in pairs if field.kind != "category"
    }
    evidence = _evidence(fits)
    return [
        replace(_choose(table, column, fits[column], [*evidence, field.style]), field=field)
        if column in fits
        else _category(column, field)
        for column, field in pairs
    ]


def number_sql(table: Table, column: Column) -> str:
    """SQL for a column that has to hold numbers."""
    return _choose(table, column, _fitting(table, column, "number"), []).sql


def _unread(column: Column, spelling: Spelling) -> str:
    """SQL that is true of a cell with a value which `spelling` cannot read."""
    gap = f"lower({column.sql}::VARCHAR) IN ({GAPS})"
    return f"CASE WHEN {spelling.sql(column.sql)} IS NULL THEN NOT {gap} ELSE false END"


def _fitting(table: Table, column: Column, kind: str | None = None) -> list[Spelling]:
    """The spellings that read every cell. Unless a `kind` is demanded there may be none: it is text."""
    candidates = _candidates(column, kind)
    if candidates[0] is POINT and (plain := _plain(table, column)):
        return [plain]

    filled = f"{column.sql} IS NOT NULL"
    if column.stored == "TEXT":
        filled = f"lower({column.sql}) NOT IN ({GAPS})"
    sample = f"(SELECT {column.sql} FROM {table.sql} WHERE {filled} LIMIT {_SAMPLE})"

    def count(*expressions: str) -> tuple[int, ...]:
        counts = ", ".join(f"count({expression})" for expression in expressions)
        return table.db.execute(f"SELECT {counts} FROM {sample}").fetchall()[0]

    cells, distinct, *read = count("*", f"DISTINCT {column.sql}", *(s.sql(column.sql) for s in candidates))
    if not cells:
        return candidates[:1] if kind else []
    fitting = [
        spelling
        for spelling, good in zip(candidates, read, strict=True)
        if good == cells and not table.select("1", f"WHERE {_unread(column, spelling)} LIMIT 1")
    ]
    if fitting:
        return fitting[:1] if fitting[0] in (COUNTED_TIME, STEPS) else fitting

    good, best = max(zip(read, candidates, strict=True), key=lambda pair: pair[0])
    is_scale = distinct <= 16 and cells - good > 1  # such as 1, 2, 3, 4+
    if kind or (2 * good > cells and best is not YES_NO and not is_scale):
        example = "such as 1234.5" if best.kind == "number" else "such as 2024-01-31"
        remedy = "" if kind else ", or leave the column out with --ignore-column"
        table.refuse(
            column, _unread(column, best), f"is not a {best.kind} {example}; correct or empty it{remedy}"
        )
    return []


def _plain(table: Table, column: Column) -> Spelling | None:
    """The spelling of a column of bare numbers that leave no doubt. Most need only this quick test."""
    cell = column.sql
    for mark, spelling in BARE.items():
        marked = f"contains({cell}, '{mark}')"
        telling = f"{marked} AND ({cell} NOT LIKE '%{mark}___' OR {cell} LIKE '0%')"  # not like 1,234
        counts = f"count({cell}), count({spelling.sql(cell)}), bool_or({marked}), bool_or({telling})"
        [(cells, read, any_marked, any_telling)] = table.select(counts)
        if cells == read > 0 and any_marked == any_telling:
            return spelling if any_marked else replace(spelling, style="")
    return None


def _candidates(column: Column, kind: str | None) -> list[Spelling]:
    if column.stored == "TIME":
        return [_STORED["date"]] if kind != "number" else [Spelling("number", "", "NULL::DOUBLE")]
    counted = [COUNTED_TIME] if kind == "date" or names_a_time(column.name) else []
    counted += [STEPS] if key(column.name) in STEP_NAMES else []
    others = SPELLINGS if column.stored == "TEXT" else [_STORED["number"]]
    return [spelling for spelling in [*counted, *others] if kind in (None, spelling.kind)]


def _evidence(fits: dict[Column, list[Spelling]]) -> list[str]:
    """The styles of the columns that can be read in one way only."""
    return [spellings[0].style for spellings in fits.values() if len(spellings) == 1]


def _choose(table: Table, column: Column, spellings: list[Spelling], preferred: list[str]) -> Reading:
    """The one reading of a column. Where 1.234 or 01/02/2024 has two, the `preferred` styles must decide."""
    chosen = spellings[0]
    if len(spellings) > 1:
        differ = f"{spellings[0].sql(column.sql)} <> {spellings[1].sql(column.sql)}"
        for (cell,) in table.select(column.sql, f"WHERE {differ} LIMIT 1"):
            custom, mark = (COMMA, ",") if table.separator == ";" else (POINT, ".")
            styles = {spelling.style: spelling for spelling in spellings}
            settled = [
                styles[style] for style in [*preferred, *[custom.style] * (mark in cell)] if style in styles
            ]
            if not settled:
                fix = "as 2024-01-31" if chosen.kind == "date" else f"as {shown(f'1234{mark}5')}"
                ways = " or ".join(styles)
                table.refuse(column, differ, f"has two readings, {ways}; write the {chosen.kind}s {fix}")
            chosen = settled[0]
    value = chosen.sql(column.sql)
    return Reading(
        column, Field(column.name, chosen.kind, chosen.style if len(spellings) == 1 else ""), value, {}
    )


def _folded(text: str) -> str:
    return f"lower(nfc_normalize({text}))"


def _categories(table: Table, column: Column, limit: int) -> list[str]:
    """The commonest values, or none if they cover too few rows, or all of them with one value."""
    [(rows, cells)] = table.select(f"count(*), count({column.sql})")
    common = table.db.execute(
        f"""SELECT first(nfc_normalize(cell) ORDER BY n DESC, cell), sum(n) AS total
        FROM (SELECT {column.text} AS cell, count(*) AS n FROM {table.sql} WHERE cell IS NOT NULL
            GROUP BY cell)
        GROUP BY {_folded("cell")} HAVING total >= {max(2, _RARE * rows)}
        ORDER BY total DESC, {_folded("cell")} LIMIT {limit}"""
    ).fetchall()
    if 5 * sum(count for _, count in common) < cells or any(count == rows for _, count in common):
        return []
    return sorted((name for name, _ in common), key=str.casefold)


def _category(column: Column, field: Field) -> Reading:
    known = f"[{_folded('name')} FOR name IN ${column.sql}]"
    code = f"coalesce(list_position({known}, {_folded(column.text)}) - 1, {len(field.categories)})"
    sql = f"CASE WHEN {column.sql} IS NOT NULL THEN {code} END::DOUBLE"
    return Reading(column, field, sql, {column.sql: field.categories})
