"""Depthwise convolutions of large maps, a plane at a time, with neighbours in the SIMD lanes.

The outputs are laid out at the padded plane's pitch, so that a tap is one shift of the whole band.
"""

from torchpace.ops import simd
from torchpace.ops.convolution.bands import Band
from torchpace.ops.convolution.planes import (
    OVERRUN,
    Plane,
    copy_run,
    load_plane,
    runs_of,
    start_plane,
    store_plane,
)
from torchpace.ops.convolution.spec import ConvSpec, Task, advance, clear, fill, is_given
from torchpace.ops.native import Floats, Int32s, inline, kernel


@inline
def scratch_floats(plane: Plane) -> int:
    return plane.size + 2 * (plane.phase + OVERRUN)


@kernel
def _add_taps(
    target: Floats,
    count: int,
    source: Floats,
    sign: int,
    taps: tuple[Floats, Int32s, int],
    phase: tuple[int, int],
) -> None:
    """Add the source, shifted either way, for each tap that starts within `phase`."""
    weights, starts, tap_count = taps
    for n in range(0, count, OVERRUN):
        total = simd.load(target, n, OVERRUN)
        for tap in range(tap_count):
            if phase[0] <= starts[tap] < phase[1]:
                total = simd.fma(
                    simd.load(source, n + sign * starts[tap], OVERRUN), weights[tap], total
                )
        simd.store(target, n, total)


@kernel
def convolve_band(
    spec: ConvSpec, task: Task, plane: Plane, band: Band, sums: Floats, padded: Floats
) -> None:
    """The band's `image` is a plane."""
    rows, columns, tap_count = spec.rows, spec.columns, spec.rows.taps * spec.columns.taps
    height, channel = min(band.height, rows.outputs - band.top), band.image % spec.groups
    in_start = band.image * rows.inputs * columns.inputs
    out_start = (band.image * rows.outputs + band.top) * columns.outputs
    (runs, length), count = (
        runs_of(spec, plane, height),
        (height - 1) * plane.pitch + columns.outputs,
    )
    outputs, wants_weights = padded + (plane.size + plane.phase), is_given(task.weight_grad)
    taps, bias = (
        (task.weight + channel * tap_count, plane.starts, tap_count),
        advance(task.bias, channel),
    )

    if wants_weights or not task.to_inputs:
        clear(padded, plane.size)
        load_plane(spec, plane, band, task.inputs + in_start, padded)
    if wants_weights or task.to_inputs:
        margin = plane.phase - (band.height - 1) * plane.pitch  # no tap shifts them further
        clear(outputs + -margin, margin + plane.phase + OVERRUN)
        for run in range(runs):
            copy_run(outputs + run * plane.pitch, task.outputs + (out_start + run * length), length)
    for tap in range(tap_count if wants_weights else 0):
        shifted, total = padded + plane.starts[tap], simd.splat(0.0, OVERRUN)
        for n in range(0, count, OVERRUN):
            total = simd.fma(simd.load(shifted, n, OVERRUN), simd.load(outputs, n, OVERRUN), total)
        sums[channel * tap_count + tap] += simd.sum_lanes(total)
    if is_given(task.result) and task.to_inputs:
        start_plane(spec, plane, band, task.result + in_start, padded, bias)
        for first in range(0, rows.stride * columns.stride * plane.phase, plane.phase):
            _add_taps(
                padded + first, plane.phase, outputs + first, -1, taps, (first, first + plane.phase)
            )
        store_plane(spec, plane, band, task.result + in_start, padded)
    elif is_given(task.result):
        fill(outputs, count + OVERRUN, bias[0] if is_given(bias) else 0.0)
        _add_taps(outputs, count, padded, 1, taps, (0, plane.size))
        for run in range(runs):
            copy_run(task.result + (out_start + run * length), outputs + run * plane.pitch, length)
