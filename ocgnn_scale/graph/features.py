"""Plain feature preparation: a shift and a scale for each column, and stand-ins where there are none."""

from collections.abc import Callable

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.normalization import adjacency, as_tensor
from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.ranks import Ranks

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

DEGREE_COLUMNS = (
    "log degree",
    "log total edge weight",
    "neighbours' mean log degree",
    "spread of the neighbours' log degrees",
)


def scaled_features(
    graph: Graph, scaling: str, precision: str, statistics: Statistics, ranks: Ranks
) -> Tensor:
    """[N, F] features: centred on the mean of all the training graph's nodes, standardised, or as given."""
    x = as_tensor(graph.x) if graph.num_features else degree_columns(graph, ranks)
    dtype = PRECISIONS[precision]
    if scaling == "none" and dtype in (x.dtype, torch.float32):
        return x  # the kernels widen half-precision rows themselves
    shift, scale = torch.zeros(()), torch.ones(())
    if scaling != "none":
        shift = statistics.fit("feature_mean", ranks, lambda: column_mean(x, ranks))
    if scaling == "standardize":
        scale = statistics.fit("feature_scale", ranks, lambda: inverse_deviation(x, shift, ranks))

    def prepare(rows: slice) -> Tensor:
        values = x[rows].float() - shift
        return narrowed(values.mul_(scale) if scaling == "standardize" else values, dtype)

    return ranks.map_rows("Preparing features", x.shape, prepare, dtype)


def degree_columns(graph: Graph, ranks: Ranks) -> Tensor:
    """[N, 4] the `DEGREE_COLUMNS`. They read a node's neighbours, so they add one hop to a model's reach."""
    log_degree, log_strength = (as_tensor(part).float().log1p() for part in (graph.degrees, graph.strengths))
    powers, neighbors = torch.stack([log_degree, log_degree.square()], 1), adjacency(graph, None)

    def describe(rows: slice) -> Tensor:
        mean, mean_square = kernels.aggregate(powers, neighbors.select(rows)).T
        spread = (mean_square - mean.square()).clamp(min=0).log1p()
        return torch.stack([log_degree[rows], log_strength[rows], mean, spread], 1)

    return ranks.map_rows("Describing structure", (graph.num_nodes, len(DEGREE_COLUMNS)), describe)


def column_mean(x: Tensor, ranks: Ranks, of: Callable[[Tensor], Tensor] = lambda values: values) -> Tensor:
    """[F] the mean over all rows of `of(x)`."""
    total = ranks.sum_rows("Measuring features", x.shape, lambda rows: of(x[rows].float()).sum(0))
    return (total / len(x)).float()


def inverse_deviation(x: Tensor, mean: Tensor, ranks: Ranks) -> Tensor:
    """[F] one over each column's standard deviation, or 1 where a column varies by no more than rounding."""
    deviation = column_mean(x, ranks, lambda values: (values - mean).square()).sqrt()
    return torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 1)


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values` as `dtype`, or an error where float16 would turn them into infinities."""
    if dtype == torch.float16 and values.numel() and (largest := values.abs().max()) > torch.finfo(dtype).max:
        raise InputError(f"features reach {largest:.3g}, which fp16 cannot hold; use precision bf16 or fp32")
    return values.to(dtype)
