"""`attend`: a running softmax over each row's entries, so that no value is kept for an edge."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.autograd import backward_pass
from ocgnn_scale.kernels.gpu.gather import gather
from ocgnn_scale.kernels.gpu.launch import arrays, blocks, launch, power_of_two, tile
from ocgnn_scale.kernels.gpu.pieces import cut, is_short
from ocgnn_scale.kernels.gpu.rows import add_rows, load_rows, row_tile, store_rows
from ocgnn_scale.kernels.neighbors import Neighbors

SLOPE = tl.constexpr(0.2)


def attend(x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
    result: Tensor = _Attend.apply(x, neighbors, source, target)
    return result


class _Attend(torch.autograd.Function):
    """Here `loop` is how often the node itself counts as an entry: once, or 1/n in each of n pieces."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, neighbors: Neighbors, source: Tensor, target: Tensor) -> Tensor:
        rows = Neighbors(*neighbors[:6], loop=source.new_ones(neighbors.num_rows))
        pieces = None if is_short(rows) else cut(rows)
        ctx.rows, ctx.row = (pieces.neighbors, pieces.row) if pieces else (rows, slice(None))
        out = source.new_empty((ctx.rows.num_rows, x.shape[1]))
        log_total = source.new_empty((ctx.rows.num_rows, len(source)))  # log Σ exp(logit), for each head
        _run(_attend, x, ctx.rows, source, target, out, log_total)
        if pieces:  # a row is the mean of its pieces, weighted by their totals
            highest = gather(log_total, pieces.merge, "max")
            share = (log_total - highest[pieces.row]).exp()
            total = gather(share, pieces.merge, "sum")
            out.view(len(out), *source.shape).mul_((share / total[pieces.row])[:, :, None])
            out, log_total = gather(out, pieces.merge, "sum"), highest + total.log()
        ctx.save_for_backward(x, source, target, out, log_total)
        return out

    @staticmethod
    @backward_pass
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, source, target, out, log_total = ctx.saved_tensors
        of_x = torch.zeros_like(x, dtype=torch.float32) if ctx.needs_input_grad[0] else None
        of_source, of_target = torch.zeros_like(source), torch.zeros_like(target)
        given = (tensor[ctx.row].contiguous() for tensor in (out, log_total, grad))
        _run(_attend_backward, x, ctx.rows, source, target, *given, of_x, of_source, of_target)
        return of_x, None, of_source, of_target


def _run(kernel: object, x: Tensor, neighbors: Neighbors, source: Tensor, *more: Tensor | None) -> None:
    """A program takes some rows and one head, in its whole width."""
    heads, width = source.shape
    rows, columns = tile(width, widest=max(power_of_two(width), 16))
    start, count, indices, own, *_, loop = arrays(neighbors)
    launch(
        kernel,
        (blocks(neighbors.num_rows, rows), heads),
        x,
        start,
        count,
        indices,
        own,
        loop,
        source,
        *more,
        neighbors.num_rows,
        H=heads,
        D=width,
        ROWS=rows,
        COLUMNS=columns,
        num_warps=8,
    )


@triton.jit(do_not_specialize=["rows"])
def _attend(
    x,
    start,
    count,
    indices,
    own,
    loop,
    source,
    target,
    out,
    log_total,
    rows,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row, column = row_tile(ROWS), _head_columns(H, D, COLUMNS)
    live = row < rows
    first, size = tl.load(start + row, live, 0), tl.load(count + row, live, 0)
    to_source = tl.load(source + column, column < H * D, 0.0)[None, :]
    to_target = tl.load(target + column, column < H * D, 0.0)[None, :]

    itself = load_rows(x, tl.load(own + row, live, -1), column, H * D)
    offset = tl.sum(itself * to_target, 1)
    highest = _leaky(tl.sum(itself * to_source, 1) + offset)
    total = tl.load(loop + row, live, 1.0)  # Σ exp(logit - highest)
    mixed = total[:, None] * itself
    for j in range(tl.max(size)):
        values = load_rows(x, tl.load(indices + first + j, j < size, -1), column, H * D)
        logit = tl.where(j < size, _leaky(tl.sum(values * to_source, 1) + offset), -float("inf"))
        raised = tl.maximum(highest, logit)
        fade, share = tl.exp(highest - raised), tl.exp(logit - raised)
        total = total * fade + share
        mixed = mixed * fade[:, None] + share[:, None] * values
        highest = raised
    store_rows(out, tl.where(live, row, -1), column, mixed / total[:, None], H * D, H * D)
    tl.store(log_total + row * H + tl.program_id(1), highest + tl.log(total), live)


@triton.jit(do_not_specialize=["rows"])
def _attend_backward(
    x,
    start,
    count,
    indices,
    own,
    loop,
    source,
    target,
    out,
    log_total,
    grad,
    of_x,
    of_source,
    of_target,
    rows,
    H: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """With share p and value v, an entry's logit has the gradient p · (grad · v - grad · out)."""
    row, column = row_tile(ROWS), _head_columns(H, D, COLUMNS)
    row = tl.where(row < rows, row, -1)
    upstream = load_rows(grad, row, column, H * D)
    live = tl.max((upstream != 0).to(tl.int32), 1) > 0  # a row with no gradient is masked out
    first, size = tl.load(start + row, live, 0), tl.load(count + row, live, 0)
    to_source = tl.load(source + column, column < H * D, 0.0)[None, :]
    to_target = tl.load(target + column, column < H * D, 0.0)[None, :]
    expected = tl.sum(upstream * load_rows(out, tl.where(live, row, -1), column, H * D), 1)
    normalizer = tl.load(log_total + row * H + tl.program_id(1), live, 0.0)

    own_node, own_times = tl.load(own + row, live, -1), tl.load(loop + row, live, 0.0)
    itself = load_rows(x, own_node, column, H * D)
    offset = tl.sum(itself * to_target, 1)
    of_offset = tl.full([ROWS], 0.0, tl.float32)
    for_source = tl.full([ROWS, COLUMNS], 0.0, tl.float32)
    for j in range(tl.max(size) + 1):  # after a row's entries comes the node itself
        node = tl.where(j == size, own_node, tl.load(indices + first + j, j < size, -1))
        values = load_rows(x, node, column, H * D)
        raw = tl.sum(values * to_source, 1) + offset
        share = tl.exp(tl.where(node >= 0, _leaky(raw) - normalizer, -float("inf")))
        share *= tl.where(j == size, own_times, 1.0)
        of_raw = share * (tl.sum(upstream * values, 1) - expected) * tl.where(raw > 0, 1.0, SLOPE)
        of_offset += of_raw
        for_source += of_raw[:, None] * values
        if of_x is not None:
            add_rows(of_x, node, column, share[:, None] * upstream + of_raw[:, None] * to_source, H * D)
    if of_x is not None:
        add_rows(of_x, own_node, column, of_offset[:, None] * to_target, H * D)
    tl.atomic_add(of_source + column, tl.sum(for_source, 0), column < H * D, sem="relaxed")
    tl.atomic_add(of_target + column, tl.sum(of_offset[:, None] * itself, 0), column < H * D, sem="relaxed")


@triton.jit
def _head_columns(H: tl.constexpr, D: tl.constexpr, COLUMNS: tl.constexpr):
    """The columns of this program's head. Those past its width point past the row, and so are masked."""
    within = tl.arange(0, COLUMNS)
    return tl.program_id(1) * D + within + (within >= D).to(tl.int32) * (H * D)


@triton.jit
def _leaky(raw):
    return tl.where(raw > 0, raw, SLOPE * raw)
