"""Convolution by its definition, with max-pooling fused. A linear layer is the 1x1 case."""

from typing import Any

import numpy as np

from torchpace.es.kernels.primitives import LANES, emit, larger, offsets
from torchpace.es.kernels.products import MAX_ROWS, multiply, rows_from
from torchpace.ops.jit import helper, kernel
from torchpace.ops.simd import (
    floats,
    load,
    shifted,
    splat,
    store,
)

_RUN = 32  # positions whose sums stay in the L1 cache until they are pooled
_PANEL = 32_768  # weights that stay in the L2 cache while the batch passes by


def scratch_size(window: int, frame: int) -> int:
    return (MAX_ROWS * max(_RUN, window) + frame) * LANES


@kernel
def convolve(
    out: int,
    residual: int,
    centre: int,
    inputs: tuple[int, int],
    weights: tuple[int, int],
    biases: tuple[int, int],
    scratch: int,
    sizes: tuple[int, int, int, int, int, int],
    frame: tuple[int, int, int, int, int],
    starts: np.ndarray,
    taps: np.ndarray,
    rectifies: bool,
) -> None:
    """Apply several sets of weights. Pairs of numbers are an address and the step between sets.

    `starts` locates each position's patch in a padded block, with the positions of a pooling
    window together. Given the `centre`'s sums, each set is a difference from the centre's
    weights, and yields both members of a mirrored pair for the price of one.
    """
    sets, blocks, groups, in_channels, channels, window = sizes
    height, width = frame[:2]
    positions, depth = len(starts), len(taps)
    outputs, run = positions // window, max(_RUN // window, 1)
    member_size = blocks * groups * channels * outputs * LANES
    sums = floats(scratch)
    padded = shifted(sums, MAX_ROWS * max(_RUN, window) * LANES)
    for index in range(in_channels * frame[2]):
        store(padded, index * LANES, splat(0, LANES))
    panel = max(_PANEL // depth // MAX_ROWS, 4) * MAX_ROWS
    for which in range(sets):
        source = shifted(floats(inputs[0]), which * inputs[1])
        weight = shifted(floats(weights[0]), which * weights[1])
        bias = shifted(floats(biases[0]), which * biases[1])
        start = which * member_size * (2 if centre else 1)
        ends = shifted(floats(out), start), shifted(floats(residual), start)
        target = ends[0], ends[1], residual != 0, rectifies
        for low in range(0, channels, panel):
            high = min(low + panel, channels)
            for part in range(blocks * groups):
                patches = shifted(source, part * in_channels * height * width * LANES)
                if frame[2]:
                    _pad(padded, patches, in_channels, frame)
                    patches = padded
                for first in range(0, outputs, run):
                    count = min(run, outputs - first)
                    run_starts = shifted(offsets(starts.ctypes.data), first * window)
                    places = run_starts, count * window, offsets(taps.ctypes.data), depth
                    row = low
                    while row < high:
                        rows, channel = rows_from(row, high), part % groups * channels + row
                        filters = shifted(weight, channel * depth)
                        corner = ((part * channels + row) * outputs + first) * LANES
                        ahead = (
                            shifted(floats(centre), corner * window)
                            if centre
                            else shifted(ends[0], corner)
                        )
                        ahead_step = positions * LANES if centre or window == 1 else 0
                        multiply(
                            rows, sums, patches, places, filters, (depth, 0, ahead, ahead_step)
                        )
                        for each in range(rows):
                            at = corner + each * outputs * LANES
                            line = shifted(sums, each * count * window * LANES), count, window
                            shift = bias[channel + each]
                            if centre:
                                base = shifted(floats(centre), at * window)
                                _pool_pair(target, at, line, shift, base, member_size)
                            else:
                                _pool(target, at, line, shift)
                        row += rows


@helper(forceinline=True)
def _pad(padded: Any, source: Any, channels: int, frame: Any) -> None:
    height, width, plane, line, corner = frame
    for channel in range(channels):
        for y in range(height):
            into = shifted(padded, (channel * plane + y * line + corner) * LANES)
            row = shifted(source, (channel * height + y) * width * LANES)
            for x in range(width):
                store(into, x * LANES, load(row, x * LANES, LANES))


@helper(forceinline=True)
def _pool(target: Any, at: int, line: Any, bias: Any) -> None:
    sums, count, window = line
    for output in range(count):
        best = load(sums, output * window * LANES, LANES)
        for index in range(output * window + 1, (output + 1) * window):
            best = larger(load(sums, index * LANES, LANES), best)
        emit(target, at + output * LANES, best + bias)


@helper(forceinline=True)
def _pool_pair(target: Any, at: int, line: Any, bias: Any, centre: Any, to_mirror: int) -> None:
    sums, count, window = line
    for output in range(count):
        first = output * window * LANES
        base, change = load(centre, first, LANES), load(sums, first, LANES)
        plus, minus = base + change, base - change
        for index in range(1, window):
            base = load(centre, first + index * LANES, LANES)
            change = load(sums, first + index * LANES, LANES)
            plus, minus = larger(base + change, plus), larger(base - change, minus)
        emit(target, at + output * LANES, plus + bias)
        emit(target, at + output * LANES + to_mirror, minus - bias)
