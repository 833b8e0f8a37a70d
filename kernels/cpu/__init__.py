"""The Numba back end: threaded, vectorised and prefetching."""

from ocgnn_scale.kernels.cpu.aggregation import aggregate, aggregate_distance
from ocgnn_scale.kernels.cpu.attention import attend
from ocgnn_scale.kernels.cpu.counting import histogram, relabel, running_quantile
from ocgnn_scale.kernels.cpu.sampling import dropout, sample_neighbors
from ocgnn_scale.kernels.cpu.temporal import number_new, sample_before
from ocgnn_scale.kernels.cpu.trees import average_trees
from ocgnn_scale.kernels.cpu.triangles import shared_neighbors

__all__ = [
    "aggregate",
    "aggregate_distance",
    "attend",
    "average_trees",
    "dropout",
    "histogram",
    "number_new",
    "relabel",
    "running_quantile",
    "sample_before",
    "sample_neighbors",
    "shared_neighbors",
]
