"""Batch normalisation while training, forward and backward.

Both are two sums for each channel, in float64, and then one linear pass. Channels go in groups
that are finished while they are in the cache. Small maps are read as columns across a group.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from torchpace.ops import simd
from torchpace.ops.native import Doubles, Floats, address_of, inline, kernel, override, stack_array
from torchpace.ops.parallel import parallel, share
from torchpace.ops.rows import WIDTH, read, write
from torchpace.ops.simd import fma
from torchpace.ops.tensors import (
    FLOAT32,
    NO_TENSOR,
    OptionalTensor,
    Result,
    Tensor,
    dim,
    empty,
    floats,
    give,
    has_dtype,
    has_shape,
    have_same_shape,
    is_contiguous_float32,
    is_row_major,
    is_wanted,
    numel,
    release,
    sizes,
    threads_for,
    unwrap,
)

_LEAST_SHARED = 1 << 14  # elements
_COLUMNS = 256
_LINE_FLOATS = 4 * _COLUMNS
_LEAST_LARGE_MAP = 64


class _Batch(NamedTuple):
    samples: int
    channels: int
    area: int
    x: Floats
    gradient: Floats  # null in the forward pass
    out: Floats  # null if no one wants it
    weight: Floats  # may be null
    mean: Floats
    inverse_deviation: Floats


class _Line(NamedTuple):
    """out = (x - center) * slope + offset + gradient * gain, for each channel or each column."""

    center: Floats
    slope: Floats
    offset: Floats
    gain: Floats


@intrinsic
def _widen(typing: Any, vector: Any) -> Any:
    """Its two halves, in float64."""
    half = vector.width // 2

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (whole,) = values
        parts = [simd.emit_shuffle(builder, whole, whole, [*range(n, n + half)]) for n in (0, half)]
        wide = [builder.fpext(part, simd.llvm_vector(half, types.float64)) for part in parts]
        return context.make_tuple(builder, signature.return_type, wide)

    return types.UniTuple(simd.Vector(half, types.float64), 2)(vector), generate


@inline
def _group_size(batch: _Batch) -> int:
    return 1 if batch.area >= _LEAST_LARGE_MAP else _COLUMNS // batch.area


@kernel
def _sum_group(
    batch: _Batch, a: Floats, first: int, count: int, sums: Doubles, dots: Doubles
) -> None:
    """The sums of a, and of a * x, in each of `count` channels."""
    area, span, zero = batch.area, count * batch.area, _widen(simd.splat(0, WIDTH))[0]
    if area >= _LEAST_LARGE_MAP:
        low_sum = high_sum = low_dot = high_dot = zero
        for sample in range(batch.samples):
            start = (sample * batch.channels + first) * area
            for at in range(0, area, WIDTH):
                low, high = _widen(read(a + start, at, area))
                low_x, high_x = _widen(read(batch.x + start, at, area))
                low_sum, low_dot = low_sum + low, fma(low, low_x, low_dot)
                high_sum, high_dot = high_sum + high, fma(high, high_x, high_dot)
        sums[0], dots[0] = simd.sum_lanes(low_sum + high_sum), simd.sum_lanes(low_dot + high_dot)
        return
    column_sums, column_dots = stack_array(_COLUMNS, np.float64), stack_array(_COLUMNS, np.float64)
    for column in range(span):
        column_sums[column] = column_dots[column] = 0
    for sample in range(batch.samples):
        start = (sample * batch.channels + first) * area
        for column in range(span):
            value = np.float64(a[start + column])
            column_sums[column] += value
            column_dots[column] += value * batch.x[start + column]
    for channel in range(count):
        total = dot = 0.0
        for column in range(channel * area, (channel + 1) * area):
            total, dot = total + column_sums[column], dot + column_dots[column]
        sums[channel], dots[channel] = total, dot


@inline
def _line_in(room: Floats) -> _Line:
    return _Line(room, room + _COLUMNS, room + 2 * _COLUMNS, room + 3 * _COLUMNS)


@inline
def _set_line(line: _Line, batch: _Batch, place: int, values: tuple[float, ...]) -> None:
    """For the channel at that place in its group."""
    columns = WIDTH if batch.area >= _LEAST_LARGE_MAP else batch.area
    for column in range(place * columns, (place + 1) * columns):
        line.center[column], line.slope[column], line.offset[column], line.gain[column] = values


@kernel
def _apply_line(batch: _Batch, first: int, count: int, line: _Line) -> None:
    span, moves = count * batch.area, batch.area < _LEAST_LARGE_MAP
    for sample in range(batch.samples):
        start = (sample * batch.channels + first) * batch.area
        for at in range(0, span, WIDTH):
            column = at if moves else 0
            centered = read(batch.x + start, at, span) - simd.load(line.center, column, WIDTH)
            slope, offset = (
                simd.load(line.slope, column, WIDTH),
                simd.load(line.offset, column, WIDTH),
            )
            value = fma(centered, slope, offset)
            if address_of(batch.gradient):
                gain = simd.load(line.gain, column, WIDTH)
                value = fma(read(batch.gradient + start, at, span), gain, value)
            write(batch.out + start, at, span, value)


@inline
def _of_channel(values: Floats, channel: int, default: float) -> float:
    return np.float64(values[channel]) if address_of(values) else default


@kernel
def _normalize(
    thread_id: int,
    team_size: int,
    batch: _Batch,
    bias: Floats,
    running: tuple[Floats, Floats],
    momentum: float,
    eps: float,
) -> None:
    sums, squares = stack_array(_COLUMNS, np.float64), stack_array(_COLUMNS, np.float64)
    line, size = _line_in(stack_array(_LINE_FLOATS, np.float32)), batch.samples * batch.area
    start, end = share(batch.channels, thread_id, team_size)
    for first in range(start, end, _group_size(batch)):
        count = min(_group_size(batch), end - first)
        _sum_group(batch, batch.x, first, count, sums, squares)
        for place in range(count):
            channel, mean = first + place, sums[place] / size
            variance = squares[place] / size - mean * mean
            variance = 0.0 if variance < 0 else variance
            scale = 1 / math.sqrt(variance + eps)
            batch.mean[channel], batch.inverse_deviation[channel] = mean, scale
            for average, latest in ((running[0], mean), (running[1], variance * size / (size - 1))):
                if address_of(average):
                    average[channel] = momentum * latest + (1 - momentum) * average[channel]
            slope = scale * _of_channel(batch.weight, channel, 1.0)
            offset = _of_channel(bias, channel, 0.0) + (batch.mean[channel] - mean) * slope
            _set_line(line, batch, place, (mean, slope, offset, 0.0))
        _apply_line(batch, first, count, line)


@kernel
def _differentiate(
    thread_id: int, team_size: int, batch: _Batch, for_weight: Floats, for_bias: Floats
) -> None:
    sums, dots = stack_array(_COLUMNS, np.float64), stack_array(_COLUMNS, np.float64)
    line, size = _line_in(stack_array(_LINE_FLOATS, np.float32)), batch.samples * batch.area
    start, end = share(batch.channels, thread_id, team_size)
    for first in range(start, end, _group_size(batch)):
        count = min(_group_size(batch), end - first)
        _sum_group(batch, batch.gradient, first, count, sums, dots)
        for place in range(count):
            channel, total = first + place, sums[place]
            mean, scale = (
                np.float64(batch.mean[channel]),
                np.float64(batch.inverse_deviation[channel]),
            )
            aligned = (dots[place] - mean * total) * scale
            for result, value in ((for_weight, aligned), (for_bias, total)):
                if address_of(result):
                    result[channel] = value
            gain = scale * _of_channel(batch.weight, channel, 1.0)
            slope, offset = -aligned * scale * gain / size, -total * gain / size
            _set_line(line, batch, place, (mean, slope, offset, gain))
        if address_of(batch.out):
            _apply_line(batch, first, count, line)


@kernel
def _applies(input: Tensor, by_channel: tuple[Tensor, ...]) -> bool:
    if not (has_dtype(input, FLOAT32) and is_row_major(input) and dim(input) >= 2):
        return False
    for given in by_channel:
        if given and not (is_contiguous_float32(given) and has_shape(given, sizes(input) + 1, 1)):
            return False
    # With fewer channels than threads, stock shares out the samples too.
    channels = sizes(input)[1]
    return numel(input) > channels >= threads_for(numel(input), _LEAST_SHARED)


@inline
def _batch(input: Tensor, tensors: tuple[Tensor, ...]) -> _Batch:
    samples, channels = sizes(input)[0], sizes(input)[1]
    gradient, out, weight, mean, scale = tensors
    data = floats(input), floats(gradient), floats(out), floats(weight), floats(mean), floats(scale)
    return _Batch(samples, channels, numel(input) // (samples * channels), *data)


@override("_ZN2at6native14batch_norm_cpuERKNS_6TensorERKSt8optionalIS1_ES7_S7_S7_bdd")
def batch_norm(
    result: Result,
    input: Tensor,
    weight: OptionalTensor,
    bias: OptionalTensor,
    running_mean: OptionalTensor,
    running_variance: OptionalTensor,
    training: bool,
    momentum: float,
    eps: float,
) -> bool:
    running = unwrap(running_mean), unwrap(running_variance)
    if not (training and eps > 0 and (running[0] == 0) == (running[1] == 0)):
        return False
    if not _applies(input, (unwrap(weight), unwrap(bias), running[0], running[1])):
        return False
    out = empty(dim(input), sizes(input), FLOAT32)
    mean, scale = empty(1, sizes(input) + 1, FLOAT32), empty(1, sizes(input) + 1, FLOAT32)
    if not (out and mean and scale):
        release((out, mean, scale))
        return False
    batch = _batch(input, (NO_TENSOR, out, unwrap(weight), mean, scale))
    arguments = batch, floats(unwrap(bias)), (floats(running[0]), floats(running[1])), momentum, eps
    parallel(threads_for(numel(input), _LEAST_SHARED), _normalize, arguments)
    give(result, (out, mean, scale))
    return True


@override(
    "_ZN2at6native23batch_norm_backward_cpuERKNS_6TensorES3_RKSt8optionalIS1_ES7_S7_S7_S7_"
    "bdSt5arrayIbLm3EE"
)
def batch_norm_backward(
    result: Result,
    gradient: Tensor,
    input: Tensor,
    weight: OptionalTensor,
    running_mean: OptionalTensor,
    running_variance: OptionalTensor,
    saved_mean: OptionalTensor,
    saved_scale: OptionalTensor,
    training: bool,
    eps: float,
    output_mask: int,
) -> bool:
    mean, scale = unwrap(saved_mean), unwrap(saved_scale)
    running = unwrap(running_mean), unwrap(running_variance)
    if not (
        training and mean and scale and _applies(input, (unwrap(weight), mean, scale) + running)
    ):
        return False
    if not (
        has_dtype(gradient, FLOAT32) and is_row_major(gradient) and have_same_shape(gradient, input)
    ):
        return False
    wanted = is_wanted(output_mask, 0), is_wanted(output_mask, 1), is_wanted(output_mask, 2)
    made = (
        empty(dim(input), sizes(input), FLOAT32) if wanted[0] else NO_TENSOR,
        empty(1, sizes(mean), FLOAT32) if wanted[1] else NO_TENSOR,
        empty(1, sizes(mean), FLOAT32) if wanted[2] else NO_TENSOR,
    )
    if wanted != (made[0] != 0, made[1] != 0, made[2] != 0):
        release(made)
        return False
    batch = _batch(input, (gradient, made[0], unwrap(weight), mean, scale))
    threads = threads_for(numel(input), _LEAST_SHARED)
    parallel(threads, _differentiate, (batch, floats(made[1]), floats(made[2])))
    give(result, made)
    return True
