"""GraphML, GML, GEXF and Matrix Market files, which are read as a table of edges and a table of nodes."""

from pathlib import Path
from typing import Any

from ocgnn_scale.datasets.tables.load import read_tables
from ocgnn_scale.graph.build import RawGraph


def read(path: Path, encoding: dict[str, Any] | None) -> RawGraph:
    return read_tables(path, encoding=encoding)
