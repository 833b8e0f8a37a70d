"""What Numba cannot say: vectors held in registers, prefetching, and an atomic counter.

Left to itself LLVM vectorises a short row poorly, and keeps sums in memory. These few operations let the
kernels be written a vector at a time. They are plain LLVM, with no instruction of any one processor.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model


def _register_lanes() -> int:
    features = binding.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8 if features.get("avx") else 4


WIDTH = 2 * _register_lanes()
"""float32 values in a vector. It spans two registers, which hides the latency of an addition."""

_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_VECTOR = ir.VectorType(_F32, WIDTH)


class _VectorType(types.Type):
    pass


vector = _VectorType(f"float32x{WIDTH}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with the value in every lane."""
    return vector(types.float32), lambda context, builder, signature, args: _splat(builder, args[0])


@intrinsic
def load(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """The first `lanes` values from a flat offset, as float32, then zeros. See `launch.array` for dtypes.

    Some processors wait for the cache lines under lanes that are masked off. So a part of a vector is read
    with the narrowest load that covers it: 4 lanes, or the next power of two.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, element = _address(context, builder, array, *args[:2]), context.get_data_type(array.dtype)
        kind = ir.VectorType(element, WIDTH)
        slot = cgutils.alloca_once(builder, kind)

        def read(size: int) -> None:
            """Called where `size` lanes are not too few."""
            narrow = ir.VectorType(element, size)
            name = f"llvm.masked.load.v{size}{'f32' if array.dtype == types.float32 else 'i16'}.p0"
            operands = builder.bitcast(pointer, narrow.as_pointer()), _I32(1), _mask(builder, args[2], size)
            places = ir.VectorType(_I32, WIDTH)([min(lane, size) for lane in range(WIDTH)])
            with builder.if_else(
                builder.icmp_signed(">", args[2], _I64(size // 2 if size > 4 else -1))
            ) as cases:
                with cases[0]:
                    part = _call(builder, name, narrow, *operands, narrow(None))
                    builder.store(builder.shuffle_vector(part, narrow(None), places), slot)
                with cases[1]:
                    if size > 4:
                        read(size // 2)

        with builder.if_else(builder.icmp_signed(">=", args[2], _I64(WIDTH))) as (whole, part):
            with whole:
                builder.store(builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1), slot)
            with part:
                read(WIDTH)
        value, wide = builder.load(slot), ir.VectorType(_I32, WIDTH)
        if array.dtype == types.uint16:  # bfloat16 is the top half of a float32
            return builder.bitcast(builder.shl(builder.zext(value, wide), wide([16] * WIDTH)), _VECTOR)
        if array.dtype == types.int16:
            return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), WIDTH)), _VECTOR)
        return value

    return vector(array, types.int64, types.int64), build


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any, value: Any) -> Any:
    """Write the first `lanes` values at a flat offset of a float32 array."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, array, *args[:2]), _VECTOR.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", args[2], _I64(WIDTH))) as (whole, part):
            with whole:
                builder.store(args[3], pointer, align=1)
            with part:
                name = f"llvm.masked.store.v{WIDTH}f32.p0"
                _call(builder, name, ir.VoidType(), args[3], pointer, _I32(1), _mask(builder, args[2]))

    return types.void(array, types.int64, types.int64, vector), build


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """The value at a flat offset, without the test for a negative index that `array[i]` makes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args))

    return array.dtype(array, types.int64), build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{WIDTH}f32", _VECTOR, *args)

    return vector(vector, vector, vector), build


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger value of each lane. A NaN in `a` is kept."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), args[1], args[0])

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
        return _call(builder, name, _F32, _F32(-0.0), args[0], fastmath=("reassoc",))

    return types.float32(vector), build


@intrinsic
def per_line(_: Any, array: Any) -> Any:
    """How many of the array's values fill a cache line. Unlike `itemsize`, it is known when compiling."""
    return types.int64(array), lambda *_: _I64(512 // array.dtype.bitwidth)


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start bringing the cache line at a flat offset in. Any offset is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, array, *args), ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64), build


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add one to an int64 counter, atomically, and return what it was: the next task, for this thread."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, counter, args[0], _I64(0))
        return builder.atomic_rmw("add", pointer, _I64(1), "monotonic")

    return types.int64(counter), build


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _call(builder: Any, name: str, result: Any, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=fastmath)


def _splat(builder: Any, value: Any, size: int = WIDTH) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, size)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, size)(None))


def _mask(builder: Any, lanes: Any, size: int = WIDTH) -> Any:
    positions = ir.VectorType(_I32, size)(list(range(size)))
    return builder.icmp_signed("<", positions, _splat(builder, builder.trunc(lanes, _I32), size))
