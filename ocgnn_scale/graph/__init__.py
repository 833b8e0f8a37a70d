"""Graphs in CSR form, their store on disk, and their normalisations."""

from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.precision import BFLOAT16
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.graph.store import open_store, save_store
from ocgnn_scale.graph.subgraph import induced, neighborhood

__all__ = ["BFLOAT16", "Graph", "Relation", "induced", "neighborhood", "open_store", "save_store"]
