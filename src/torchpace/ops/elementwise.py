"""Elementwise operators that stock torch computes slowly: GELU, SiLU and binary cross-entropy."""

import math
from collections.abc import Callable

import numpy as np

from torchpace.ops import simd
from torchpace.ops.activations import log, normal_distribution, sigmoid
from torchpace.ops.native import Floats, address_of, ceil_div, inline, kernel, override
from torchpace.ops.parallel import parallel, share
from torchpace.ops.rows import WIDTH, read, write
from torchpace.ops.simd import Vector, fma, if_greater, maximum
from torchpace.ops.tensors import (
    FLOAT32,
    NO_TENSOR,
    OptionalTensor,
    Result,
    StringView,
    Tensor,
    dim,
    empty,
    floats,
    give,
    has_dtype,
    have_same_shape,
    is_contiguous_float32,
    is_dense,
    numel,
    release,
    sizes,
    strides,
    threads_for,
    unwrap,
)

_LEAST_SHARED = 1 << 14  # elements
_TANH_SLOPE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_MEAN, _SUM = 1, 2  # at::Reduction


@kernel
def _is_laid_out_like(tensor: Tensor, out: Tensor) -> bool:
    if not (has_dtype(tensor, FLOAT32) and have_same_shape(tensor, out)):
        return False
    for axis in range(dim(out)):
        if strides(tensor)[axis] != strides(out)[axis] and sizes(out)[axis] != 1:
            return False
    return True


def _operator(function: Callable[[Vector], Vector]) -> Callable[[Tensor, Tensor, Tensor], bool]:
    """out = function(input), times the gradient if there is one."""

    @kernel
    def apply(
        thread_id: int, team_size: int, x: Floats, gradient: Floats, out: Floats, count: int
    ) -> None:
        first, last = share(ceil_div(count, WIDTH), thread_id, team_size)
        for at in range(first * WIDTH, last * WIDTH, WIDTH):
            value = function(read(x, at, count))
            if address_of(gradient):
                value *= read(gradient, at, count)
            write(out, at, count, value)

    @kernel
    def run(input: Tensor, gradient: Tensor, out: Tensor) -> bool:
        if not (has_dtype(out, FLOAT32) and is_dense(out) and _is_laid_out_like(input, out)):
            return False
        if gradient and not _is_laid_out_like(gradient, out):
            return False
        arguments = floats(input), floats(gradient), floats(out), numel(out)
        parallel(threads_for(numel(out), _LEAST_SHARED), apply, arguments)
        return True

    return run


@_operator
@inline
def _gelu(x: Vector) -> Vector:
    return x * normal_distribution(x)[0]


@_operator
@inline
def _gelu_slope(x: Vector) -> Vector:
    probability, density = normal_distribution(x)
    return fma(x, density, probability)


@inline
def _tanh_gate(x: Vector) -> Vector:
    """(1 + tanh(y)) / 2 is sigmoid(2y)."""
    return sigmoid(x * fma(x * x, _TANH_SLOPE * _TANH_CUBIC, _TANH_SLOPE))


@_operator
@inline
def _tanh_gelu(x: Vector) -> Vector:
    return x * _tanh_gate(x)


@_operator
@inline
def _tanh_gelu_slope(x: Vector) -> Vector:
    gate, inner_slope = _tanh_gate(x), fma(x * x, 3 * _TANH_SLOPE * _TANH_CUBIC, _TANH_SLOPE)
    return fma(x * gate * (1 - gate), inner_slope, gate)


@_operator
@inline
def _silu(x: Vector) -> Vector:
    return x * sigmoid(x)


@_operator
@inline
def _silu_slope(x: Vector) -> Vector:
    gate = sigmoid(x)
    return gate * fma(x, 1 - gate, 1)


@inline
def _is(name: StringView, word: tuple[int, ...]) -> bool:
    matches = name.length == len(word)
    for at in range(len(word)):
        matches = matches and name.text[at] == word[at]
    return matches


_NONE, _TANH = tuple(b"none"), tuple(b"tanh")
_STRING = "St17basic_string_viewIcSt11char_traitsIcEE"


@override(f"_ZN2at6native23structured_gelu_out_cpu4implERKNS_6TensorE{_STRING}S4_")
def gelu(this: int, input: Tensor, approximate: StringView, out: Tensor) -> bool:
    if _is(approximate, _TANH):
        return _tanh_gelu(input, NO_TENSOR, out)
    return _is(approximate, _NONE) and _gelu(input, NO_TENSOR, out)


@override(f"_ZN2at6native32structured_gelu_backward_out_cpu4implERKNS_6TensorES4_{_STRING}S4_")
def gelu_backward(
    this: int, gradient: Tensor, input: Tensor, approximate: StringView, out: Tensor
) -> bool:
    if _is(approximate, _TANH):
        return _tanh_gelu_slope(input, gradient, out)
    return _is(approximate, _NONE) and _gelu_slope(input, gradient, out)


@override("_ZN2at6native19structured_silu_out4implERKNS_6TensorES4_")
def silu(this: int, input: Tensor, out: Tensor) -> bool:
    return _silu(input, NO_TENSOR, out)


@override("_ZN2at6native28structured_silu_backward_out4implERKNS_6TensorES4_S4_")
def silu_backward(this: int, gradient: Tensor, input: Tensor, out: Tensor) -> bool:
    return _silu_slope(input, gradient, out)


@inline
def _cross_entropy(chance: Vector, target: Vector) -> Vector:
    """NaN where stock would refuse the values."""
    other = 1 - chance
    # The second term puts back what the subtraction rounded away.
    log_other = if_greater(other, 0, log(other) + ((1 - other) - chance) / other, -100)
    loss = (target - 1) * maximum(-100, log_other) - target * maximum(-100, log(chance))
    outside = maximum(maximum(chance, target) - 1, maximum(0 - chance, 0 - target))
    return if_greater(outside, 0, math.nan, loss)


@override("_ZN2at6native24binary_cross_entropy_cpuERKNS_6TensorES3_RKSt8optionalIS1_El")
def binary_cross_entropy(
    result: Result, input: Tensor, target: Tensor, weight: OptionalTensor, reduction: int
) -> bool:
    are_plain = is_contiguous_float32(input) and is_contiguous_float32(target)
    if not (are_plain and have_same_shape(input, target)) or unwrap(weight):
        return False
    if reduction not in (_MEAN, _SUM):
        return False
    chances, targets, count, total = floats(input), floats(target), numel(input), np.float64(0)
    for at in range(0, count, WIDTH):
        chance = read(chances, at, count)
        total += simd.sum_lanes(_cross_entropy(chance, read(targets, at, count)))
    out = empty(0, sizes(input), FLOAT32)
    if not out or math.isnan(total):
        release((out,))
        return False
    floats(out)[0] = total / count if reduction == _MEAN else total
    give(result, (out,))
    return True
