"""How tightly knit a node's surroundings are."""

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Neighbors, check_range

HUB_DEGREE = 256
"""By default, neighbours with more edges than this are left out, which bounds the cost of an edge."""


def shared_neighbors(
    neighbors: Neighbors,
    rows: Tensor | slice = slice(None),
    eligible: Tensor | None = None,
    limit: int | None = None,
) -> Tensor:
    """float32 [R]: for each node v of `rows`, the mean of |N(v) ∩ N(u)| over its eligible neighbours u.

    It is k − 2 in a clique of k nodes, and 0 for padding or a node with no eligible neighbour. `neighbors`
    holds a whole graph, with node v in row v. `eligible` is a bool [N] mask, and defaults to the nodes whose
    rows have at most `HUB_DEGREE` entries.

    With a `limit`, the mean is taken over at most that many of the eligible neighbours, evenly spaced along
    the row. So a value stays the same when nodes elsewhere in the graph are added or removed.
    """
    size, device = neighbors.num_sources, neighbors.indices.device
    if neighbors.num_rows != size:
        raise ValueError(f"each of the {size} sources needs a row, but there are {neighbors.num_rows} rows")
    if eligible is None:
        eligible = neighbors.count <= HUB_DEGREE
    if eligible.shape != (size,) or eligible.dtype != torch.bool or eligible.device != device:
        raise ValueError(f"eligible must be bool [{size}] on {device}")
    if limit is not None and limit < 1:
        raise ValueError(f"the limit must be 1 or more, or None, not {limit}")
    if isinstance(rows, Tensor):
        check_range("rows", rows, -1, size)
    most = min(limit or 2**31, 2**31 - 1)  # no row is longer
    count = kernel("shared_neighbors", eligible)
    shared: Tensor = count(neighbors, neighbors.select(rows), eligible.contiguous(), most)
    return shared
