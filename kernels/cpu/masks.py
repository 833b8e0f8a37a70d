"""The hash behind every random draw, and dropout's masks a vector at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.codegen import I64, broadcast
from ocgnn_scale.kernels.cpu.compilation import inline, leaf
from ocgnn_scale.kernels.cpu.intrinsics import WIDTH, load, peek, store, vector
from ocgnn_scale.kernels.reference import GOLDEN, MIXERS


@inline
def node_state(key: int, stream: int, node: int) -> Any:
    """Where a node's sequence of draws starts."""
    return _mix(_mix(_mix(key) + stream) ^ node)


@inline
def draw(state: int, j: int) -> Any:
    """A random integer below 2³²."""
    return np.int64(np.uint64(_mix(state + (j + 1) * GOLDEN)) >> np.uint64(32))


@leaf
def drop_row(
    source: Array,
    target: Array,
    at: int,
    width: int,
    rate: float,
    key: int,
    stream: int,
    nodes: Array,
    row: int,
) -> None:
    """Apply the mask of `nodes[row]` to `width` values from the flat offset `at`. It may work in place."""
    state = node_state(key, stream, peek(nodes, row))
    lowest, scale = np.int64(rate * 2**32), np.float32(1 / (1 - rate))
    for column in range(0, width, WIDTH):
        values = load(source, at + column, width - column)
        store(target, at + column, width - column, _masked(values, state + column * GOLDEN, lowest, scale))


@intrinsic
def _mix(_: Any, z: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: _emit_mix(builder, args[0])


@intrinsic
def _masked(_: Any, values: Any, state: Any, lowest: Any, scale: Any) -> Any:
    """`values · scale` in each lane j whose `draw(state, j)` is at least `lowest`, and 0 in the others."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(I64, WIDTH)
        steps = words([(lane + 1) * GOLDEN % 2**64 for lane in range(WIDTH)])
        draws = builder.lshr(
            _emit_mix(builder, builder.add(broadcast(builder, args[1], WIDTH), steps)), words(32)
        )
        kept = builder.icmp_unsigned(">=", draws, broadcast(builder, args[2], WIDTH))
        return builder.select(
            kept, builder.fmul(args[0], broadcast(builder, args[3], WIDTH)), args[0].type(0.0)
        )

    return vector(vector, types.int64, types.int64, types.float32), build


def _emit_mix(builder: Any, z: Any) -> Any:
    """SplitMix64's finaliser, on one 64-bit integer or on a vector of them."""
    for shift, factor in MIXERS:
        z = builder.mul(builder.xor(z, builder.lshr(z, z.type(shift))), z.type(factor))
    return builder.xor(z, builder.lshr(z, z.type(31)))
