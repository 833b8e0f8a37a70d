"""Cutting long rows into short ones, so that no program is left alone with a hub."""

from typing import NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels.neighbors import Neighbors

LONGEST = 256
"""The most entries that one program walks."""


class Pieces(NamedTuple):
    """Rows cut into pieces. A kernel runs on the pieces as on any rows, and a second pass merges them."""

    neighbors: Neighbors  # P pieces, which share their row's `own` and, in equal parts, its `loop`
    row: Tensor  # [P] the row of each piece
    merge: Neighbors  # R rows, whose entries are their pieces; every row has at least one


def is_short(neighbors: Neighbors) -> bool:
    """Whether the rows need no cutting. Only for whole rows does this wait for the device."""
    return neighbors.fanout is not None or not neighbors.num_rows or int(neighbors.count.max()) <= LONGEST


def cut(neighbors: Neighbors, mean: bool = False) -> Pieces:
    """With `mean`, the pieces are scaled so that their sums add up to the row's mean."""
    device = neighbors.own.device
    parts = ((neighbors.count.long() + LONGEST - 1) // LONGEST).clamp(min=1)
    first = parts.cumsum(0) - parts
    row = torch.repeat_interleave(parts)
    offset = (torch.arange(len(row), device=device) - first[row]) * LONGEST

    # A tile of rows takes as long as its longest, so like goes with like, and the longest start first.
    count, order = (neighbors.count[row] - offset).clamp(max=LONGEST).int().sort(descending=True, stable=True)
    row, offset = row[order], offset[order]
    place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=device))

    rows = neighbors.select(row)
    scale = rows.row_scale
    if mean:
        scale = (1 if scale is None else scale) / rows.count.clamp(min=1).float()
    loop = None if rows.loop is None else rows.loop / parts[row]
    pieces = rows._replace(start=rows.start + offset, count=count, fanout=LONGEST, row_scale=scale, loop=loop)
    return Pieces(pieces, row, Neighbors(first, parts.int(), place, neighbors.own, len(row)))
