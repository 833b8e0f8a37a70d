"""Columns that hold a list in each cell, as a type or as text such as "0.5, 1.2" or "['new', 'vip']".

A column gives several numbers, each called a part: the entries of a vector, or a few facts about a list.
"""

import re
from typing import Any

from ocgnn_scale.datasets.tables.names import declared_role
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_FEATURES

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|None|null|NULL)"
_BRACKETED = re.compile(r"\[.*\]|\{[^:]*\}|\([^()]*,[^()]*\)|(?:tensor|array)\(\[.*", re.DOTALL)
_BARE = re.compile(rf"{_NUMBER}(?:\s*[,;|]\s*{_NUMBER})++|[-+]?\d*\.\d++(?:\s+{_NUMBER})++")
# One number after all: with a decimal comma, with thousands, or in an accountant's brackets.
_GROUPED = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?|[-+(]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?\)?")
_FACTS = {"length": "len(@)", "mean": "list_avg(@)", "largest": "list_max(@)"}
_MEMBERS = 16  # the commonest entries of lists of words, each of which becomes a feature
_USUAL = 0.9  # where this share of the lists has one length, they are vectors


def holds_lists(table: Table, column: Column) -> bool:
    if column.stored != "TEXT":
        return column.stored == "LIST"
    cells = table.samples[column][:32]
    if column.name.endswith("[]") and not declared_role(column.name):  # as Neo4j declares one
        return bool(cells)
    if all(map(_GROUPED.fullmatch, cells)):
        return False
    if all(map(_BRACKETED.fullmatch, cells)):
        return True
    several = [cell for cell in cells if _BARE.fullmatch(cell)]
    if 2 * len(several) <= len(cells) or all(map(_GROUPED.fullmatch, several)):
        return False
    return all(cell in several or re.fullmatch(_NUMBER, cell) for cell in cells)


class Lists:
    """A column's lists, parsed once into further columns of its table: of `numbers`, or else of `words`."""

    def __init__(self, table: Table, column: Column) -> None:
        self.table, self.column = table, column
        self.numbers, self.words = f"{column.sql}_numbers", f"{column.sql}_words"
        entries = column.sql
        if column.stored != "LIST":
            table.refuse(column, f"contains({column.text}, '...')", "is a list cut short; export it in full")
            inner = (
                rf"regexp_replace({column.text}, '^(tensor|array)\(|,\s*\w+=.*$|[][{{}}()''\x22]', '', 'g')"
            )
            parted = rf"CASE WHEN regexp_matches({inner}, '[,;|]') THEN '\s*[,;|]\s*' ELSE '\s+' END"
            split = f"[x FOR x IN string_split_regex(trim({inner}), {parted}) IF x <> '']"
            entries = (
                f"CASE WHEN lower({column.text}) NOT IN ('n/a', 'na', 'nan', 'null', 'none') THEN {split} END"
            )
        blank = "lower(x::VARCHAR) IN ('none', 'null')"
        word = f"CASE WHEN x IS NOT NULL AND try_cast(x AS DOUBLE) IS NULL THEN NOT {blank} ELSE false END"
        self.has_words = f"list_bool_or([{word} FOR x IN {entries}])"
        self.is_numeric = not table.select("1", f"WHERE {self.has_words} LIMIT 1")
        self._entries = entries
        self._parsed: set[str] = set()

    def parts(self) -> list[str]:
        """What to take from each list: "entry 0", "length", "mean", "largest" or "has vip"."""
        if not self.is_numeric:
            common = self.table.db.execute(
                f"""SELECT word FROM (SELECT unnest(list_distinct({self._parse(self.words)})) AS word
                FROM {self.table.sql}) GROUP BY word HAVING count(*) >= greatest(2, 0.03 * {self.table.rows})
                ORDER BY count(*) DESC, word LIMIT {_MEMBERS}"""
            )
            return ["length", *(f"has {word}" for (word,) in sorted(common.fetchall()))]
        lengths = self.table.select(
            f"len({self._parse(self.numbers)}) AS size, count(*)",
            "WHERE size > 0 GROUP BY size ORDER BY 2 DESC, 1",
        )
        if not lengths:
            return []
        size, count = lengths[0]
        if count < _USUAL * sum(count for _, count in lengths) or (size == 1 and len(lengths) > 1):
            return list(_FACTS)
        if size > MAX_FEATURES:
            raise InputError(
                f"{self.table.label}: has vectors of {size:,} numbers, and the limit is {MAX_FEATURES:,}; "
                "reduce them first"
            )
        return [f"entry {at}" for at in range(size)]

    def check(self, parts: list[str]) -> None:
        """Refuse lists from which these parts would be wrong."""
        if parts[-1].startswith(("entry", "largest")) and not self.is_numeric:
            self.table.refuse(self.column, self.has_words, "is not a list of numbers; correct or empty it")
        if parts[0].startswith("entry"):
            wrong = f"len({self._parse(self.numbers)}) NOT IN (0, {len(parts)})"
            self.table.refuse(
                self.column, wrong, f"does not have {len(parts):,} numbers; correct or empty it"
            )

    def sql(self, part: str, parameter: str) -> tuple[str, dict[str, Any]]:
        """SQL for a part as a DOUBLE, and its parameters."""
        what, _, which = part.partition(" ")
        if what == "entry":
            return f"{self._parse(self.numbers)}[{int(which) + 1}]", {}
        if what == "has":
            return f"list_contains({self._parse(self.words)}, ${parameter})::DOUBLE", {parameter: which}
        parsed = self._parse(self.numbers if self.is_numeric else self.words)
        return f"{_FACTS[what].replace('@', parsed)}::DOUBLE", {}

    def _parse(self, name: str) -> str:
        if name not in self._parsed:
            entry = "try_cast(x AS DOUBLE)" if name == self.numbers else "lower(x::VARCHAR)"
            parsed, table = f"[{entry} FOR x IN {self._entries}]", self.table.sql
            # An UPDATE of lists would renumber the rows that messages name.
            self.table.db.execute(
                f"CREATE OR REPLACE TABLE {table} AS SELECT *, {parsed} AS {name} FROM {table}"
            )
            self._parsed.add(name)
        return name


def part_name(column: str, part: str) -> str:
    """The name of a part's feature: "feat[0]", "mean of amounts" or "tags has vip"."""
    what, _, which = part.partition(" ")
    if what == "entry":
        return f"{column}[{which}]"
    return f"{column} {part}" if what == "has" else f"{what} of {column}"
