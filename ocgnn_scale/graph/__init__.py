"""Graphs in CSR form, their store on disk, and their normalisations."""

from ocgnn_scale.graph.graph import Graph

__all__ = ["Graph"]
