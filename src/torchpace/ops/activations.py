"""The exponential, sigmoid and tanh of a vector, each within 3 ulp."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from torchpace.ops.native import inline
from torchpace.ops.simd import fma, if_greater, lane_by_lane, maximum

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits


@intrinsic
def _power_of_two(typing: Any, rounded: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), rounded.width)
        exponent = builder.add(builder.bitcast(value, integers), integers([127] * rounded.width))
        return builder.bitcast(builder.shl(exponent, integers([23] * rounded.width)), value.type)

    return lane_by_lane(emit, rounded)


@inline
def _exp_parts(x: Any) -> tuple[Any, Any]:
    """exp(x) as scale * (1 + rest), with `rest` accurate even when it is tiny."""
    x = if_greater(x, 88.7, 88.7, maximum(-88.0, x))  # at these the scale is infinite, and 0
    rounded = fma(x, 1.4426950408889634, _ROUNDER)
    doublings = rounded - _ROUNDER
    # ln 2 in two pieces, the first of which multiplies exactly.
    r = fma(doublings, -3.194618494528623e-05, fma(doublings, -0.693115234375, x))
    series = fma(fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5)
    return _power_of_two(rounded), fma(series * r, r, r)


@inline
def exp(x: Any) -> Any:
    """0 below -87.7, and infinite above 88.4."""
    scale, rest = _exp_parts(x)
    return scale * (1 + rest)


@inline
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(0 - x))


@inline
def tanh(x: Any) -> Any:
    scale, rest = _exp_parts(2 * if_greater(x, 10, 10, x))
    exp_less_one = fma(scale, rest, scale - 1)
    return exp_less_one / (exp_less_one + 2)
