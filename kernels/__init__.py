"""Graph kernels: tensors in, tensors out.

Each op here checks its arguments and hands them to a back end (`backends.py`). What an op computes is
spelled out in plain torch in `reference.py`, and every back end is tested against that.
"""

from ocgnn_scale.kernels.aggregation import aggregate, aggregate_distance, attend
from ocgnn_scale.kernels.backends import BackendError, resolve_backend, use_backend
from ocgnn_scale.kernels.buckets import histogram, running_quantile
from ocgnn_scale.kernels.dropout_layer import aggregate_with_dropout
from ocgnn_scale.kernels.neighbors import Masks, Neighbors, TimedRows
from ocgnn_scale.kernels.relations import Term, aggregate_relations, aggregate_relations_distance
from ocgnn_scale.kernels.sampling import dropout, random_key, relabel, sample_neighbors
from ocgnn_scale.kernels.temporal import TimedSample, number_new, sample_before
from ocgnn_scale.kernels.trees import average_trees, check_trees
from ocgnn_scale.kernels.triangles import HUB_DEGREE, shared_neighbors

__all__ = [
    "HUB_DEGREE",
    "BackendError",
    "Masks",
    "Neighbors",
    "Term",
    "TimedRows",
    "TimedSample",
    "aggregate",
    "aggregate_distance",
    "aggregate_relations",
    "aggregate_relations_distance",
    "aggregate_with_dropout",
    "attend",
    "average_trees",
    "check_trees",
    "dropout",
    "histogram",
    "number_new",
    "random_key",
    "relabel",
    "resolve_backend",
    "running_quantile",
    "sample_before",
    "sample_neighbors",
    "shared_neighbors",
    "use_backend",
]
