"""Layer normalisation, forward and backward."""

import math
from typing import NamedTuple

import numpy as np

from torchpace.ops import simd
from torchpace.ops.native import (
    Floats,
    address_of,
    free,
    inline,
    kernel,
    malloc,
    memset,
    override,
    pointer,
    stack_array,
)
from torchpace.ops.parallel import parallel, share
from torchpace.ops.rows import RUN, WIDTH, no_row, read, row_dot, within, write
from torchpace.ops.simd import Vector, fma
from torchpace.ops.tensors import (
    FLOAT32,
    NO_TENSOR,
    IntArrayRef,
    OptionalTensor,
    Result,
    Tensor,
    dim,
    empty,
    floats,
    give,
    has_shape,
    have_same_shape,
    is_contiguous_float32,
    is_wanted,
    numel,
    release,
    sizes,
    threads_for,
    unwrap,
)

_LEAST_SHARED = 1 << 14  # elements
_MOST_DIMS = 8


class _Layer(NamedTuple):
    rows: int
    length: int  # in a row
    x: Floats
    weight: Floats  # may be null
    mean: Floats
    inverse_deviation: Floats


@kernel
def _row_length(input: Tensor, shape: IntArrayRef, weight: Tensor, bias: Tensor) -> int:
    """0 unless these are plain and fit one another."""
    if not (is_contiguous_float32(input) and 0 < shape.length <= dim(input) <= _MOST_DIMS):
        return 0
    for given in (weight, bias):
        if given and not (
            is_contiguous_float32(given) and has_shape(given, shape.values, shape.length)
        ):
            return 0
    length, trailing = 1, sizes(input) + (dim(input) - shape.length)
    for axis in range(shape.length):
        length *= trailing[axis] if trailing[axis] == shape.values[axis] else 0
    return length


@inline
def _weighted(value: Vector, weight: Floats, at: int, length: int) -> Vector:
    return value * read(weight, at, length) if address_of(weight) else value


@kernel
def _normalize(
    thread_id: int, team_size: int, layer: _Layer, bias: Floats, eps: float, result: Floats
) -> None:
    length = layer.length
    for row in range(*share(layer.rows, thread_id, team_size)):
        x, out = layer.x + row * length, result + row * length
        mean = np.float32(row_dot(x, no_row(), length) / length)
        for at in range(0, length, WIDTH):
            write(out, at, length, read(x, at, length) - mean)
        scale = np.float32(1 / math.sqrt(row_dot(out, out, length) / length + eps))
        layer.mean[row], layer.inverse_deviation[row] = mean, scale
        for at in range(0, length, WIDTH):
            value = _weighted(read(out, at, length) * scale, layer.weight, at, length)
            write(out, at, length, value + read(bias, at, length) if address_of(bias) else value)


@override("_ZN2at6native14layer_norm_cpuERKNS_6TensorEN3c108ArrayRefIlEERKSt8optionalIS1_ESA_d")
def layer_norm(
    result: Result,
    input: Tensor,
    shape: IntArrayRef,
    weight: OptionalTensor,
    bias: OptionalTensor,
    eps: float,
) -> bool:
    length = _row_length(input, shape, unwrap(weight), unwrap(bias))
    if not length:
        return False
    dims, kept = dim(input), stack_array(_MOST_DIMS, np.int64)
    for axis in range(dims):
        kept[axis] = sizes(input)[axis] if axis < dims - shape.length else 1
    out = empty(dims, sizes(input), FLOAT32)
    mean, scale = empty(dims, kept, FLOAT32), empty(dims, kept, FLOAT32)
    if not (out and mean and scale):
        release((out, mean, scale))
        return False
    rows = numel(input) // length
    layer = _Layer(rows, length, floats(input), floats(unwrap(weight)), floats(mean), floats(scale))
    arguments = layer, floats(unwrap(bias)), eps, floats(out)
    parallel(threads_for(numel(input), _LEAST_SHARED), _normalize, arguments)
    give(result, (out, mean, scale))
    return True


@kernel
def _differentiate(
    thread_id: int, team_size: int, layer: _Layer, gradients: Floats, result: Floats, sums: Floats
) -> None:
    """`sums` has two rows for each thread: its parts of the weight's and the bias's gradients."""
    length = layer.length
    for_weight, for_bias = sums + 2 * thread_id * length, sums + (2 * thread_id + 1) * length
    for row in range(*share(layer.rows, thread_id, team_size)):
        x, gradient = layer.x + row * length, gradients + row * length
        mean, scale, plain, aligned = layer.mean[row], layer.inverse_deviation[row], 0.0, 0.0
        for start in range(0, length, RUN):
            plains = aligneds = simd.splat(0, WIDTH)
            for at in range(start, min(start + RUN, length), WIDTH):
                normal = within((read(x, at, length) - mean) * scale, at, length, 0.0)
                given = read(gradient, at, length)
                write(for_weight, at, length, fma(given, normal, read(for_weight, at, length)))
                write(for_bias, at, length, given + read(for_bias, at, length))
                given = _weighted(given, layer.weight, at, length)
                plains, aligneds = plains + given, fma(given, normal, aligneds)
            plain, aligned = plain + simd.sum_lanes(plains), aligned + simd.sum_lanes(aligneds)
        if address_of(result):
            offset, slope = np.float32(plain / length), np.float32(-aligned * scale / length)
            for at in range(0, length, WIDTH):
                given = _weighted(read(gradient, at, length), layer.weight, at, length) - offset
                value = fma(read(x, at, length) - mean, slope, given) * scale
                write(result + row * length, at, length, value)


@override(
    "_ZN2at6native23layer_norm_backward_cpuERKNS_6TensorES3_N3c108ArrayRefIlEES3_S3_"
    "RKSt8optionalIS1_ESA_St5arrayIbLm3EE"
)
def layer_norm_backward(
    result: Result,
    gradient: Tensor,
    input: Tensor,
    shape: IntArrayRef,
    mean: Tensor,
    scale: Tensor,
    weight: OptionalTensor,
    bias: OptionalTensor,
    output_mask: int,
) -> bool:
    length = _row_length(input, shape, unwrap(weight), unwrap(bias))
    if not (length and is_contiguous_float32(gradient) and have_same_shape(gradient, input)):
        return False
    rows = numel(input) // length
    for statistic in (mean, scale):
        if not is_contiguous_float32(statistic) or numel(statistic) != rows:
            return False
    wanted = is_wanted(output_mask, 0), is_wanted(output_mask, 1), is_wanted(output_mask, 2)
    threads = threads_for(numel(input), _LEAST_SHARED)
    block = malloc(8 * threads * length)
    made = (
        empty(dim(input), sizes(input), FLOAT32) if wanted[0] else NO_TENSOR,
        empty(shape.length, shape.values, FLOAT32) if wanted[1] and unwrap(weight) else NO_TENSOR,
        empty(shape.length, shape.values, FLOAT32) if wanted[2] and unwrap(bias) else NO_TENSOR,
    )
    if not block or wanted != (made[0] != 0, made[1] != 0, made[2] != 0):
        release(made)
        free(block)
        return False
    sums = pointer(memset(block, 0, 8 * threads * length), np.float32)
    layer = _Layer(rows, length, floats(input), floats(unwrap(weight)), floats(mean), floats(scale))
    parallel(threads, _differentiate, (layer, floats(gradient), floats(made[0]), sums))
    for which in range(2):
        out = floats(made[1 + which])
        for at in range(0, length if wanted[1 + which] else 0, WIDTH):
            total = simd.splat(0, WIDTH)
            for thread_id in range(threads):
                total += read(sums + (2 * thread_id + which) * length, at, length)
            write(out, at, length, total)
    free(block)
    give(result, made)
    return True
