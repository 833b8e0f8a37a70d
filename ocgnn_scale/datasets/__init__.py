"""Data sets by name or path: a file a format, downloads, generators, and the rules for who is normal."""

from typing import TYPE_CHECKING, Any

from ocgnn_scale.datasets.catalog import load_dataset, prepare_dataset
from ocgnn_scale.datasets.moments import as_of
from ocgnn_scale.datasets.objects import as_graph

if TYPE_CHECKING:
    from ocgnn_scale.datasets.tables import append_export, load_tables

__all__ = ["append_export", "as_graph", "as_of", "load_dataset", "load_tables", "prepare_dataset"]


def __getattr__(name: str) -> Any:
    if name not in ("load_tables", "append_export"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ocgnn_scale.datasets import tables  # late, as it brings in DuckDB and Arrow

    return getattr(tables, name)
