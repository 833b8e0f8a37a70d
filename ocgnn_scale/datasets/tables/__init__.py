"""An analyst's own tables as a graph. See docs/tables.md.

1. Read one table from its parts. `parts` finds the files and `workspace` loads them into DuckDB as a `table`,
   through `delimited` (with `text` and `layout`), `typed`, `workbook` or `graph_exports`. `load` does so for
   two tables, which `by_column` may split into types and relations, and `from_schema` for a `schema`'s.
2. Find its roles. `survey` asks `roles` (with `names`, `id_column` and `verdicts`) which column is which,
   `identity` (with `ids` and `sides`) who the nodes are, and `fields` (with `plain`, `spellings`, `dates`,
   `units` and `vectors`) what the other columns hold. `summary` tells the user.
3. Build the graph. `measures` takes the values in each node's row, and `edge_rows` those of a relation, which
   `edge_statistics` and `behavior` sum up for each node. `features` and `encoders` turn those into features,
   `labels` reads the labels, and `assembly` puts it all together.
"""

from ocgnn_scale.datasets.tables.load import load_tables
from ocgnn_scale.datasets.tables.node_list import read_nodes

__all__ = ["load_tables", "read_nodes"]
