"""Small pieces that all of these kernels are made of."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchpace.ops.jit import helper
from torchpace.ops.simd import (
    REGISTER_WIDTH,
    lane_by_lane,
    load,
    maximum,
    pointer_to,
    prefetch,
    store,
)

LANES = max(2 * REGISTER_WIDTH, 16)
offsets = pointer_to(types.int32)


@helper(forceinline=True)
def fetch(pointer: Any, index: int) -> None:
    """Start bringing a vector into the cache. Any address is safe."""
    for line in range(0, LANES, 16):
        prefetch(pointer, index + line)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """`maximum`, but NaN if either is, as in torch."""

    def generate(builder: Any, a: Any, b: Any) -> Any:
        bits = ir.VectorType(ir.IntType(32), a.type.count)
        chosen = builder.select(builder.fcmp_ordered(">", a, b), a, b)
        ones_if_nan = builder.sext(builder.fcmp_unordered("uno", a, a), bits)
        return builder.bitcast(builder.or_(builder.bitcast(chosen, bits), ones_if_nan), a.type)

    return lane_by_lane(generate, a, b)


@helper(forceinline=True)
def emit(target: Any, index: int, value: Any) -> None:
    """Store a result. `target` is (out, residual, whether to add it, whether to apply ReLU)."""
    out, residual, adds, rectifies = target
    if adds:
        value += load(residual, index, LANES)
    if rectifies:
        value = maximum(0, value)
    store(out, index, value)
