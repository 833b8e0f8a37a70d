"""Which columns are the ends of an edge, its weight, a node's id and its label."""

from collections.abc import Collection
from dataclasses import dataclass

from ocgnn_scale.datasets.tables.names import END_NAMES, ID_NAMES, LABEL_NAMES, WEIGHT_NAMES, key
from ocgnn_scale.datasets.tables.table import Column, Table
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError

_FLAGS = "name them with --source-column and --target-column"


@dataclass(frozen=True)
class Roles:
    """A column is found by the name that the user gave, else by the one a model remembers, else by custom."""

    given: dict[str, str | None]
    remembered: dict[str, str]
    ignored: Collection[str]
    """Keys of columns."""

    def check_ignored(self, names: Collection[str], tables: Collection[Table]) -> None:
        """A misspelt name would let a column in that was meant to stay out."""
        for name in () if self.remembered else names:
            if not any(table.find([key(name)]) for table in tables):
                listings = "; ".join(table.listing() for table in tables)
                raise InputError(
                    f"no table has a column {shown(name)} to ignore, only {listings}; correct it"
                )

    def ends(self, edges: Table) -> tuple[Column, Column]:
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
        found = self._named(edges, "weight") or edges.find(self._allowed(WEIGHT_NAMES))
        if self.remembered and not found:
            return edges.require(self.remembered["weight"], "the model needs weights; name --weight-column")
        return found

    def node_id(self, nodes: Table) -> Column:
        return self._named(nodes, "id") or nodes.find(self._allowed(ID_NAMES)) or nodes.columns[0]

    def label(self, nodes: Table, node_id: Column) -> Column | None:
        return self._named(nodes, "label") or nodes.find(
            name for name in self._allowed(_label_names(nodes)) if name != key(node_id.name)
        )

    def others(self, table: Table, taken: Collection[Column | None]) -> list[Column]:
        """The columns that may become features: never a label, nor a data frame's nameless row numbers."""
        barred = {*self.ignored, *_label_names(table), key(self.given["label"] or "")}
        return [
            column
            for column in table.columns
            if column not in taken and key(column.name) not in barred and column.named == table.has_header
        ]

    def _named(self, table: Table, role: str) -> Column | None:
        if name := self.given[role]:
            return table.require(name, f"correct --{role}-column")
        return table.find(self._allowed([key(self.remembered.get(role, ""))]))

    def _allowed(self, keys: list[str]) -> list[str]:
        return [name for name in keys if name not in self.ignored]

    def _usual_ends(self, edges: Table) -> tuple[Column, Column]:
        present = {name: column for name, column in edges.by_key.items() if name not in self.ignored}
        pairs = [(present[a], present[b]) for a, b in END_NAMES if a in present and b in present]
        if len(pairs) == 1:
            return pairs[0]
        if len(edges.columns) < 2:
            raise InputError(
                f"{edges.label}: has one column, but an edge needs two; separate its source and its target "
                "with a comma, a semicolon, a tab or a space"
            )
        if len(edges.columns) == 2 or not edges.has_header:
            return edges.columns[0], edges.columns[1]
        raise InputError(
            f"{edges.label}: cannot tell which of {edges.listing()} are an edge's ends; {_FLAGS}"
        )


def _label_names(table: Table) -> list[str]:
    """Beside a column "x", "y" is a coordinate."""
    return [name for name in LABEL_NAMES if name != "y" or not table.find(["x"])]
