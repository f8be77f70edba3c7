"""Depthwise convolutions of small maps, with a plane of any image in each SIMD lane."""

import numpy as np

from torchpace.ops import simd
from torchpace.ops.convolution.layout import are_finite, to_channels_last, to_planes
from torchpace.ops.convolution.spec import (
    LINE,
    Axis,
    ConvSpec,
    Task,
    add_copies,
    allocate,
    clear,
    is_given,
    is_pointwise,
    odd_lines,
    round_up,
)
from torchpace.ops.native import Floats, Int32s, ceil_div, inline, kernel, pointer
from torchpace.ops.parallel import barrier, parallel, share
from torchpace.ops.tensors import floats, release

_PLANES = 32  # at a time: several registers, so that a sum's additions overlap
_TO_OUTPUTS, _TO_INPUTS, _TO_TAPS = range(3)


@inline
def _sweep(
    rows: Axis, columns: Axis, inputs: Floats, outputs: Floats, taps: Floats, pitch: int, to: int
) -> None:
    """Add to one of the three operands the products of the other two, leaving padding out."""
    step = columns.stride * _PLANES
    for across in range(columns.taps):
        shift = across * columns.dilation - columns.padding
        first = max(ceil_div(-shift, columns.stride), 0)
        last = min(ceil_div(columns.inputs - shift, columns.stride), columns.outputs)
        for down in range(rows.taps if first < last else 0):
            tap = taps + (down * columns.taps + across) * pitch
            weight, total = simd.load(tap, 0, _PLANES), simd.splat(0.0, _PLANES)
            for row in range(rows.outputs):
                under = row * rows.stride + down * rows.dilation - rows.padding
                source = inputs + (under * columns.inputs + shift) * _PLANES
                out = outputs + row * columns.outputs * _PLANES
                for n in range(first, last if 0 <= under < rows.inputs else first):
                    x, y = (
                        simd.load(source, n * step, _PLANES),
                        simd.load(out, n * _PLANES, _PLANES),
                    )
                    if to == _TO_OUTPUTS:
                        simd.store(out, n * _PLANES, simd.fma(x, weight, y))
                    elif to == _TO_INPUTS:
                        simd.store(source, n * step, simd.fma(y, weight, x))
                    else:
                        total = simd.fma(x, y, total)
            if to == _TO_TAPS:
                simd.store(tap, 0, weight + total)


@kernel
def _work(
    thread_id: int,
    team_size: int,
    spec: ConvSpec,
    task: Task,
    taps: Floats,
    places: Int32s,
    scratch: Floats,
    own_floats: int,
) -> None:
    rows, columns, channels = spec.rows, spec.columns, spec.groups
    if columns.inputs == 1 and is_pointwise(columns):
        rows, columns = columns, rows
    in_size, out_size = rows.inputs * columns.inputs, rows.outputs * columns.outputs
    tap_count, pitch = rows.taps * columns.taps, odd_lines(channels + _PLANES)
    sums = scratch + thread_id * own_floats
    inputs = sums + tap_count * pitch
    outputs = inputs + in_size * _PLANES
    wants_weights, planes = is_given(task.weight_grad), spec.images * channels
    clear(sums, tap_count * pitch if wants_weights else 0)

    for block in range(*share(ceil_div(planes, _PLANES), thread_id, team_size)):
        first = block * _PLANES
        count, channel = min(_PLANES, planes - first), first % channels
        if count < _PLANES:
            clear(inputs, (in_size + out_size) * _PLANES)
        if wants_weights or not task.to_inputs:
            to_channels_last(task.inputs + first * in_size, in_size, count, in_size, inputs, places)
        if wants_weights or task.to_inputs:
            source = task.outputs + first * out_size
            to_channels_last(source, out_size, count, out_size, outputs, places)
        if wants_weights:
            _sweep(rows, columns, inputs, outputs, sums + channel, pitch, _TO_TAPS)
        if is_given(task.result):
            result, size = (inputs, in_size) if task.to_inputs else (outputs, out_size)
            bias = simd.load(taps, tap_count * pitch + channel, _PLANES)
            for position in range(size):
                simd.store(result, position * _PLANES, bias)
            if task.to_inputs:
                _sweep(rows, columns, inputs, outputs, taps + channel, pitch, _TO_INPUTS)
            else:
                _sweep(rows, columns, inputs, outputs, taps + channel, pitch, _TO_OUTPUTS)
            to_planes(task.result + first * size, size, count, size, result, places)

    if wants_weights:
        barrier(team_size)
        add_copies(thread_id, team_size, scratch, scratch, own_floats, tap_count * pitch)


@kernel
def convolve(spec: ConvSpec, task: Task, threads: int) -> bool:
    """False also for weights or gradients that are not finite, which stock's padding spreads."""
    channels, tap_count = spec.groups, spec.rows.taps * spec.columns.taps
    if not are_finite(task.weight, channels * tap_count):
        return False
    in_size = spec.rows.inputs * spec.columns.inputs
    out_size = spec.rows.outputs * spec.columns.outputs
    pitch, place_count = odd_lines(channels + _PLANES), round_up(max(in_size, out_size), LINE)
    shared_floats = (tap_count + 1) * pitch + place_count
    own_floats = tap_count * pitch + (in_size + out_size) * _PLANES
    scratch = allocate(shared_floats + threads * own_floats)
    if not scratch:
        return False
    # A row for each tap, and one for the bias. Each wraps round, as a block of planes may.
    taps = floats(scratch)
    places, sums = pointer(taps + (tap_count + 1) * pitch, np.int32), taps + shared_floats
    for lane in range(channels + _PLANES):
        channel = lane if lane < channels else lane % channels
        for tap in range(tap_count):
            taps[tap * pitch + lane] = task.weight[channel * tap_count + tap]
        taps[tap_count * pitch + lane] = task.bias[channel] if is_given(task.bias) else 0
    for position in range(place_count):
        places[position] = position * _PLANES

    parallel(threads, _work, (spec, task, taps, places, sums, own_floats))
    if is_given(task.weight_grad):
        for tap in range(tap_count):
            row = sums + tap * pitch
            for lane in range(channels + _PLANES - 1, channels - 1, -1):
                row[lane - channels] += row[lane]
            for channel in range(channels):
                task.weight_grad[channel * tap_count + tap] = row[channel]
    release((scratch,))
    return not is_given(task.weight_grad) or are_finite(task.weight_grad, channels * tap_count)
