"""What the program that wrote a table did to its ids: other spellings, lost digits, and marks for "no value".

The checks look at the distinct ids, and go back to the rows only to name the place of a fault.
"""

from dataclasses import dataclass

from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

NO_ID = "where an id belongs; fill it in or remove the row"

_WHOLE_UP_TO = {"FLOAT": 2**24, "DOUBLE": 2**53}  # past these, a floating-point id has lost digits
_MARKS = (
    "'null', '(null)', '[null]', '<null>', '\\n', 'nan', 'nat', 'na', 'n/a', 'n.a.', '#n/a', '<na>', 'none', "
    "'nil', 'undefined', 'unknown', 'missing', '(blank)', '#ref!', '#value!', '#name?', '-', '--', '?', '.', "
    "'-1'"
)
_INTEGER = "coalesce(try_cast(id AS UBIGINT)::VARCHAR = id, false)"
# pandas writes 7.0, R 1e+05, Java 1.2345678E7 and NumPy 7.000000000000000000e+00.
_FLOAT = r"-?(0|[1-9]\d*)[.,]0+|\d(\.\d+)?e\+\d+|\d\.\d+E\d+"
# A spreadsheet shows 1.23457E+11, and C's %g 1.23457e+06.
_ROUNDED = r"\d([.,]\d+)?E\+\d+|\d\.\d{4,5}e\+(0[6-9]|[1-9]\d)"
_CASELESS = r"0x[0-9a-fA-F]{40}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"  # Ethereum, UUID
_LOST = "has lost digits, as in a spreadsheet; export the ids again, as text"
_EXCEL_DIGITS = 15
_FEWEST_CUT = 5  # so many long ids do not all end in zeros by chance


@dataclass(frozen=True)
class IdColumn:
    table: Table
    column: Column
    distinct: str
    """A subquery of its ids, called `id`."""


def respell(ids: IdColumn) -> Column:
    """The column with whole numbers written as such. Refuses ids that are missing or rounded."""
    table, column = ids.table, ids.column
    if bound := _WHOLE_UP_TO.get(column.stored):
        table.refuse(column, f"abs({column.sql}) >= {bound}", "is a rounded float; store ids as text")
    long = f"strlen(id) > {_EXCEL_DIGITS} AND regexp_full_match(id, '\\d+')"
    [(missing, others, floats, rounded, longer, cut)] = table.db.execute(
        f"""SELECT count(*) FILTER (id IS NULL), count(*) FILTER (kind = 'other'),
            count(*) FILTER (kind = 'float'), count(*) FILTER (kind = 'rounded'), count(*) FILTER (long),
            count(*) FILTER (long AND strlen(rtrim(id, '0')) <= {_EXCEL_DIGITS})
        FROM (SELECT id, {long} AS long, CASE
            WHEN id >= 'A' THEN 'other'
            WHEN {_INTEGER} THEN 'integer'
            WHEN regexp_full_match(id, '{_ROUNDED}') THEN 'rounded'
            WHEN regexp_full_match(id, '{_FLOAT}') THEN 'float'
            WHEN NOT regexp_full_match(id, '-?[1-9]\\d*') THEN 'other' END AS kind FROM {ids.distinct})"""
    ).fetchall()
    text = column.text
    if missing:
        table.refuse(column, f"{column.sql} IS NULL", NO_ID)
    if rounded and column.stored == "TEXT":
        table.refuse(column, f"regexp_full_match({text}, '{_ROUNDED}')", _LOST)
    if cut == longer >= _FEWEST_CUT:
        table.refuse(column, f"strlen({text}) > {_EXCEL_DIGITS}", _LOST)
    if others or not floats:  # beside "007" or "1.5", "7.0" was written as text
        return column
    is_float = f"regexp_full_match({text}, '{_FLOAT}')"
    value = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    table.refuse(column, f"{is_float} AND abs({value}) >= {_WHOLE_UP_TO['DOUBLE']}", _LOST)
    return column.rewritten(
        f"CASE WHEN {is_float} AND {value} = floor({value}) THEN {value}::BIGINT::VARCHAR ELSE {text} END"
    )


def canonical(text: str) -> str:
    """SQL for one spelling of an id whose accents or hex digits can be written in several ways."""
    is_hex = f"regexp_full_match({text}, '{_CASELESS}')"
    return f"CASE WHEN {is_hex} THEN lower({text}) ELSE nfc_normalize({text}) END"


def has_two_spellings(table: Table) -> bool:
    """Whether `canonical` would merge any of the nodes in `ids`."""
    suspects = "strlen(id) IN (36, 42) OR strlen(id) <> length(id)"
    query = f"SELECT count(DISTINCT {canonical('id')}) < count(*) FROM ids WHERE {suspects}"
    return bool(table.db.execute(query).fetchall()[0][0])


def check_marks(columns: list[IdColumn]) -> list[str]:
    """Refuse "NULL" and the like, which would join unrelated rows in one hub. Returns notes.

    Such an id is a node where the table of nodes lists it too, or where it is one of its kind, as "NA" is
    among the codes of countries and -1 among negative numbers.
    """
    db, notes = columns[0].table.db, []
    marks = f"SELECT id, listed AND linked FROM ids WHERE strlen(id) < 10 AND lower(id) IN ({_MARKS})"
    for mark, is_listed in db.execute(f"{marks} ORDER BY id").fetchall():
        alike = {
            "NA": "avg(regexp_full_match(id, '[A-Z]{2}')::INTEGER) > 0.9",
            "-1": "sum(id LIKE '-_%') > 1",
        }
        if mark in alike and db.execute(f"SELECT {alike[mark]} FROM ids").fetchall()[0][0]:
            continue
        if is_listed:
            notes.append(f"{shown(mark)} is taken for a node, since {columns[-1].table.label} lists it")
            continue
        for ids in columns:
            complaint = f'stands for "no value" {NO_ID}. If it is a node, list it in both tables'
            ids.table.refuse(ids.column, f"{ids.column.text} = $1", complaint, [mark])
    return notes


def check_near_twins(edges: Table, nodes: Table | None) -> list[str]:
    """Refuse columns that spell the same ids differently, such as 007 and 7. Returns notes on stray pairs.

    Where one column has both spellings of an id, they are two ids.
    """
    if edges.db.execute(f"SELECT 1 FROM ids WHERE NOT {_INTEGER} LIMIT 1").fetchone() is None:
        return []
    folded = "ltrim(lower(CASE WHEN id ^@ '=' OR id ^@ '''' THEN trim(id, '=\"''') ELSE id END), '0')"
    [(pairs, within, one, other, count)] = edges.db.execute(
        f"""SELECT count(*), count(*) FILTER (within), min(one), arg_min(other, one),
            (SELECT count(*) FROM ids)
        FROM (SELECT min(id) AS one, max(id) AS other,
                greatest(count_if(source), count_if(target), count_if(listed)) > 1 AS within
            FROM (FROM ids QUALIFY count(*) OVER (PARTITION BY hash({folded})) > 1)
            GROUP BY {folded} HAVING count(*) > 1)"""
    ).fetchall()
    if not pairs:
        return []
    found = f"{pairs:,} pair(s) of ids, such as {shown(one)} and {shown(other)}"
    if not within and pairs >= max(2, count / 100):
        tables = f"{edges.label} and {nodes.label}" if nodes else edges.label
        raise InputError(f"{tables}: {found}, are spelled differently in two columns; spell them alike")
    return [f"{found}, differ only in letter case or leading zeros, and are taken for different nodes"]
