"""The random ops. Their draws are bit for bit those of `reference.py`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ocgnn_scale.kernels.gpu.launch import blocks, launch, power_of_two, tile
from ocgnn_scale.kernels.gpu.rows import load_rows, row_tile, store_rows
from ocgnn_scale.kernels.neighbors import Neighbors, TimedRows

_PICKS = 1024  # in one program's tile


def sample_neighbors(
    graph: Neighbors, nodes: Tensor, fanout: int, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    size, columns = len(nodes), power_of_two(fanout)
    rows = max(_PICKS // columns, 1)
    counts = nodes.new_empty(size, dtype=torch.int32)
    table = graph.indices.new_empty(size * fanout)
    weights = None if graph.weight is None else graph.weight.new_empty(size * fanout)
    launch(
        _sample,
        (blocks(size, rows),),
        nodes,
        graph.start.contiguous(),
        graph.count.contiguous(),
        graph.indices,
        graph.weight,
        key,
        stream,
        counts,
        table,
        weights,
        size,
        FANOUT=fanout,
        ROWS=rows,
        COLUMNS=columns,
    )
    return counts, table, weights


def sample_before(
    timed: TimedRows, nodes: Tensor, before: Tensor, fanout: int, latest: bool, key: Tensor, stream: int
) -> tuple[Tensor, Tensor, Tensor]:
    graph, size, columns = timed.neighbors, len(nodes), power_of_two(fanout)
    rows = max(_PICKS // max(columns, 4), 1)
    eligible = nodes.new_empty(size, dtype=torch.int32)
    table, found = graph.indices.new_empty(size * fanout), timed.edges.new_empty(size * fanout)
    launch(
        _sample_before,
        (blocks(size, rows),),
        nodes,
        before,
        graph.start.contiguous(),
        graph.count.contiguous(),
        graph.indices,
        timed.edges,
        key,
        stream,
        eligible,
        table,
        found,
        size,
        LATEST=latest,
        FANOUT=fanout,
        ROWS=rows,
        COLUMNS=columns,
    )
    return eligible, table, found


def dropout(x: Tensor, nodes: Tensor, rate: float, key: Tensor, stream: int) -> Tensor:
    (size, width), out = x.shape, torch.empty_like(x)
    rows, columns = tile(width)
    launch(
        _dropout,
        (blocks(size, rows), blocks(width, columns)),
        x,
        nodes,
        key,
        stream,
        out,
        1 / (1 - rate),
        size,
        LEAST=int(rate * 2**32),
        WIDTH=width,
        ROWS=rows,
        COLUMNS=columns,
    )
    return out


@triton.jit(do_not_specialize=["stream", "rows"])
def _sample(
    nodes,
    start,
    count,
    indices,
    weight,
    key,
    stream,
    counts,
    table,
    weights,
    rows,
    FANOUT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row, slot = row_tile(ROWS), tl.arange(0, COLUMNS)[None, :]
    node = tl.load(nodes + row, row < rows, -1)
    first, degree = tl.load(start + node, node >= 0, 0), tl.load(count + node, node >= 0, 0)
    picks = _choose(_state(key, stream, node), degree, slot, FANOUT, ROWS, COLUMNS)

    size = tl.minimum(degree, FANOUT)
    place, present = first[:, None] + picks, slot < size[:, None]
    target, inside = row[:, None] * FANOUT + slot, (row < rows)[:, None] & (slot < FANOUT)
    tl.store(counts + row, size, row < rows)
    tl.store(table + target, tl.load(indices + place, present, -1), inside)
    if weight is not None:
        tl.store(weights + target, tl.load(weight + place, present, 0.0), inside)


@triton.jit(do_not_specialize=["stream", "rows"])
def _sample_before(
    nodes,
    before,
    start,
    count,
    indices,
    edges,
    key,
    stream,
    eligible,
    table,
    found,
    rows,
    LATEST: tl.constexpr,
    FANOUT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row, slot = row_tile(ROWS), tl.arange(0, COLUMNS)[None, :]
    node, moment = tl.load(nodes + row, row < rows, -1), tl.load(before + row, row < rows, 0)
    first, span = tl.load(start + node, node >= 0, 0), tl.load(count + node, node >= 0, 0)

    degree, longest = tl.full([ROWS], 0, tl.int32), tl.max(span)
    while longest > 0:  # the first entry that is not before the moment is in degree..degree + span
        half = span // 2
        is_before = (span > 0) & (tl.load(edges + first + degree + half, span > 0, 0) < moment)
        degree = tl.where(is_before, degree + half + 1, degree)
        span, longest = tl.where(is_before, span - half - 1, half), longest // 2

    size = tl.minimum(degree, FANOUT)
    if LATEST:
        picks = (degree - size)[:, None] + slot
    else:
        picks = _choose(_state(key, stream, row), degree, slot, FANOUT, ROWS, COLUMNS)
    place, present = first[:, None] + picks, slot < size[:, None]
    target, inside = row[:, None] * FANOUT + slot, (row < rows)[:, None] & (slot < FANOUT)
    tl.store(eligible + row, degree, row < rows)
    tl.store(table + target, tl.load(indices + place, present, -1), inside)
    tl.store(found + target, tl.load(edges + place, present, -1), inside)


@triton.jit
def _choose(state, degree, slot, FANOUT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """[ROWS, COLUMNS] distinct places in each row. A row that is short enough is taken whole."""
    picks = tl.full([ROWS, COLUMNS], -1, tl.int32)
    for j in range(FANOUT):  # Floyd: draw from 0..top, and take top itself if that one is taken
        top = degree - FANOUT + j
        state += _golden()
        pick = ((_draw(state) * (top + 1)) >> 32).to(tl.int32)
        taken = tl.max((picks == pick[:, None]).to(tl.int32), 1) > 0
        picks = tl.where(slot == j, tl.where(taken, top, pick)[:, None], picks)
    return tl.where((degree > FANOUT)[:, None], picks, slot)


@triton.jit(do_not_specialize=["stream", "rows"])
def _dropout(
    x,
    nodes,
    key,
    stream,
    out,
    scale,
    rows,
    LEAST: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    row, column = row_tile(ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.where(row < rows, row, -1)
    state = _state(key, stream, tl.load(nodes + row, row >= 0, -1))
    draws = _draw(state[:, None] + (_golden() * (column + 1).to(tl.uint64))[None, :])
    kept = tl.where(draws >= tl.full([], LEAST, tl.int64), load_rows(x, row, column, WIDTH) * scale, 0.0)
    store_rows(out, row, column, kept, WIDTH, WIDTH)


@triton.jit
def _state(key, stream, node):
    """Where a node's sequence starts. Draw j comes from this plus (j + 1) times the golden step."""
    return _mix(_mix(_mix(_unsigned(tl.load(key))) + _unsigned(stream)) ^ _unsigned(node))


@triton.jit
def _draw(state):
    """int64, below 2³²."""
    return (_mix(state) >> 32).to(tl.int64)


@triton.jit
def _mix(z):
    """SplitMix64's finaliser, on uint64."""
    z = (z ^ (z >> 30)) * tl.full([], 0xBF58476D1CE4E5B9, tl.uint64)
    z = (z ^ (z >> 27)) * tl.full([], 0x94D049BB133111EB, tl.uint64)
    return z ^ (z >> 31)


@triton.jit
def _golden():
    return tl.full([], 0x9E3779B97F4A7C15, tl.uint64)


@triton.jit
def _unsigned(value):
    return value.to(tl.int64).to(tl.uint64, bitcast=True)
