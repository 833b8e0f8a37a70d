"""A wide layer's matrix products, on the tensor cores at the precision of fp32.

Each operand is split into a TF32 value and a TF32 remainder, and three products are added (Triton's
"tf32x3"). cuBLAS, which has only plain fp32 or plain TF32, takes the products that are too small to gain.

The backward pass skips each tile of rows whose gradient is zero. Under the one-class loss that is most of
them: nine seeds in ten lie inside the sphere, and a block lists one seed's neighbours next to each other.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.gpu.launch import blocks, launch

LEAST_ROWS = 4096
LEAST_WEIGHTS = 1 << 15

ROWS = 32
"""The rows that are skipped or taken together."""
PRODUCT = {"ROWS": 128, "INNER": 32, "COLUMNS": 128, "num_warps": 8, "num_stages": 3}
OUTER = {"HEIGHT": 64, "COLUMNS": 64, "num_warps": 4}
SHARES = 64
"""The rows are dealt out to this many programs for each tile of a weight's gradient."""


class Upstream(NamedTuple):
    """The gradient of a layer's output."""

    grad: Tensor  # [R, D]
    live: Tensor | None = None  # int32, for each tile of ROWS rows: whether any has a gradient


def is_large(rows: int, weights: int) -> bool:
    return rows >= LEAST_ROWS and weights >= LEAST_WEIGHTS


def project(x: Tensor, weight: Tensor, relu: bool = False) -> Tensor:
    """x @ weight, and then its ReLU if asked."""
    if not is_large(len(x), weight.numel()):
        return (x @ weight).relu_() if relu else x @ weight
    (size, height), width = x.shape, weight.shape[1]
    out = x.new_empty((size, width))
    grid = (blocks(size, PRODUCT["ROWS"]) * blocks(width, PRODUCT["COLUMNS"]),)
    transposed = weight.T.contiguous()  # the tensor cores read TF32 along the inner dimension
    launch(_project, grid, x.contiguous(), transposed, out, size, F=height, D=width, RELU=relu, **PRODUCT)
    return out


def upstream(grad: Tensor, z: Tensor | None, height: int) -> Upstream:
    """From the gradient of `z`, a ReLU's output, or of a plain output. The weights have `height` rows."""
    size, width = grad.shape
    if not is_large(size, height * width):
        return Upstream(grad if z is None else torch.ops.aten.threshold_backward(grad, z, 0))
    grad = grad.contiguous()
    out, live = (
        grad if z is None else torch.empty_like(grad),
        grad.new_empty(blocks(size, ROWS), dtype=torch.int32),
    )
    launch(_through_relu, live.shape, grad, z, out, live, size, D=width, ROWS=ROWS, COLUMNS=128)
    return Upstream(out, live)


def weight_gradient(x: Tensor, found: Upstream) -> Tensor:
    """x.T @ grad, added in a fixed order."""
    if found.live is None:
        return x.T @ found.grad
    (size, height), width = x.shape, found.grad.shape[1]
    parts = x.new_empty((SHARES, height, width))
    grid = blocks(height, OUTER["HEIGHT"]), blocks(width, OUTER["COLUMNS"]), SHARES
    listed = found.live.cumsum(0, dtype=torch.int32)
    tiles = torch.searchsorted(
        listed, torch.arange(len(listed), device=x.device, dtype=torch.int32), right=True
    )
    launch(
        _outer,
        grid,
        x,
        found.grad,
        tiles,
        listed[-1:].clone(),
        parts,
        size,
        F=height,
        D=width,
        ROWS=ROWS,
        **OUTER,
    )
    return parts.sum(0)


@triton.jit(do_not_specialize=["rows"])
def _project(
    x,
    transposed,
    out,
    rows,
    F: tl.constexpr,
    D: tl.constexpr,
    RELU: tl.constexpr,
    ROWS: tl.constexpr,
    INNER: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    across = (D + COLUMNS - 1) // COLUMNS  # the programs of one tile of rows run together, and share it in L2
    row = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    z = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for first in range(0, F, INNER):
        inner = first + tl.arange(0, INNER)
        left = tl.load(x + row * F + inner[None, :], (row < rows) & (inner < F)[None, :], 0.0)
        right = tl.load(transposed + column * F + inner[:, None], (column < D) & (inner < F)[:, None], 0.0)
        z = tl.dot(left, right, z, input_precision="tf32x3")
    if RELU:
        z = tl.maximum(z, 0.0, tl.PropagateNan.ALL)
    tl.store(out + row * D + column, z, (row < rows) & (column < D))


@triton.jit(do_not_specialize=["rows"])
def _through_relu(grad, z, out, live, rows, D: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """z is read only where there is a gradient."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    found = tl.full([ROWS, COLUMNS], 0, tl.int32)
    for first in range(0, D, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        place, inside = row * D + column, (row < rows) & (column < D)
        values = tl.load(grad + place, inside, 0.0)
        if z is not None:
            is_needed = tl.max((values != 0).to(tl.int32), 1)[:, None] > 0
            values = tl.where(tl.load(z + place, inside & is_needed, 0.0) <= 0, 0.0, values)
            tl.store(out + place, values, inside)
        found |= (values != 0).to(tl.int32)
    tl.store(live + tl.program_id(0), tl.max(found))


@triton.jit(do_not_specialize=["rows"])
def _outer(
    x,
    grad,
    tiles,
    count,
    parts,
    rows,
    F: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    HEIGHT: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """One share of the first `count` of `tiles`."""
    inner = tl.program_id(0) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.full([HEIGHT, COLUMNS], 0.0, tl.float32)
    for turn in range(tl.program_id(2), tl.load(count), tl.num_programs(2)):
        row = tl.load(tiles + turn) * ROWS + tl.arange(0, ROWS)
        left = tl.load(x + row[None, :] * F + inner, (row < rows)[None, :] & (inner < F), 0.0)
        right = tl.load(grad + row[:, None] * D + column, (row < rows)[:, None] & (column < D), 0.0)
        total = tl.dot(left, right, total, input_precision="tf32x3")
    place = (tl.program_id(2).to(tl.int64) * F + inner) * D + column
    tl.store(parts + place, total, (inner < F) & (column < D))
