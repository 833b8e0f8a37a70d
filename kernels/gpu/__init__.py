"""The Triton back end.

On sampled tables every shape is static and nothing waits for the device, so a step can be replayed as a CUDA
graph. Whole CSR rows are first cut into short pieces (`pieces.py`), which does wait.
"""

from ocgnn_scale.kernels.gpu.aggregation import aggregate
from ocgnn_scale.kernels.gpu.attention import attend
from ocgnn_scale.kernels.gpu.counting import histogram, relabel
from ocgnn_scale.kernels.gpu.distance import aggregate_distance
from ocgnn_scale.kernels.gpu.sampling import dropout, sample_before, sample_neighbors
from ocgnn_scale.kernels.gpu.triangles import shared_neighbors
from ocgnn_scale.kernels.reference import average_trees, number_new, running_quantile  # plain torch serves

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
