"""GraphML, GML, GEXF and Matrix Market files, which are read as a table of edges and a table of nodes."""

from pathlib import Path
from typing import Any

from ocgnn_scale.datasets.tables.assembly import View, assemble, saved_encodings
from ocgnn_scale.datasets.tables.load import read_tables
from ocgnn_scale.graph.build import RawGraph


def read(path: Path, encoding: dict[str, Any] | None) -> RawGraph:
    return assemble(read_tables(path, saved=saved_encodings(encoding)), encoding, View(is_fresh=True))
