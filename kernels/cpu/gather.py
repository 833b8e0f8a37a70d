"""Aggregating a tile of rows, with the sums in registers.

The loop over a row's entries is generated for a few shapes of register block, so that it holds no mask and no
test. Where a block is wider than the columns left, its last registers overlap, and compute the same values.
Each entry prefetches a later one's row as it reads its own. Prefetches that come in a burst get dropped.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ocgnn_scale.kernels.cpu import codegen
from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.codegen import F32, I64, LANES
from ocgnn_scale.kernels.cpu.compilation import leaf
from ocgnn_scale.kernels.cpu.entries import AHEAD, RUN
from ocgnn_scale.kernels.cpu.intrinsics import WIDTH, load, peek, splat, store


class _Block(NamedTuple):
    least: int  # columns that it is chosen for
    lanes: int  # of each register
    registers: int


_BLOCKS = (
    _Block(4 * LANES + 1, LANES, 8),
    _Block(2 * LANES + 1, LANES, 4),
    _Block(LANES, LANES, 2),
    _Block(4, 4, LANES // 4),
    _Block(0, 1, 3),
)
_WIDEST = 8 * LANES
_LINES_AHEAD = 160  # cache lines between a prefetch and its use


@leaf
def gather(
    x: Array, own: Array, sources: Array, factors: Array, ends: Array, size: int, maximum: bool, tile: Array
) -> None:
    """Fill `size` rows of the tile with `[aggregate | own row]`."""
    width, own_width, begin = x.shape[1], own.shape[1], 0
    for i in range(size):
        end, target = peek(ends, i), i * tile.shape[1]
        has_own = end > begin and peek(sources, end - 1) < 0
        stop, column = end - has_own, 0
        while column < width:
            column = max(min(column, width - LANES), 0)
            span, run = min(width - column, _WIDEST), begin
            while True:
                last = min(run + RUN, stop)
                _reduce(x, column, span, sources, factors, run, last, maximum, tile, target, run > begin)
                run = last
                if run == stop:
                    break
            column += span
        for column in range(0, own_width, WIDTH):
            values = splat(0)
            if has_own:
                values = load(own, ~peek(sources, stop) * own_width + column, own_width - column)
            store(tile, target + width + column, WIDTH, values)
        begin = end


@intrinsic
def _reduce(
    _: Any,
    x: Any,
    column: Any,
    span: Any,
    sources: Any,
    factors: Any,
    begin: Any,
    end: Any,
    maximum: Any,
    tile: Any,
    target: Any,
    continued: Any,
) -> Any:
    """Reduce `span` columns of x, from `column`, over the entries begin..end - 1.

    The result goes to the same columns of the tile's row at offset `target`, or joins them if `continued`.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = dict(zip(_Operands._fields, args, strict=False))
        table = context.make_array(x)(context, builder, values["x"])
        values["x"] = builder.gep(table.data, [values["column"]])
        values["sources"] = codegen.address(context, builder, sources, values["sources"], I64(0))
        values["factors"] = codegen.address(context, builder, factors, values["factors"], I64(0))
        place = builder.add(values["target"], values["column"])
        values["tile"] = codegen.address(context, builder, tile, values["tile"], place)
        operands = _Operands(**values, width=builder.extract_value(table.shape, 1), dtype=x.dtype)
        done = builder.append_basic_block()
        for block in _BLOCKS:
            with builder.if_then(builder.icmp_signed(">=", operands.span, I64(block.least))):
                with builder.if_else(operands.maximum) as branches:
                    for is_maximum, branch in zip((True, False), branches, strict=True):
                        with branch:
                            _emit_loop(builder, operands, block, is_maximum)
                builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)

    whole, flag = types.int64, types.boolean
    return types.void(x, whole, whole, sources, factors, whole, whole, flag, tile, whole, flag), build


class _Operands(NamedTuple):
    """The arguments of `_reduce` as LLVM values. The arrays are pointers, to the first column in hand."""

    x: Any
    column: Any
    span: Any
    sources: Any
    factors: Any
    begin: Any
    end: Any
    maximum: Any
    tile: Any
    target: Any
    continued: Any
    width: Any
    dtype: Any


def _emit_loop(builder: Any, given: _Operands, block: _Block, is_maximum: bool) -> None:
    def offsets(step: int, count: int, size: int) -> list[Any]:
        """`count` offsets a `step` apart, held back so that `size` values from each lie within the span."""
        last = builder.sub(given.span, I64(size))
        wanted = [I64(step * j) for j in range(count)]
        return [builder.select(builder.icmp_signed("<", offset, last), offset, last) for offset in wanted]

    def register(row: Any, offset: Any) -> Any:
        kind = ir.VectorType(row.type.pointee, block.lanes)
        return builder.bitcast(builder.gep(row, [offset]), kind.as_pointer())

    def join(factor: Any, values: Any, result: Any) -> None:
        old = builder.load(result)
        if is_maximum:
            builder.store(codegen.maximum(builder, values, old), result)
        else:
            builder.store(codegen.multiply_add(builder, factor, values, old), result)

    vector, per_line = ir.VectorType(F32, block.lanes), 512 // given.dtype.bitwidth
    lines = -(-block.lanes * block.registers // per_line)
    columns, prefetched = offsets(block.lanes, block.registers, block.lanes), offsets(per_line, lines + 1, 1)
    initial = vector(0.0)
    if is_maximum:  # reducing no entries gives 0
        initial = builder.select(
            builder.icmp_signed("<", given.begin, given.end), vector(-float("inf")), initial
        )
    results = [cgutils.alloca_once_value(builder, initial) for _ in columns]

    with cgutils.for_range(builder, given.end, start=given.begin) as loop:
        entry = builder.gep(given.sources, [loop.index])
        later = builder.load(builder.gep(entry, [I64(min(_LINES_AHEAD // lines, AHEAD))]))
        later = builder.xor(later, builder.ashr(later, I64(63)))  # an own row is listed as ~row
        later_row = builder.gep(given.x, [builder.mul(later, given.width)])
        for offset in prefetched:
            codegen.start_loading(builder, builder.gep(later_row, [offset]))
        row = builder.gep(given.x, [builder.mul(builder.load(entry), given.width)])
        factor = codegen.broadcast(
            builder, builder.load(builder.gep(given.factors, [loop.index])), block.lanes
        )
        for offset, result in zip(columns, results, strict=True):
            values = builder.load(register(row, offset), align=1)
            join(factor, codegen.widen(builder, values, given.dtype), result)

    with builder.if_then(given.continued, likely=False):
        for offset, result in zip(columns, results, strict=True):
            join(vector(1.0), builder.load(register(given.tile, offset), align=1), result)
    for offset, result in zip(columns, results, strict=True):
        builder.store(builder.load(result), register(given.tile, offset), align=1)
