"""One-class graph neural networks for graphs of millions of nodes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocgnn_scale.backtesting.replay import backtest as backtest
    from ocgnn_scale.datasets import load_dataset as load_dataset
    from ocgnn_scale.datasets import load_tables as load_tables
    from ocgnn_scale.errors import InputError as InputError
    from ocgnn_scale.errors import TrainingError as TrainingError
    from ocgnn_scale.estimator import OCGNN as OCGNN
    from ocgnn_scale.evaluation.comparison import evaluate as evaluate
    from ocgnn_scale.gnn.quantile import StreamingQuantile as StreamingQuantile
    from ocgnn_scale.gnn.sampling import NeighborLoader as NeighborLoader
    from ocgnn_scale.graph import Graph as Graph

# Names are imported on first use, so that `--help` and `prepare` do not wait for torch.
_HOMES = {
    "OCGNN": "estimator",
    "Graph": "graph",
    "InputError": "errors",
    "NeighborLoader": "gnn.sampling",
    "StreamingQuantile": "gnn.quantile",
    "TrainingError": "errors",
    "backtest": "backtesting.replay",
    "evaluate": "evaluation.comparison",
    "load_dataset": "datasets",
    "load_tables": "datasets",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
