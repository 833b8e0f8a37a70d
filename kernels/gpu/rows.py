"""Reading tiles of rows inside a kernel.

A program takes ROWS rows and walks their entries in step: on turn j it loads the j-th neighbour of each.
Offsets are int64 throughout, and values are widened to fp32 as they are loaded.
"""

import triton
import triton.language as tl


@triton.jit
def row_tile(ROWS: tl.constexpr):
    """The rows of this program. The last program's run past the end."""
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)


@triton.jit
def load_rows(x, node, column, WIDTH: tl.constexpr):
    """x[node, column] as fp32, with zeros for node -1 and past the last column."""
    inside = (node >= 0)[:, None] & (column < WIDTH)[None, :]
    return tl.load(x + node.to(tl.int64)[:, None] * WIDTH + column[None, :], inside, 0.0).to(tl.float32)


@triton.jit
def store_rows(out, node, column, values, WIDTH: tl.constexpr, STRIDE: tl.constexpr):
    inside = (node >= 0)[:, None] & (column < WIDTH)[None, :]
    tl.store(out + node.to(tl.int64)[:, None] * STRIDE + column[None, :], values, inside)


@triton.jit
def add_rows(out, node, column, values, WIDTH: tl.constexpr):
    """out[node, column] += values, atomically."""
    inside = (node >= 0)[:, None] & (column < WIDTH)[None, :]
    tl.atomic_add(out + node.to(tl.int64)[:, None] * WIDTH + column[None, :], values, inside, sem="relaxed")


@triton.jit
def entry(indices, weight, column_scale, place, present):
    """The source of an entry, or -1, and its weight times that source's scale."""
    node = tl.load(indices + place, present, -1)
    factor = present.to(tl.float32)
    if weight is not None:
        factor *= tl.load(weight + place, present, 0.0)
    if column_scale is not None:
        factor *= tl.load(column_scale + node, present, 0.0)
    return node, factor


@triton.jit
def row_factor(row_scale, row, live, size, REDUCE: tl.constexpr):
    """What a row's sum is multiplied by."""
    factor = live.to(tl.float32)
    if row_scale is not None:
        factor *= tl.load(row_scale + row, live, 0.0)
    if REDUCE == "mean":
        factor /= tl.maximum(size, 1).to(tl.float32)
    return factor


@triton.jit
def reduce_rows(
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
    live,
    column,
    WIDTH: tl.constexpr,
    REDUCE: tl.constexpr,
):
    """[rows, columns] of the aggregate that `Neighbors` defines. A row that is not live reads nothing."""
    first = tl.load(start + row, live, 0)
    size = tl.load(count + row, live, 0)
    total = tl.full([row.shape[0], column.shape[0]], -float("inf") if REDUCE == "max" else 0.0, tl.float32)
    for j in range(tl.max(size)):
        node, factor = entry(indices, weight, column_scale, first + j, j < size)
        values = load_rows(x, node, column, WIDTH)
        if REDUCE == "max":
            total = tl.where((j < size)[:, None], tl.maximum(total, values, tl.PropagateNan.ALL), total)
        else:
            total += factor[:, None] * values
    total = (
        tl.where((size > 0)[:, None], total, 0.0) * row_factor(row_scale, row, live, size, REDUCE)[:, None]
    )
    if loop is not None:
        itself = load_rows(x, tl.load(own + row, live, -1), column, WIDTH)
        total += tl.load(loop + row, live, 0.0)[:, None] * itself
    return total
