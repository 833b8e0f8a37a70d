"""Exact inference: each stage runs over the whole graph, in chunks, before the next begins.

That reads each edge once a layer, where batches would read a whole neighbourhood for every node.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.stages import Convolution, Stage
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.features import narrowed
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.ranks import Ranks

_WRITE_COST = 16  # of a byte written to fresh pages, in bytes gathered


@dataclass(frozen=True)
class Prepared:
    """A graph as an encoder reads it. Its tensors are on the device where whole-graph passes run."""

    graph: Graph
    x: Tensor  # [N, F] prepared features
    neighbors: Neighbors  # normalised for the encoder
    backend: str
    ranks: Ranks


def embeddings(encoder: Encoder, data: Prepared) -> Tensor:
    """[N, D] on the host."""
    width = encoder.stages[-1].width
    with torch.no_grad(), kernels.use_backend(data.backend):
        last = _last_stage(encoder, data)
        return data.ranks.map_rows("Embedding", (len(data.x), width), last)


def distances(encoder: Encoder, data: Prepared, center: Tensor) -> Tensor:
    """[N] squared distances from the centre, on the host. No embedding is written on the way."""
    with torch.no_grad(), kernels.use_backend(data.backend):
        last = _last_stage(encoder, data, center.to(data.x.device))
        return data.ranks.map_rows("Scoring", (len(data.x),), last)


def mean_embedding(encoder: Encoder, data: Prepared, nodes: Tensor) -> Tensor:
    """[D] the mean embedding of some nodes."""
    with torch.no_grad(), kernels.use_backend(data.backend):
        last, nodes = _last_stage(encoder, data), nodes.to(data.x.device)
        total = data.ranks.sum_rows("Centring", nodes.shape, lambda rows: last(nodes[rows]).sum(0))
    return (total / len(nodes)).float()


def first_hop(encoder: Encoder, data: Prepared) -> Tensor:
    """Like x: the first stage's aggregate, which does not depend on the weights."""
    first = encoder.stages[0]
    assert isinstance(first, Convolution)

    def aggregate(rows: slice) -> Tensor:
        return narrowed(
            kernels.aggregate(data.x, data.neighbors.select(rows), reduce=first.reduce), data.x.dtype
        )

    with kernels.use_backend(data.backend):
        return data.ranks.map_rows("First hop", data.x.shape, aggregate, data.x.dtype, data.x.device)


def _last_stage(encoder: Encoder, data: Prepared, center: Tensor | None = None) -> Callable[..., Tensor]:
    """Run every stage but the last, and return the function that gives that one's output for some rows."""
    x, encoder = data.x, encoder.to(data.x.device)
    for stage in encoder.stages[:-1]:
        x = data.ranks.map_rows("Layers", (len(x), stage.width), _over_rows(stage, x, data), device=x.device)
    return _over_rows(encoder.stages[-1], x, data, center)


def _projects_first(stage: Convolution, x: Tensor, graph: Graph) -> bool:
    """Whether the bytes that narrower rows spare each edge outweigh writing those rows for every node."""
    wide, narrow = x.shape[1] * x.itemsize, 4 * stage.width
    return stage.reduce != "max" and graph.num_edges * (wide - narrow) > _WRITE_COST * len(x) * narrow


def _over_rows(
    stage: Stage, x: Tensor, data: Prepared, center: Tensor | None = None
) -> Callable[..., Tensor]:
    compute = partial(stage.forward) if center is None else partial(stage.distance, center=center)
    neighbors, messages = data.neighbors, x
    if not stage.reads_neighbors:
        return lambda rows: compute(x, Neighbors.gathering(neighbors.own[rows], len(x)), x)
    if isinstance(stage, Convolution) and _projects_first(stage, x, data.graph):

        def project(rows: slice) -> Tensor:  # once a node, so that every edge then moves a narrower row
            return kernels.aggregate(x, Neighbors.gathering(neighbors.own[rows], len(x)), stage.weight)

        messages = data.ranks.map_rows("Layers", (len(x), stage.width), project, device=x.device)
        compute = partial(compute, projected=True)
    return lambda rows: compute(messages, neighbors.select(rows), x)
