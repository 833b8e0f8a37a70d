"""An analyst's own tables as a graph. See docs/tables.md.

1. Read one table from its parts. `parts` finds the files and `workspace` loads them into DuckDB as a `table`,
   through `delimited` (with `text` and `layout`), `typed`, `workbook` or `graph_exports`. `load` does so for
   two tables, which `by_column` may split into types and relations, and `from_schema` for a `schema`'s.
2. Find its roles. `survey` asks `roles` (with `names`, `id_column` and `verdicts`) which column is which,
   `identity` (with `ids` and `sides`) who the nodes are, and `fields` (with `plain`, `spellings`, `dates`,
   `units` and `vectors`) what the other columns hold. `summary` tells the user.
3. Record the rows. `clocks` cuts the tables at a moment, and `recording` turns them into typed columns, the
   `Records` that a store keeps. `appending` and `merging` add a further export to those.
4. Build the graph. `assembly` takes a `selection` of the records (with `windows`, `categories` and `labels`).
   `measures` are the values in each node's row, and `edge_rows` those of a relation, which `edge_statistics`
   and `behavior` sum up for each node. `features` and `encoders` turn those into features, and `timeline`
   turns the rows into events.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.tables.node_list import read_nodes

if TYPE_CHECKING:
    from ocgnn_scale.datasets.tables.appending import append_export
    from ocgnn_scale.datasets.tables.load import load_tables

__all__ = ["append_export", "load_tables", "read_nodes"]

_MODULES = {"append_export": "appending", "load_tables": "load"}  # imported late, as they bring in Arrow


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
