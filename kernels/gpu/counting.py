"""Relabelling and the histogram: the two ops that are tables of integers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.gpu.launch import blocks, launch
from ocgnn_scale.kernels.gpu.rows import row_tile

BLOCK = 512


def relabel(nodes: Tensor, indices: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """New sources follow in the order in which they first occur, then -1 up to the most there could be.

    Each pass is a launch of its own, since it reads what all programs of the one before have written.
    """
    ids, rows = torch.cat([nodes, indices]), len(nodes)
    size, grid = len(ids), (blocks(len(ids), BLOCK),)
    if size >= 2**31:
        raise ValueError(f"{size:,} entries are too many to relabel at once; take a smaller batch or fan-out")
    first, listed = slots.new_empty(size), slots.new_empty(size)
    sources, places = ids.new_full((rows + min(len(indices), len(slots)),), -1), torch.empty_like(ids)
    launch(_claim, grid, ids, slots, size, BLOCK=BLOCK)
    launch(_find_first, grid, ids, slots, first, listed, rows, size, BLOCK=BLOCK)
    rank = listed.cumsum(0, dtype=torch.int32)
    launch(_number, grid, ids, slots, first, rank, sources, places, size, BLOCK=BLOCK)
    return sources, places[:rows], places[rows:]


def histogram(values: Tensor, buckets: int) -> Tensor:
    counts = values.new_zeros(buckets, dtype=torch.int64)
    launch(_histogram, (blocks(len(values), BLOCK),), values, counts, buckets, len(values), BLOCK=BLOCK)
    return counts


@triton.jit(do_not_specialize=["size"])
def _claim(ids, slots, size, BLOCK: tl.constexpr):
    """Each place bids for its node's slot. The earliest bids highest, whichever thread comes first."""
    place = row_tile(BLOCK)
    node = tl.load(ids + place, place < size, -1)
    tl.atomic_max(slots + node, (size - place).to(tl.int32), node >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["rows", "size"])
def _find_first(ids, slots, first, listed, rows, size, BLOCK: tl.constexpr):
    """The place that stands for each place, or -1, and whether it goes into the list of sources."""
    place = row_tile(BLOCK)
    node = tl.load(ids + place, place < size, -1)
    winner = tl.where(place < rows, place, size - tl.load(slots + node, node >= 0, 0))
    winner = tl.where(node >= 0, winner, -1)
    tl.store(first + place, winner.to(tl.int32), place < size)
    tl.store(listed + place, ((place < rows) | (winner == place)).to(tl.int32), place < size)


@triton.jit(do_not_specialize=["size"])
def _number(ids, slots, first, rank, sources, places, size, BLOCK: tl.constexpr):
    place = row_tile(BLOCK)
    node = tl.load(ids + place, place < size, -1)
    winner = tl.load(first + place, place < size, -1)
    number = tl.load(rank + winner, winner >= 0, 0) - 1
    tl.store(places + place, number, place < size)
    tl.store(sources + number, node, winner == place)
    tl.store(slots + node, -1, winner == place)


@triton.jit(do_not_specialize=["size"])
def _histogram(values, counts, buckets, size, BLOCK: tl.constexpr):
    place = row_tile(BLOCK)
    bucket = tl.load(values + place, place < size, -1.0).to(tl.int32, bitcast=True) >> 16
    counted = (bucket >= 0) & (bucket < buckets)
    tl.atomic_add(counts + bucket, tl.full([BLOCK], 1, tl.int64), counted, sem="relaxed")
