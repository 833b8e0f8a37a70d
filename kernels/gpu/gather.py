"""Reducing rows over their neighbours, and the transpose of that, which scatter-adds a gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.gpu.launch import arrays, blocks, launch, tile
from ocgnn_scale.kernels.gpu.pieces import cut, is_short
from ocgnn_scale.kernels.gpu.rows import (
    add_rows,
    entry,
    load_rows,
    reduce_rows,
    row_factor,
    row_tile,
    store_rows,
)
from ocgnn_scale.kernels.neighbors import Neighbors, Reduce


def gather(x: Tensor, neighbors: Neighbors, reduce: Reduce, out: Tensor | None = None) -> Tensor:
    """fp32 [R, F]: the aggregate of x. `out` may be some columns of a wider matrix."""
    x, neighbors, reduce = shortened(x, neighbors, reduce)
    if out is None:
        out = x.new_empty((neighbors.num_rows, x.shape[1]), dtype=torch.float32)
    _over_tiles(_gather, x, neighbors, out, STRIDE=out.stride(0), REDUCE=reduce)
    return out


def shortened(x: Tensor, neighbors: Neighbors, reduce: Reduce) -> tuple[Tensor, Neighbors, Reduce]:
    """The same aggregate over short rows: long ones are reduced piece by piece, in a fixed order."""
    while not is_short(neighbors):
        pieces = cut(neighbors, mean=reduce == "mean")
        reduce = "max" if reduce == "max" else "sum"
        x, neighbors = gather(x, pieces.neighbors, reduce), pieces.merge
    return x, neighbors, reduce


def scatter_add(
    grad: Tensor, x: Tensor, neighbors: Neighbors, reduce: Reduce, result: Tensor, out: Tensor
) -> None:
    """Add to `out` the gradient of x, given `grad` of `result = gather(x, neighbors, reduce)`."""
    pieces = None if is_short(neighbors) else cut(neighbors, mean=reduce == "mean")
    rows, row = (pieces.neighbors, pieces.row) if pieces else (neighbors, slice(None))
    best = None
    if reduce == "max":
        best = result[row].contiguous()
        ties = torch.empty_like(best)
        _over_tiles(_count_ties, x, rows, best, ties)
        grad = grad / (gather(ties, pieces.merge, "sum") if pieces else ties).clamp(min=1)
    elif pieces:
        reduce = "sum"
    _over_tiles(_scatter_add, x, rows, best, grad[row].contiguous(), out, REDUCE=reduce)


def _over_tiles(
    kernel: object, x: Tensor, neighbors: Neighbors, *more: Tensor | None, **constants: object
) -> None:
    size, width = neighbors.num_rows, x.shape[1]
    rows, columns = tile(width)
    grid = blocks(size, rows), blocks(width, columns)
    launch(
        kernel, grid, x, *arrays(neighbors), *more, size, WIDTH=width, ROWS=rows, COLUMNS=columns, **constants
    )


@triton.jit(do_not_specialize=["rows"])
def _gather(
    x,
    start,
    count,
    indices,
    own,
    weight,
    row_scale,
    column_scale,
    loop,
    out,
    rows,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STRIDE: tl.constexpr,
    REDUCE: tl.constexpr,
):
    row, column = row_tile(ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = reduce_rows(
        x,
        start,
        count,
        indices,
        own,
        weight,
        row_scale,
        column_scale,
        loop,
        row,
        row < rows,
        column,
        WIDTH,
        REDUCE,
    )
    store_rows(out, tl.where(row < rows, row, -1), column, total, WIDTH, STRIDE)


@triton.jit(do_not_specialize=["rows"])
def _count_ties(
    x,
    start,
    count,
    indices,
    own,
    weight,
    row_scale,
    column_scale,
    loop,
    best,
    out,
    rows,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """How many of a row's entries reach its maximum, column by column."""
    row, column = row_tile(ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.where(row < rows, row, -1)
    first, size = tl.load(start + row, row >= 0, 0), tl.load(count + row, row >= 0, 0)
    highest = load_rows(best, row, column, WIDTH)
    ties = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for j in range(tl.max(size)):
        values = load_rows(x, tl.load(indices + first + j, j < size, -1), column, WIDTH)
        ties += ((j < size)[:, None] & (values == highest)).to(tl.float32)
    store_rows(out, row, column, ties, WIDTH, WIDTH)


@triton.jit(do_not_specialize=["rows"])
def _scatter_add(
    x,
    start,
    count,
    indices,
    own,
    weight,
    row_scale,
    column_scale,
    loop,
    best,
    grad,
    out,
    rows,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    REDUCE: tl.constexpr,
):
    row, column = row_tile(ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.where(row < rows, row, -1)
    upstream = load_rows(grad, row, column, WIDTH)
    live = tl.max((upstream != 0).to(tl.int32), 1) > 0  # a row with no gradient is masked out
    first, size = tl.load(start + row, live, 0), tl.load(count + row, live, 0)
    if loop is not None:
        share = tl.load(loop + row, live, 0.0)[:, None] * upstream
        add_rows(out, tl.load(own + row, live, -1), column, share, WIDTH)
    upstream *= row_factor(row_scale, row, live, size, REDUCE)[:, None]
    if REDUCE == "max":
        highest = load_rows(best, row, column, WIDTH)
    for j in range(tl.max(size)):
        node, factor = entry(indices, weight, column_scale, first + j, j < size)
        if REDUCE == "max":
            part = tl.where(load_rows(x, node, column, WIDTH) == highest, upstream, 0.0)
        else:
            part = factor[:, None] * upstream
        add_rows(out, node, column, part, WIDTH)
