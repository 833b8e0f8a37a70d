"""`aggregate_distance`: gather, project, add the own term and measure, with z held in registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.autograd import backward_pass
from ocgnn_scale.kernels.gpu import pieces
from ocgnn_scale.kernels.gpu.aggregation import (
    Gradients,
    Wanted,
    aggregate,
    gradients,
    new_joined,
    restore,
    save,
)
from ocgnn_scale.kernels.gpu.gather import shortened
from ocgnn_scale.kernels.gpu.launch import arrays, blocks, launch, tile
from ocgnn_scale.kernels.gpu.rows import load_rows, reduce_rows, row_tile, store_rows
from ocgnn_scale.kernels.neighbors import Aggregation

ROWS = 16
INNER = 32
"""A program multiplies [ROWS, INNER] by [INNER, columns]. In true fp32 both must fit in registers."""


class Passes(NamedTuple):
    """The two halves of the fused op, which the CUDA back end has its own kernels for."""

    forward: Callable[[Aggregation, Tensor], Tensor]
    """(short rows, centre) to distances."""
    backward: Callable[[Aggregation, Tensor, Tensor, Wanted], tuple[Gradients, Tensor]]
    """(rows, centre, gradient of the distances, what is wanted) to those gradients, and that of z."""


def aggregate_distance(operands: Aggregation, center: Tensor) -> Tensor:
    if not compiles_for(center):
        return (aggregate(operands, relu=False) - center).square().sum(1)
    result: Tensor = Distance.apply(*operands, center, Passes(forward, backward))
    return result


def compiles_for(tensor: Tensor) -> bool:
    """Triton 3.3.0, which torch 2.7.0 brings, aborts on a `tl.dot` for sm_120. Triton 3.3.1 does not."""
    return not (
        triton.__version__ == "3.3.0"
        and tensor.is_cuda
        and torch.cuda.get_device_capability(tensor.device)[0] > 10
    )


class Distance(torch.autograd.Function):
    """Nothing but the operands is kept: the backward pass forms z again, for the rows with a gradient."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        operands, center, passes = Aggregation(*arguments[:-2]), arguments[-2], Passes(*arguments[-1])
        ctx.passes = passes
        save(ctx, operands, center)
        neighbors = operands.neighbors
        if pieces.is_short(neighbors):
            return passes.forward(operands, center)
        is_hub = neighbors.count > pieces.LONGEST  # only these rows leave partial sums in memory
        others, hubs = neighbors._replace(count=neighbors.count * ~is_hub), is_hub.nonzero()[:, 0]
        distances = passes.forward(operands._replace(neighbors=others), center)
        distances[hubs] = passes.forward(_short(operands._replace(neighbors=neighbors.select(hubs))), center)
        return distances

    @staticmethod
    @backward_pass
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        operands, center = restore(ctx)
        found, of_z = ctx.passes.backward(operands, center, grad.contiguous(), ctx.wanted)
        return *found, -of_z.sum(0) if ctx.needs_input_grad[-2] else None, None


def forward(operands: Aggregation, center: Tensor) -> Tensor:
    distances = center.new_empty(operands.neighbors.num_rows)
    _run(operands, center, distances, None, None)
    return distances


def backward(operands: Aggregation, center: Tensor, grad: Tensor, wanted: Wanted) -> tuple[Gradients, Tensor]:
    joined, of_z = new_joined(operands), center.new_empty((len(grad), operands.width))
    _run(_short(operands), center, of_z, grad, joined)
    return gradients(operands, wanted, joined, of_z), of_z


def _short(operands: Aggregation) -> Aggregation:
    return Aggregation(*shortened(*operands[:3]), *operands[3:])


def _run(
    operands: Aggregation, center: Tensor, out: Tensor, grad: Tensor | None, joined: Tensor | None
) -> None:
    x, neighbors, reduce, projection, own_x, own_projection = operands
    launch(
        _distance,
        (blocks(neighbors.num_rows, ROWS),),
        x,
        *arrays(neighbors),
        projection,
        own_x,
        own_projection,
        center,
        out,
        grad,
        joined,
        neighbors.num_rows,
        F=x.shape[1],
        G=0 if own_x is None else own_x.shape[1],
        D=operands.width,
        REDUCE=reduce,
        ROWS=ROWS,
        INNER=INNER,
        COLUMNS=tile(operands.width)[1],
        # With no bound, ptxas spills a sum's registers to fit more programs. With one, it spills a maximum's.
        maxnreg=None if reduce == "max" else 255,
    )


@triton.jit(do_not_specialize=["rows"])
def _distance(
    x,
    start,
    count,
    indices,
    own,
    weight,
    row_scale,
    column_scale,
    loop,
    projection,
    own_x,
    own_projection,
    center,
    out,
    grad,
    joined,
    rows,
    F: tl.constexpr,
    G: tl.constexpr,
    D: tl.constexpr,
    REDUCE: tl.constexpr,
    ROWS: tl.constexpr,
    INNER: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Without `grad`, `out` [R] takes ‖z - c‖².

    With it, `out` [R, D] takes the gradient of z, 2 · grad · (z - c), and `joined` [R, F + G] takes what was
    projected. A row whose `grad` is zero reads none of x, and gets zeros in both.
    """
    row = row_tile(ROWS)
    row = tl.where(row < rows, row, -1)
    live = row >= 0
    if grad is not None:
        upstream = tl.load(grad + row, live, 0.0)
        live = upstream != 0
    distance = tl.full([ROWS], 0.0, tl.float32)

    for first_column in range(0, D, COLUMNS):
        column = first_column + tl.arange(0, COLUMNS)
        if projection is None:
            z = reduce_rows(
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
                F,
                REDUCE,
            )
            if grad is not None:
                store_rows(joined, row, column, z, F, F + G)
        else:
            z = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
            for first in range(0, F, INNER):
                inner = first + tl.arange(0, INNER)
                part = reduce_rows(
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
                    inner,
                    F,
                    REDUCE,
                )
                z = _add_product(z, part, projection, inner, column, F, D)
                if grad is not None:
                    store_rows(joined, row, inner, part, F, F + G)
        if own_x is not None:
            itself = tl.load(own + row, live, -1)
            for own_first in range(0, G, INNER):
                own_inner = own_first + tl.arange(0, INNER)
                own_part = load_rows(own_x, itself, own_inner, G)
                z = _add_product(z, own_part, own_projection, own_inner, column, G, D)
                if grad is not None:
                    store_rows(joined + F, row, own_inner, own_part, G, F + G)

        z -= tl.load(center + column, column < D, 0.0)[None, :]  # past D, z and the centre are both zero
        if grad is None:
            distance += tl.sum(z * z, 1)
        else:
            store_rows(out, row, column, 2 * upstream[:, None] * z, D, D)
    if grad is None:
        tl.store(out + row, distance, live)


@triton.jit
def _add_product(z, part, matrix, inner, column, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    """z + part @ matrix[inner, column]. Triton's default would round both to TF32."""
    block = load_rows(matrix, tl.where(inner < HEIGHT, inner, -1), column, WIDTH)
    return tl.dot(part, block, z, input_precision="ieee")
