"""What the intrinsics build their LLVM code from, and what the processor that they compile for can do."""

import platform
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types

# NUMBA_CPU_NAME=generic leaves no features. Numba's cache is keyed by this same list.
_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)

LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""float32 values in a register."""

MULTIPLIES_BF16 = "+avx512bf16" in _FEATURES and LANES == 16
_CONVERTS_FP16 = "+f16c" in _FEATURES or platform.machine() in ("aarch64", "arm64")

I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
BYTES = ir.IntType(8).as_pointer()


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    """A pointer to the value at a flat offset of an array."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def call(builder: Any, name: str, result: Any, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=fastmath)


def broadcast(builder: Any, value: Any, size: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, size)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, size)(None))


def first_lanes(builder: Any, lanes: Any, size: int) -> Any:
    """A mask of `size` lanes in which the first `lanes` are set."""
    positions = ir.VectorType(I32, size)(list(range(size)))
    return builder.icmp_signed("<", positions, broadcast(builder, builder.trunc(lanes, I32), size))


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger value of each lane. A NaN in `a` is kept."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


def start_loading(builder: Any, pointer: Any) -> None:
    """Prefetch the cache line under a pointer, which need not be valid."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, BYTES), I32(0), I32(3), I32(1))


def widen(builder: Any, values: Any, dtype: Any) -> Any:
    """A vector from an array of `dtype`, as float32. See `arrays.array` for the 16-bit floats."""
    size = values.type.count
    floats, words = ir.VectorType(F32, size), ir.VectorType(I32, size)
    if dtype.bitwidth == 32:
        return builder.bitcast(values, floats)
    if dtype == types.uint16:  # bfloat16 is the top half of a float32
        return builder.bitcast(builder.shl(builder.zext(values, words), words(16)), floats)
    if _CONVERTS_FP16:
        return builder.fpext(builder.bitcast(values, ir.VectorType(ir.HalfType(), size)), floats)
    # Without the instruction LLVM would call a library that is not linked. So move the sign, the exponent and
    # the mantissa into place, and correct the exponent's bias by a product, which suits subnormals too.
    bits = builder.and_(builder.shl(builder.sext(values, words), words(13)), words(0x8FFFE000 - 2**32))
    finite = builder.fmul(builder.bitcast(bits, floats), floats(2.0**112))
    is_finite = builder.icmp_unsigned("!=", builder.and_(bits, words(0x0F800000)), words(0x0F800000))
    return builder.select(is_finite, finite, builder.bitcast(builder.or_(bits, words(0x7F800000)), floats))
