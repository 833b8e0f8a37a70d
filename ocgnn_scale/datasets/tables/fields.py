"""What each column holds: numbers, dates, lists or categories. Every cell counts, in whatever order."""

import dataclasses
import re
import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables import dates, units, vectors
from ocgnn_scale.datasets.tables.names import STEP_NAMES, key, names_a_code
from ocgnn_scale.datasets.tables.plain import STORED, plain_numbers, unread
from ocgnn_scale.datasets.tables.spellings import (
    COMMA,
    COUNTED_TIME,
    GAPS,
    POINT,
    SPELLINGS,
    STEPS,
    YEAR_FIRST,
    YEAR_FIRST_WITHOUT_ZONES,
    YES_NO,
    Spelling,
)
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.graph.times import DAY

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SAMPLE = 1_000  # cells on which a spelling is tried before it is tried on all
_WORD = re.compile(r"[^\W\d](?!\w* \d+, \d{4})")  # starts with a letter, and is no date such as "May 1, 2024"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PLAIN_WIDTH = string.ascii_lowercase + string.digits + " "
_FULL_WIDTH = "".join(chr(ord(letter) + 0xFEE0) for letter in _PLAIN_WIDTH[:-1]) + "\u3000"
_RARE = 0.001  # a category with a smaller share of the rows counts only as a rare value


@dataclass(frozen=True)
class Field:
    """What a model remembers of a column."""

    name: str
    kind: str
    """"number", "date" or "category"."""
    style: str = ""
    """Its spelling, where the cells allowed only one. This settles 01/02/2024 in a later export."""
    categories: list[str] = dataclasses.field(default_factory=list)
    column: str = ""
    """The name of its column. The models of release 0.1.0 have none, and there it is `name`."""
    part: str = ""
    """What it takes from a column of lists, such as "entry 3"."""
    unit: str = ""
    """What is written beside its numbers, such as "usd"."""
    last_year: int = 0
    """The latest year that two digits stand for, where its dates have such years."""

    @property
    def in_steps(self) -> bool:
        return self.style == STEPS.style

    @property
    def time_unit(self) -> int:
        """What one second or one step is in its values."""
        return DAY if self.in_steps else 1

    def is_named(self, name: str) -> bool:
        return key(self.name) == key(name)


@dataclass(frozen=True)
class Reading:
    """A field, and the SQL for its values in one table: a DOUBLE, or NULL for a gap.

    A category is its position among `categories`, or their number if it is none of them.
    """

    column: Column
    field: Field
    sql: str
    parameters: dict[str, Any]
    is_constant: bool = False
    """Whether every row has one category. That gives no feature, but a later export may depart from it."""


def discover(
    table: Table, columns: Sequence[Column], max_categories: int, demanded: Collection[str] = ()
) -> list[Reading]:
    """How to read `columns`. Those that hold nothing, or hardly repeat a text, are left out.

    `demanded` are the keys of columns that are read all the same.
    """
    lists = [column for column in columns if vectors.holds_lists(table, column)]
    codes = {column for column in columns if names_a_code(column.name)}
    categories = _categories(table, [c for c in columns if c in codes and c not in lists], max_categories)
    skipped = {*lists, *categories, *(code for code in codes if key(code.name) not in demanded)}
    unit_of = {column: units.find_unit(table, column) for column in columns if column not in skipped}
    cells = {column: _without_unit(table, column, unit) for column, unit in unit_of.items()}

    counted = {column: dates.counted_spellings(table, column) for column in cells}
    plain = plain_numbers(table, [column for column in cells if not (counted[column] or unit_of[column])])
    fits = {
        column: plain.get(column)
        or _fitting(table, cell, [*counted[column], *_candidates(table, column, unit_of[column])])
        for column, cell in cells.items()
    }
    text = [column for column, spellings in fits.items() if not spellings]
    categories |= _categories(table, [c for c in text if key(c.name) not in demanded], max_categories)
    categories |= _categories(table, [c for c in text if key(c.name) in demanded], max_categories, True)

    evidence, readings = _evidence(fits), []
    for column in columns:
        field = Field(column.name, "category", categories=categories.get(column, []), column=column.name)
        if column in lists:
            readings += _discover_parts(vectors.Lists(table, column))
        elif field.categories:
            first = f"(SELECT {_folded(column.text)} FROM {table.sql} LIMIT 1)"
            differs = f"WHERE {_folded(column.text)} IS DISTINCT FROM {first} LIMIT 1"
            is_constant = len(field.categories) == 1 and not table.select("1", differs)
            readings.append(replace(category_reading(column, field), is_constant=is_constant))
        elif spellings := fits.get(column):
            chosen = _choose(table, cells[column], spellings, evidence)
            field = replace(field, kind=chosen.kind, unit=unit_of[column])
            if chosen.kind == "date" and chosen not in (YEAR_FIRST, COUNTED_TIME, STEPS):
                field = replace(field, last_year=dates.last_year(table, column))
            field = replace(field, style=chosen.style if len(spellings) == 1 else "")
            readings.append(_value(column, cells[column], field, chosen))
    return readings


def columns_of(table: Table, fields: Sequence[Field]) -> list[Column]:
    remedy = "the model needs it, so export it too"
    return [table.require(field.column or field.name, remedy) for field in fields]


def recall(table: Table, fields: Sequence[Field]) -> list[Reading]:
    """How to read the columns that a model was trained on, however this export orders and spells them."""
    pairs = list(zip(columns_of(table, fields), fields, strict=True))
    valued = {column: field for column, field in pairs if field.kind != "category" and not field.part}
    cells = {column: _without_unit(table, column, field.unit) for column, field in valued.items()}
    plain = plain_numbers(
        table, [c for c, field in valued.items() if field.kind == "number" and not field.unit]
    )
    fits = {
        column: plain.get(column)
        or _fitting(table, cells[column], _candidates_for(table, column, field), field.kind)
        for column, field in valued.items()
    }
    evidence, readings = _evidence(fits), []
    for column, group in groupby(pairs, key=lambda pair: pair[0]):
        field, *others = (field for _, field in group)
        if field.part:
            readings += _parts(vectors.Lists(table, column), [field, *others])
        elif column in fits:
            chosen = _choose(table, cells[column], fits[column], [*evidence, field.style])
            readings.append(_value(column, cells[column], field, chosen))
        else:
            readings.append(category_reading(column, field))
    return readings


def number_sql(table: Table, column: Column) -> str:
    """SQL for a column that has to hold numbers."""
    return recall(table, [Field(column.name, "number", unit=units.find_unit(table, column))])[0].sql


def _without_unit(table: Table, column: Column, unit: str) -> Column:
    return units.without_unit(table, column, unit) if unit and column.stored == "TEXT" else column


def _candidates(table: Table, column: Column, unit: str) -> list[Spelling]:
    """The spellings worth trying on a column of which nothing is known."""
    if unit:
        return [POINT, COMMA]
    if column.stored != "TEXT":
        return [STORED["date" if column.stored == "TIME" else "number"]]
    cells = table.samples[column]
    if len(set(cells)) > 1 and all(map(_WORD.match, cells)):
        return [YES_NO] if {cell.lower() for cell in cells} <= {*"tfyn", "true", "false", "yes", "no"} else []
    return SPELLINGS


def _candidates_for(table: Table, column: Column, field: Field) -> list[Spelling]:
    if column.stored == "TIME":
        return [STORED["date"]] if field.kind == "date" else [Spelling("number", "", "NULL::DOUBLE")]
    if field.in_steps:  # in a later export they may be as large as a spreadsheet's day numbers
        return [STEPS]
    may_be_steps = not field.column and key(column.name) in STEP_NAMES
    found = [COUNTED_TIME, *dates.dressed_times(table, column), *[STEPS] * may_be_steps]
    found += SPELLINGS if column.stored == "TEXT" else [STORED["number"]]
    if not field.column:
        found = [YEAR_FIRST_WITHOUT_ZONES if spelling is YEAR_FIRST else spelling for spelling in found]
    return [spelling for spelling in found if spelling.kind == field.kind]


def _fitting(
    table: Table, column: Column, candidates: list[Spelling], kind: str | None = None
) -> list[Spelling]:
    """The spellings that read every cell. Unless a `kind` is demanded there may be none: it is text."""
    if column.stored == "TIME":
        return candidates[-1:] if kind or table.select("1", f"WHERE {column.sql} IS NOT NULL LIMIT 1") else []
    if not candidates:
        return []
    is_iso = YEAR_FIRST in candidates and any(map(_ISO_DATE.match, table.samples.get(column, ())[:1]))
    if is_iso and not table.select("1", f"WHERE {unread(column.sql, YEAR_FIRST)} LIMIT 1"):
        return [YEAR_FIRST]  # no other spelling reads such a cell, and their SQL is slow to plan
    filled = (
        f"lower({column.sql}) NOT IN ({GAPS})" if column.stored == "TEXT" else f"{column.sql} IS NOT NULL"
    )
    counts = ", ".join(f"count({spelling.sql('cell')})" for spelling in candidates)
    [(cells, distinct, *read)] = table.db.execute(
        f"""SELECT count(*), count(DISTINCT cell), {counts}
        FROM (SELECT {column.sql} AS cell FROM {table.sql} WHERE {filled} LIMIT {_SAMPLE})"""
    ).fetchall()
    if not cells:
        return candidates[:1] if kind else []
    fitting = []
    for spelling, good in zip(candidates, read, strict=True):
        if good == cells and not table.select("1", f"WHERE {unread(column.sql, spelling)} LIMIT 1"):
            fitting.append(spelling)
            if spelling.style in (COUNTED_TIME.style, STEPS.style):
                break
    if fitting:
        return fitting

    good, best = max(zip(read, candidates, strict=True), key=lambda pair: pair[0])
    is_scale = distinct <= 16 and cells - good > 1  # such as 1, 2, 3, 4+
    if kind or (2 * good > cells and best is not YES_NO and not is_scale):
        example = "such as 1234.5" if best.kind == "number" else "such as 2024-01-31"
        remedy = "" if kind else ", or leave the column out with --ignore-column"
        complaint = f"is not a {best.kind} {example}; correct or empty it{remedy}"
        table.refuse(column, unread(column.sql, best), complaint)
    return []


def _evidence(fits: dict[Column, list[Spelling]]) -> list[str]:
    """The styles of the columns that can be read in one way only."""
    return list(dict.fromkeys(spellings[0].style for spellings in fits.values() if len(spellings) == 1))


def _choose(table: Table, column: Column, spellings: list[Spelling], preferred: list[str]) -> Spelling:
    """The one reading of a column. Where 1.234 or 01/02/2024 has two, the `preferred` styles must decide."""
    styles = {spelling.style: spelling for spelling in spellings}
    if settled := [styles[style] for style in preferred if style in styles]:
        return settled[0]
    if len(spellings) > 1:
        differ = f"{spellings[0].sql(column.sql)} <> {spellings[1].sql(column.sql)}"
        for (cell,) in table.select(column.sql, f"WHERE {differ} LIMIT 1"):
            custom, mark = (COMMA, ",") if table.separator == ";" else (POINT, ".")
            if mark in cell and custom.style in styles:
                return styles[custom.style]
            kind = spellings[0].kind
            fix = "as 2024-01-31" if kind == "date" else f"as {shown(f'1234{mark}5')}"
            table.refuse(column, differ, f"has two readings, {' or '.join(styles)}; write the {kind}s {fix}")
    return spellings[0]


def _value(column: Column, cells: Column, field: Field, spelling: Spelling) -> Reading:
    sql = spelling.sql(cells.sql)
    if field.last_year and column.stored == "TEXT":
        sql = dates.in_century(sql, column.sql, int(field.last_year))
    return Reading(column, field, sql, {})


def _discover_parts(lists: vectors.Lists) -> list[Reading]:
    name = lists.column.name
    found = [Field(vectors.part_name(name, part), "number", column=name, part=part) for part in lists.parts()]
    return _parts(lists, found) if found else []


def _parts(lists: vectors.Lists, fields: list[Field]) -> list[Reading]:
    lists.check([field.part for field in fields])
    return [
        Reading(lists.column, field, *lists.sql(field.part, f"{lists.column.sql}_{at}"))
        for at, field in enumerate(fields)
    ]


def _folded(text: str) -> str:
    """SQL for what the spellings of a category share: "Card", "card." and "ｃａｒｄ" are one."""
    return f"rtrim(translate({_lowered(text)}, '{_FULL_WIDTH}', '{_PLAIN_WIDTH}'), '.')"


def _lowered(text: str) -> str:
    return f"lower(nfc_normalize({text}))"


def _categories(
    table: Table, columns: Sequence[Column], limit: int, demanded: bool = False
) -> dict[Column, list[str]]:
    if not columns:
        return {}
    cells = table.stacked([column.text for column in columns])
    counts = f"SELECT position, cell, count(*) AS n FROM {cells} WHERE cell IS NOT NULL GROUP BY ALL"
    return {
        columns[at]: names for at, names in commonest(table.db, counts, table.rows, limit, demanded).items()
    }


def commonest(
    db: "DuckDBPyConnection", counts: str, rows: int, limit: int, demanded: bool
) -> dict[int, list[str]]:
    """The commonest values of each column. Unless `demanded`, they must cover enough rows.

    The query `counts` gives for each column's `position` and each `cell` its number of rows, `n`.
    """
    fewest = 1 if demanded else max(2, _RARE * rows)
    common = db.execute(
        f"""WITH counts AS MATERIALIZED ({counts}),
        common AS (
            SELECT position, first(nfc_normalize(cell) ORDER BY n DESC, cell) AS name, sum(n) AS total
            FROM counts GROUP BY position, {_folded("cell")} HAVING total >= {fewest}
            QUALIFY row_number() OVER (PARTITION BY position ORDER BY total DESC, lower(name)) <= {limit})
        SELECT position, list(name), sum(total), any_value(cells) FROM common
        JOIN (SELECT position, sum(n) AS cells FROM counts GROUP BY position) USING (position)
        GROUP BY position"""
    )
    return {
        position: sorted(names, key=str.casefold)
        for position, names, covered, cells in common.fetchall()
        if demanded or 5 * covered >= cells
    }


def category_reading(column: Column, field: Field) -> Reading:
    fold, names = _folded if field.column else _lowered, f"${column.sql}"
    exact = f"list_position({names}, {column.text})"  # as most cells are, which spares them the folding
    folded = f"list_position([{fold('name')} FOR name IN {names}], {fold(column.text)})"
    code = f"coalesce({exact}, {folded}, {len(field.categories) + 1}) - 1"
    sql = f"CASE WHEN {column.sql} IS NOT NULL THEN {code} END::DOUBLE"
    return Reading(column, field, sql, {column.sql: field.categories})
