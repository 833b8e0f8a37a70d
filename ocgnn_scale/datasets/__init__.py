"""Data sets by name or path: a file a format, downloads, generators, and the rules for who is normal."""

from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.catalog import load_dataset, prepare_dataset
from ocgnn_scale.datasets.objects import as_graph

if TYPE_CHECKING:
    from ocgnn_scale.datasets.tables import load_tables

__all__ = ["as_graph", "load_dataset", "load_tables", "prepare_dataset"]


def __getattr__(name: str) -> Any:
    if name != "load_tables":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ocgnn_scale.datasets import tables  # late, as it brings in DuckDB and Arrow

    return tables.load_tables
