"""`shared_neighbors`: each entry of a partner's row is sought in the node's own row, by bisection."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels import reference
from ocgnn_scale.kernels.gpu.launch import blocks, launch
from ocgnn_scale.kernels.gpu.rows import row_tile
from ocgnn_scale.kernels.neighbors import Neighbors

PAIRS = 16
COLUMNS = 32
"""A program takes PAIRS pairs of a node and a partner, and seeks COLUMNS entries of each at a time."""


def shared_neighbors(graph: Neighbors, rows: Neighbors, eligible: Tensor, limit: int) -> Tensor:
    entry_row, places = rows.entries()
    entry_node = rows.indices[places]
    row, partner = reference.partners(entry_row, entry_node, rows.num_rows, eligible, limit)
    rising = (entry_row * graph.num_sources + entry_node).sort().values % graph.num_sources
    own_start = rows.count.cumsum(0) - rows.count
    found = torch.empty_like(row)
    launch(
        _count_shared,
        (blocks(len(row), PAIRS),),
        rising.to(graph.indices.dtype),
        own_start[row],
        rows.count[row],
        graph.indices,
        graph.start[partner],
        graph.count[partner],
        found,
        len(row),
        PAIRS=PAIRS,
        COLUMNS=COLUMNS,
    )
    return reference.mean_counts(row, found, rows.num_rows)


@triton.jit(do_not_specialize=["pairs"])
def _count_shared(
    rising,
    own_start,
    own_count,
    indices,
    start,
    count,
    out,
    pairs,
    PAIRS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    pair = row_tile(PAIRS)
    live = pair < pairs
    own_first, own_size = tl.load(own_start + pair, live, 0), tl.load(own_count + pair, live, 0)
    first, size = tl.load(start + pair, live, 0), tl.load(count + pair, live, 0)
    found = tl.full([PAIRS], 0, tl.int64)
    for offset in range(0, tl.max(size), COLUMNS):
        column = (offset + tl.arange(0, COLUMNS))[None, :]
        present = column < size[:, None]
        node = tl.load(indices + first[:, None] + column, present, -1)
        low = tl.full(
            [PAIRS, COLUMNS], 0, tl.int32
        )  # the last own entry not above `node` is in low..low+span
        span, longest = own_size, tl.max(own_size)
        while longest > 1:
            middle = low + (span // 2)[:, None]
            low = tl.where(tl.load(rising + own_first[:, None] + middle, present, 0) <= node, middle, low)
            span, longest = span - span // 2, longest - longest // 2
        is_shared = present & (tl.load(rising + own_first[:, None] + low, present, 0) == node)
        found += tl.sum(is_shared.to(tl.int64), 1)
    tl.store(out + pair, found, live)
