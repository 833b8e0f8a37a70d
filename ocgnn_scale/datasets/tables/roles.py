"""Which columns are the ends of an edge, its weight, a node's id and its label, and which may be features."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ocgnn_scale.datasets.tables import id_column, names, sides, verdicts
from ocgnn_scale.datasets.tables.names import declared_role, key
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

# Why a column is not used, as the summary says it.
IGNORED = "(as asked)"
VERDICT = "(verdicts; see --label-column and --feature-column)"
SPLIT = "(splits)"
NAMES = "(names)"
NAMELESS = "(no name)"
UNREADABLE = "(empty, constant, or hardly ever the same)"
NOT_IN_MODEL = "(not in the model)"

EDGE_ID, EDGE_LABEL = "edge id", "edge label"
"""Roles in a table of edges with times. "id" and "label" are those of the nodes."""

_FLAGS = "name them with --source-column and --target-column"
_TIME = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T].*)?|\d\d?:\d\d(:\d\d)?"
)

Pair = tuple[Column, Column]


@dataclass(frozen=True)
class Roles:
    """A column is found by the name that the user gave, else by the one a model remembers, else by custom."""

    given: dict[str, str | None]
    remembered: dict[str, str]
    ignored: Collection[str] = ()
    """Keys of the columns to leave out."""
    features: Collection[str] = ()
    """Keys of the columns that are features whatever they look like."""

    @property
    def header_names(self) -> list[str]:
        """Names that mark a row as the header."""
        remembered = [name for role, name in self.remembered.items() if role in self.given]
        return [*filter(None, self.given.values()), *remembered, *self.features]

    def check_named(self, wanted: Collection[str], purpose: str, tables: Collection[Table]) -> None:
        """A misspelt name would let a column in that was meant to stay out, or the reverse."""
        for name in () if self.remembered else wanted:
            if not any(table.find([key(name)]) for table in tables):
                listings = "; ".join(table.listing() for table in tables)
                raise InputError(
                    f"no table has a column {shown(name)} {purpose}, only {listings}; correct it"
                )

    def ends(self, edges: Table) -> Pair:
        source, target = self._named(edges, "source"), self._named(edges, "target")
        if not (source and target):
            usual = self._usual_ends(edges)
            source, target = source or usual[0], target or usual[1]
        if source == target:
            raise InputError(f"{edges.label}: the source and the target are one column; {_FLAGS}")
        return source, target

    def weight(self, edges: Table) -> Column | None:
        if self.remembered and "weight" not in self.remembered:
            return self._named(edges, "weight")
        found = self._named(edges, "weight") or edges.find(self._free(names.WEIGHT_NAMES))
        if self.remembered and not found:
            return edges.require(self.remembered["weight"], "the model needs weights; name --weight-column")
        return found

    def node_id(self, nodes: Table, ends: Sequence[str]) -> Column:
        """The table `links` must hold the edges' ids. `ends` are the names of their columns."""
        columns = [column for column in nodes.columns if self._free([key(column.name)])] or nodes.columns
        return self._named(nodes, "id") or id_column.choose(nodes, columns, ends)

    def label(self, nodes: Table, node_id: Column) -> Column | None:
        if named := self._named(nodes, "label"):
            return named
        for column in (nodes.find([name]) for name in self._free(names.LABEL_NAMES)):
            if column and column != node_id and self._is_label(nodes, column):
                return column
        return None

    def edge_id(self, edges: Table, unused: Sequence[Column]) -> Column | None:
        """An unused column with an id's name, and a value of its own in each row."""
        if named := self._of_edges(edges, EDGE_ID):
            return named
        for column in (edges.find([name]) for name in self._free(names.EDGE_ID_NAMES)):
            if column in unused and column and 0 < len(set(cells := edges.samples[column])) == len(cells):
                return column
        return None

    def edge_label(self, edges: Table, unused: Sequence[Column]) -> Column | None:
        if named := self._of_edges(edges, EDGE_LABEL):
            return named
        for column in (edges.find([name]) for name in self._free(names.LABEL_NAMES)):
            if column in unused and column and self._is_label(edges, column):
                return column
        return None

    def others(
        self, table: Table, taken: Collection[Column | None]
    ) -> tuple[list[Column], dict[Column, str]]:
        """The columns that may become features, and why each of the rest may not."""
        columns = [column for column in table.columns if column not in taken]
        barred = {column: why for column in columns if (why := self._why_barred(table, column))}
        return [column for column in columns if column not in barred], barred

    def may_be_feature(self, table: Table, column: Column) -> bool:
        return self._why_barred(table, column) is None

    def notes(self, table: Table, taken: dict[str, Column | None]) -> list[str]:
        """Where this export lacks a column that had a role in training."""
        return [
            f"{table.label}: has no column {shown(name)}, so the {role} is {shown(column.name)}"
            for role, column in taken.items()
            if column and (name := self.remembered.get(role)) and not table.find([key(name)])
        ]

    def _is_label(self, table: Table, column: Column) -> bool:
        is_named_so = column.stored != "LIST" and verdicts.has_label_name(table, column)
        return is_named_so and self._why_barred(table, column) == VERDICT

    def _of_edges(self, edges: Table, role: str) -> Column | None:
        name = self.given.get(role) or self.remembered.get(role)
        return edges.find([key(name)]) if name else None

    def _why_barred(self, table: Table, column: Column) -> str | None:
        name = key(column.name)
        if name in self.features:
            return None
        if name in self.ignored or declared_role(column.name) == "ignore":
            return IGNORED
        if column.named != table.has_header:
            return NAMELESS
        if name in (key(self.given.get(role) or "") for role in ("label", EDGE_LABEL)):
            return VERDICT
        if verdicts.has_label_name(table, column):
            if verdicts.holds_amounts(table, column):
                return None
            if verdicts.holds_names(table, column):
                return NAMES
            return None if verdicts.holds_tiers(table, column) else VERDICT
        if names.names_a_split(column.name):
            return SPLIT
        return VERDICT if verdicts.named_like_a_verdict(table, column) else None

    def _named(self, table: Table, role: str) -> Column | None:
        if name := self.given[role]:
            return table.require_flagged(name, f"correct --{role}-column")
        name = key(self.remembered.get(role, ""))
        return None if name in self.ignored else table.find([name])

    def _free(self, keys: Iterable[str]) -> list[str]:
        return [name for name in keys if name not in self.ignored and name not in self.features]

    def _usual_ends(self, edges: Table) -> Pair:
        columns = [column for column in edges.columns if column.named == edges.has_header]
        if len(edges.columns) < 2:
            raise InputError(
                f"{edges.label}: has one column, but an edge needs two; separate its source and its target "
                "with a comma, a semicolon, a tab or a space"
            )
        free = [c for c in columns if self._free([key(c.name)]) and not _holds_times(edges, c)]
        for find in (_declared_pairs, _usual_pairs, _namesakes, _rarer_pairs, _two_kinds):
            if len(pairs := find(free)) == 1:
                _refuse_namesakes(edges, pairs[0])
                return pairs[0]
            if pairs:
                break
        else:
            numbered = all(column.name == str(at) for at, column in enumerate(columns))  # by pandas
            if len(columns) == 2 or len(edges.columns) == 2:
                free = columns if len(columns) == 2 else edges.columns
            if len(free) == 2 or (len(free) > 2 and (numbered or not edges.has_header)):
                return free[0], free[1]
        raise InputError(
            f"{edges.label}: cannot tell which of {edges.listing()} are an edge's ends; {_FLAGS}"
        )


def _holds_times(table: Table, column: Column) -> bool:
    cells = table.samples[column]
    return column.stored == "TIME" or (bool(cells) and all(map(_TIME.fullmatch, cells)))


def _pairs_named(columns: list[Column], pairs: list[tuple[str, str]]) -> list[Pair]:
    present = {key(column.name): column for column in columns}
    return [
        (present[source], present[target]) for source, target in pairs if {source, target} <= present.keys()
    ]


def _declared_pairs(columns: list[Column]) -> list[Pair]:
    roles = {declared_role(column.name): column for column in columns}
    return [(roles["source"], roles["target"])] if {"source", "target"} <= roles.keys() else []


def _usual_pairs(columns: list[Column]) -> list[Pair]:
    return _pairs_named(columns, names.END_NAMES)


def _rarer_pairs(columns: list[Column]) -> list[Pair]:
    """`start` and `end` are more often numbers or times, so they count only as Neo4j spells them."""
    pairs = _pairs_named(columns, names.RARER_END_NAMES)
    return [pair for pair in pairs if key(pair[0].name) != "start" or pair[0].name == "_start"]


def _namesakes(columns: list[Column]) -> list[Pair]:
    """Two columns that are both called "Account", or that pandas has renamed to "Account" and "Account.1"."""
    named = {column.name: column for column in columns}
    return [
        (column, named[f"{name}.1"])
        for name, column in named.items()
        if f"{name}.1" in named and f"{name}.2" not in named and key(name) in names.ID_NAMES
    ]


def _two_kinds(columns: list[Column]) -> list[Pair]:
    """The first two columns, where they are such as "userId" and "movieId" and no other is."""
    kinds = [column for column in columns if names.kind_of_node(column.name)]
    if len(kinds) == 2 and kinds == columns[:2] and sides.named_sides([column.name for column in kinds]):
        return [(kinds[0], kinds[1])]
    return []


def _refuse_namesakes(edges: Table, ends: Pair) -> None:
    for at, column in enumerate(edges.columns):
        if column not in ends and column.repeats in [end.name for end in ends]:
            raise InputError(
                f"{edges.label}: has two columns called {shown(column.name.rpartition('.')[0])}; {_FLAGS}, "
                f"where the second is column{at + 1}"
            )
