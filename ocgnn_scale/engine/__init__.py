"""Operators, which define columns over the nodes, and the executor, which computes those columns."""

from ocgnn_scale.engine.executor import Executor
from ocgnn_scale.engine.operator import Chunk, Fitted, Operator
from ocgnn_scale.engine.split import Nodes, Split, sample

__all__ = ["Chunk", "Executor", "Fitted", "Nodes", "Operator", "Split", "sample"]
