"""What Numba cannot say: vectors held in registers, and prefetching.

Left to itself LLVM vectorises a short row poorly, and keeps sums in memory. These few operations let the
kernels be written a vector at a time. All but the product of bfloat16 pairs run on any processor.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from ocgnn_scale.kernels.cpu import codegen
from ocgnn_scale.kernels.cpu.codegen import F32, I32, I64, LANES, address, broadcast, call, first_lanes

WIDTH = 2 * LANES
"""float32 values in a vector. It spans two registers, which hides the latency of an addition."""

_VECTOR = ir.VectorType(F32, WIDTH)


class _VectorType(types.Type):
    pass


vector = _VectorType(f"float32x{WIDTH}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with the value in every lane."""
    return vector(types.float32), lambda context, builder, signature, args: broadcast(builder, args[0], WIDTH)


@intrinsic
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The first `lanes` values from a flat offset, as float32, then zeros. See `arrays.array` for dtypes.

    Some processors wait for the cache lines under lanes that are masked off. So a part of a vector is read
    with the narrowest load that covers it: 4 lanes, or the next power of two.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, element = address(context, builder, array, *args[:2]), context.get_data_type(array.dtype)
        kind = ir.VectorType(element, WIDTH)
        slot = cgutils.alloca_once(builder, kind)

        def read(size: int) -> None:
            """Called where `size` lanes are not too few."""
            narrow = ir.VectorType(element, size)
            name = f"llvm.masked.load.v{size}{element.intrinsic_name}.p0"
            operands = (
                builder.bitcast(pointer, narrow.as_pointer()),
                I32(1),
                first_lanes(builder, args[2], size),
            )
            places = ir.VectorType(I32, WIDTH)([min(lane, size) for lane in range(WIDTH)])
            with builder.if_else(
                builder.icmp_signed(">", args[2], I64(size // 2 if size > 4 else -1))
            ) as cases:
                with cases[0]:
                    part = call(builder, name, narrow, *operands, narrow(None))
                    builder.store(builder.shuffle_vector(part, narrow(None), places), slot)
                with cases[1]:
                    if size > 4:
                        read(size // 2)

        with builder.if_else(builder.icmp_signed(">=", args[2], I64(WIDTH))) as (whole, part):
            with whole:
                builder.store(builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1), slot)
            with part:
                read(WIDTH)
        return codegen.widen(builder, builder.load(slot), array.dtype)

    return vector(array, types.int64, types.int64), build


@intrinsic
def load_all(_: Any, array: Any, offset: Any) -> Any:
    """`load` of a whole vector, which is much less code to compile."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        pointer = builder.bitcast(address(context, builder, array, *args), kind.as_pointer())
        return codegen.widen(builder, builder.load(pointer, align=1), array.dtype)

    return vector(array, types.int64), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any, value: Any) -> Any:
    """Write the first `lanes` values at a flat offset of a float32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, array, *args[:2]), _VECTOR.as_pointer())
        whole, half, part, done = (builder.append_basic_block() for _ in range(4))
        lanes = builder.select(builder.icmp_signed("<", args[2], I64(WIDTH)), args[2], I64(WIDTH))
        switch = builder.switch(lanes, part)
        # A masked store is slow, and cannot be forwarded to a load that follows it.
        for size, block in ((WIDTH, whole), (LANES, half)):
            switch.add_case(I64(size), block)
            builder.position_at_end(block)
            values = builder.shuffle_vector(args[3], args[3], ir.VectorType(I32, size)(list(range(size))))
            builder.store(values, builder.bitcast(pointer, values.type.as_pointer()), align=1)
            builder.branch(done)
        builder.position_at_end(part)
        mask = first_lanes(builder, lanes, WIDTH)
        call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), args[3], pointer, I32(1), mask)
        builder.branch(done)
        builder.position_at_end(done)

    return types.void(array, types.int64, types.int64, vector), build


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """The value at a flat offset, without the test for a negative index that `array[i]` makes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, *args))

    return array.dtype(array, types.int64), build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.multiply_add(builder, *args)

    return vector(vector, vector, vector), build


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger value of each lane. A NaN in `a` is kept."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return codegen.maximum(builder, *args)

    return vector(vector, vector), build


@intrinsic
def equal(_: Any, a: Any, b: Any) -> Any:
    """1 in the lanes that are equal, and 0 in the others."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered("==", *args), _VECTOR)

    return vector(vector, vector), build


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        return call(builder, name, F32, F32(-0.0), args[0], fastmath=("reassoc",))

    return types.float32(vector), build


@intrinsic
def per_line(_: Any, array: Any) -> Any:
    """How many of the array's values fill a cache line. Unlike `itemsize`, it is known when compiling."""
    return types.int64(array), lambda *_: I64(512 // array.dtype.bitwidth)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing the cache line at a flat offset in. Any offset is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        codegen.start_loading(builder, address(context, builder, array, *args))

    return types.void(array, types.int64), build


@intrinsic
def copy_indices(_: Any, target: Any, target_offset: Any, indices: Any, offset: Any, lanes: Any) -> Any:
    """Copy `lanes` indices from an offset, `LANES` at most, to an int64 array with room for `LANES`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, wide = ir.VectorType(context.get_data_type(indices.dtype), LANES), ir.VectorType(I64, LANES)
        pointer = builder.bitcast(address(context, builder, indices, *args[2:4]), kind.as_pointer())
        name = f"llvm.masked.load.v{LANES}i{indices.dtype.bitwidth}.p0"
        values = call(builder, name, kind, pointer, I32(1), first_lanes(builder, args[4], LANES), kind(None))
        pointer = builder.bitcast(address(context, builder, target, *args[:2]), wide.as_pointer())
        builder.store(builder.sext(values, wide), pointer, align=1)

    return types.void(target, types.int64, indices, types.int64, types.int64), build


@intrinsic
def pair(_: Any, a: Any, b: Any) -> Any:
    """Each lane of `a` and of `b` rounded to bfloat16, the two side by side in the 32 bits of one lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(I32, WIDTH)
        low, high = (builder.add(builder.bitcast(values, words), words(0x8000)) for values in args)
        both = builder.or_(builder.lshr(low, words(16)), builder.and_(high, words(-0x10000)))
        return builder.bitcast(both, _VECTOR)

    return vector(vector, vector), build


@intrinsic
def holds_pairs(_: Any, array: Any) -> Any:
    """Whether the array holds pairs of bfloat16, which go as uint32. It is known when compiling."""
    return types.boolean(array), lambda *_: ir.IntType(1)(array.dtype == types.uint32)


@intrinsic
def multiply_pairs(_: Any, weights: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c. Where `weights` holds pairs, so do a and b, and both products of a lane are added to c."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if weights.dtype != types.uint32:
            return codegen.multiply_add(builder, *args[1:])
        floats, words, halves = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES), []
        for first in (0, LANES):
            lanes = words(list(range(first, first + LANES)))
            left, right, sums = (builder.shuffle_vector(values, values, lanes) for values in args[1:])
            factors = builder.bitcast(left, words), builder.bitcast(right, words)
            halves.append(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", floats, sums, *factors))
        return builder.shuffle_vector(*halves, ir.VectorType(I32, WIDTH)(list(range(WIDTH))))

    return vector(weights, vector, vector, vector), build
