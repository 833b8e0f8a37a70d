"""An analyst's own tables as a graph. See docs/tables.md.

`text` finds the layout of a text file, and `table` loads any source into DuckDB. `names` and `roles` say
which column is which, `spellings` and `fields` what the others hold. `measures` takes their values for each
node, `encoders` turns those into features, and `load` puts the graph together.
"""

from ocgnn_scale.datasets.tables.load import load_tables
from ocgnn_scale.datasets.tables.node_list import read_nodes

__all__ = ["load_tables", "read_nodes"]
