"""Elementary functions of a vector of float32s. The polynomials are minimax fits."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from torchpace.ops.native import inline
from torchpace.ops.simd import (
    Vector,
    absolute,
    copysign,
    fma,
    if_greater,
    lane_by_lane,
    maximum,
    minimum,
)

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits
# ln 2 in two pieces, the first of which multiplies exactly.
_LN2_HIGH, _LN2_LOW = 0.693115234375, 3.194618494528623e-05
_SQRT_HALF_BITS = 0x3F3504F3
_EXP = (0.0013814617, 0.00836871939, 0.041668388, 0.166665206, 0.499999934)
_TANH = (0.00173690763, -0.00765721263, 0.0214520104, -0.0538927183, 0.13332694, -0.333333151)
_LOG = (0.298722571, 0.399775235, 0.666667765)
_NORMAL_TAIL = (
    *(0.0360243795, -0.158072582, 0.206647393, -0.0526302593),
    *(0.127169996, 0.100632387, 0.120584627, 0.119644074),
)


def _on_bits(emit: Any) -> Any:
    """An intrinsic of one vector, from `emit(builder, its bits, a maker of constants)`."""

    def of_floats(builder: Any, value: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), value.type.count)
        bits = builder.bitcast(value, integers)
        result = emit(builder, bits, lambda number: integers([number] * integers.count))
        return builder.bitcast(result, value.type)

    return intrinsic(lambda typing, vector: lane_by_lane(of_floats, vector))


@_on_bits
def _power_of_two(builder: Any, rounded: Any, constant: Any) -> Any:
    return builder.shl(builder.add(rounded, constant(127)), constant(23))


@_on_bits
def _mantissa(builder: Any, bits: Any, constant: Any) -> Any:
    """Between the square roots of 1/2 and of 2."""
    offset = constant(_SQRT_HALF_BITS)
    return builder.add(builder.and_(builder.sub(bits, offset), constant(0x7FFFFF)), offset)


@_on_bits
def _exponent(builder: Any, bits: Any, constant: Any) -> Any:
    """The power of two that goes with `_mantissa`."""
    whole = builder.ashr(builder.sub(bits, constant(_SQRT_HALF_BITS)), constant(23))
    return builder.sitofp(whole, ir.VectorType(ir.FloatType(), bits.type.count))


@inline
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """From the highest power down."""
    total = fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total


@inline
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """exp(x) as a power of two, with `_ROUNDER` added, and a factor near 1."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    doublings = rounded - _ROUNDER
    rest = fma(doublings, -_LN2_LOW, fma(doublings, -_LN2_HIGH, x))
    return rounded, 1 + fma(_polynomial(rest, _EXP), rest * rest, rest)


@inline
def exp(x: Vector) -> Vector:
    """Within an ulp, but 0 below -87.7 and infinite above 88.4."""
    rounded, factor = _exp_parts(minimum(88.7, maximum(-88.0, x)))
    return _power_of_two(rounded) * factor


@inline
def exp_to_the_limits(x: Vector) -> Vector:
    """`exp`, down to the least denormal and up to the greatest float32."""
    rounded, factor = _exp_parts(minimum(89.0, maximum(-104.0, x)))
    half = fma(rounded - _ROUNDER, 0.5, _ROUNDER)
    return factor * _power_of_two(half) * _power_of_two(rounded - half + _ROUNDER)


@inline
def log(x: Vector) -> Vector:
    """Within an ulp."""
    normal = if_greater(x, 2.0**-100, x, x * 2.0**24)
    doublings = _exponent(normal) - if_greater(x, 2.0**-100, 0, 24)
    rest = _mantissa(normal) - 1
    ratio, half_square = rest / (2 + rest), 0.5 * rest * rest
    square = ratio * ratio
    small = fma(ratio, fma(square, _polynomial(square, _LOG), half_square), doublings * _LN2_LOW)
    result = fma(doublings, _LN2_HIGH, rest - (half_square - small))
    beyond = if_greater(0, x, math.nan, x - if_greater(x, 0, 0, math.inf))
    return if_greater(math.inf, x, if_greater(x, 0, result, beyond), x)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(0 - x))


@inline
def tanh(x: Vector) -> Vector:
    """Within 1.2 ulp."""
    size, square = absolute(x), x * x
    near_zero = fma(size * square, _polynomial(square, _TANH), size)
    return copysign(if_greater(0.75, size, near_zero, 1 - 2 / (exp(size + size) + 1)), x)


@inline
def normal_distribution(x: Vector) -> tuple[Vector, Vector]:
    """The standard normal's cumulative probability and its density."""
    bell, t = exp(-0.5 * x * x), 1 / fma(absolute(x), 0.3, 1)
    tail = bell * t * _polynomial(t, _NORMAL_TAIL)
    return if_greater(x, 0, 1 - tail, tail), bell * (1 / math.sqrt(2 * math.pi))
