"""The `pyg` back end: pyg-lib's sampler, torch-sparse's products and torch-scatter's reductions.

The ops that those packages have no part in come from `reference.py`.
"""

from collections.abc import Callable

import numpy as np
import pyg_lib
import torch
from torch import Tensor
from torch_scatter import scatter_softmax, scatter_sum, segment_csr
from torch_sparse import SparseTensor

from ocgnn_scale.kernels import reference
from ocgnn_scale.kernels.backends import BackendError
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Neighbors, TimedRows


def sample_neighbors(
    graph: Neighbors, nodes: Tensor, fanout: int, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The draws are pyg-lib's own. They follow from the key, the stream and the whole list of nodes."""
    rows = graph.select(nodes)
    table = _sampled_table(rows, fanout, key, stream)
    weight = None if graph.weight is None else table(graph.weight, 0)
    return rows.count.clamp(max=fanout), table(graph.indices, -1), weight


def sample_before(
    rows: TimedRows, nodes: Tensor, before: Tensor, fanout: int, latest: bool, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor]:
    """pyg-lib draws from rows that are cut short beforehand, since it does not say how many were eligible."""
    if latest:  # nothing is drawn
        return reference.sample_before(rows, nodes, before, fanout, latest, key, stream)
    past = reference.rows_before(rows, nodes, before)
    table = _sampled_table(past, fanout, key, stream)
    return past.count, table(past.indices, -1), table(rows.edges, -1)


def _sampled_table(rows: Neighbors, fanout: int, key: Tensor, stream: int) -> Callable[[Tensor, int], Tensor]:
    """A function that lays out the sampled entries' values as a table [R · fanout], with some padding."""
    filled = (torch.arange(fanout) < rows.count[:, None]).view(-1)
    places = _sampled_places(rows, fanout, hash((int(key), stream)) % 2**32)
    return lambda values, pad: values.new_full(filled.shape, pad).masked_scatter_(filled, values[places])


def _sampled_places(rows: Neighbors, fanout: int, seed: int) -> Tensor:
    """Where the sampled entries lie in `rows.indices`, row by row.

    pyg-lib takes a CSR matrix and distinct seeds. Our rows may repeat and lie anywhere, so it is shown a
    matrix whose row 2i is our row i. That has a row for every source too, since it may index a table by them.
    """
    if len(rows.indices) > torch.iinfo(rows.indices.dtype).max:
        raise BackendError("the pyg back end samples graphs of fewer than 2³¹ edges; use the auto back end")
    size, kind = 2 * rows.num_rows, rows.indices.numpy().dtype
    indptr = torch.from_numpy(np.zeros(max(size, rows.num_sources) + 1, kind))  # NumPy's zeros cost no pass
    indptr[0:size:2], indptr[1:size:2] = rows.start, rows.start + rows.count
    with torch.random.fork_rng(devices=[]):  # it draws from torch's global generator
        torch.default_generator.manual_seed(seed)
        seeds = torch.arange(0, size, 2, dtype=indptr.dtype)
        places: Tensor = pyg_lib.sampler.neighbor_sample(indptr, rows.indices, seeds, [fanout])[3]
    return places


def aggregate(operands: Aggregation, relu: bool, hints: Hints | None = None) -> Tensor:
    x, neighbors, reduce = operands.x, operands.neighbors, operands.reduce
    row, places = neighbors.entries()
    if not len(row):  # torch-sparse divides by the size of the matrix, which kills the process
        return reference.aggregate(operands, relu)
    column, indptr = (
        neighbors.indices[places].long(),
        torch.nn.functional.pad(neighbors.count.cumsum(0), (1, 0)),
    )
    if x.dtype != torch.float32:  # torch-sparse sums in the rows' own type, so widen those that are read
        sources, column = column.unique(return_inverse=True)
        x = x[sources].float()
    if reduce == "max" and x.requires_grad:
        return reference.finish(_shared_maximum(x[column], row, indptr), operands, relu)
    factors = None if reduce == "max" else reference.entry_factors(neighbors, reduce, row, places)
    matrix = SparseTensor(
        row, indptr, column, factors, (len(indptr) - 1, len(x)), is_sorted=True, trust_data=True
    )
    return reference.finish(matrix.matmul(x, "max" if reduce == "max" else "sum"), operands, relu)


def _shared_maximum(messages: Tensor, row: Tensor, indptr: Tensor) -> Tensor:
    """The mean of the messages that attain the maximum: torch-sparse would give one the whole gradient."""
    attains = (messages == segment_csr(messages.detach(), indptr, reduce="max")[row]).float()
    shared: Tensor = segment_csr(messages * attains, indptr) / segment_csr(attains, indptr).clamp(min=1)
    return shared


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    return (aggregate(operands, relu=False) - center).square().sum(1)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    x, rows = x.float().view(len(x), *source.shape), neighbors.num_rows  # [sources, H, D]
    row, places = neighbors.entries()
    real = (neighbors.own >= 0).nonzero()[:, 0]
    row = torch.cat([row, real])  # the node itself is one more entry
    column = torch.cat([neighbors.indices[places], neighbors.own[real]])
    logits = (x * source).sum(2)[column] + (x[neighbors.own] * target).sum(2)[row]
    shares = scatter_softmax(torch.nn.functional.leaky_relu(logits, 0.2), row, 0, dim_size=rows)
    z: Tensor = scatter_sum(shares[:, :, None] * x[column], row, 0, dim_size=rows)
    return z.flatten(1)
