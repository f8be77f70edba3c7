"""Activations, pooling and normalisation."""

from typing import Any

import numpy as np

from torchpace.es.kernels.primitives import LANES, emit, larger
from torchpace.ops.activations import exp, sigmoid, tanh
from torchpace.ops.jit import helper, kernel
from torchpace.ops.simd import (
    floats,
    fma,
    if_greater,
    load,
    load_part,
    maximum,
    shifted,
    splat,
    sqrt,
    store,
    store_part,
)

# Where a normalisation's mean and variance come from.
FROM_BUFFERS, FROM_BATCH, FROM_SAMPLE = range(3)
ACTIVATIONS = ("relu", "tanh", "sigmoid", "silu", "gelu")
_WIDE = 2 * LANES  # long chains of arithmetic need more of them to overlap


@kernel
def activate(out: int, source: int, size: int, kind: int) -> None:
    for index in range(0, size, _WIDE):
        x = load_part(floats(source), index, _WIDE, size - index)
        if kind == 0:
            y = maximum(0, x)
        elif kind == 1:
            y = tanh(x)
        elif kind == 2:
            y = sigmoid(x)
        elif kind == 3:
            y = x * sigmoid(x)
        else:
            y = x * _normal_distribution(x)
        store_part(floats(out), index, y, size - index)


@helper(forceinline=True)
def _normal_distribution(x: Any) -> Any:
    """Within 1e-7, by formula 26.2.17 of Abramowitz and Stegun."""
    t = 1 / fma(if_greater(x, 0, x, 0 - x), 0.2316419, 1)
    series = fma(fma(fma(t, 1.330274429, -1.821255978), t, 1.781477937), t, -0.356563782)
    tail = fma(series, t, 0.319381530) * t * exp(x * x * -0.5) * 0.3989422804014327
    return if_greater(x, 0, 1 - tail, tail)


@kernel
def pool(
    out: int,
    source: int,
    planes: int,
    area: int,
    bounds: np.ndarray,
    places: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Output `i` of each plane covers `places[bounds[i] : bounds[i + 1]]`.

    It is their sum times `scales[i]` or, with no scales, the largest of them.
    """
    outputs = len(bounds) - 1
    for index in range(planes):
        plane = shifted(floats(source), index * area * LANES)
        for output in range(outputs):
            total = splat(0 if len(scales) else -np.inf, LANES)
            for place in range(bounds[output], bounds[output + 1]):
                value = load(plane, places[place] * LANES, LANES)
                total = total + value if len(scales) else larger(value, total)
            if len(scales):
                total *= scales[output]
            store(floats(out), (index * outputs + output) * LANES, total)


@kernel
def normalise(
    out: int,
    residual: int,
    inputs: tuple[int, int],
    gains: tuple[int, int],
    biases: tuple[int, int],
    buffers: tuple[int, int],
    scratch: int,
    sizes: tuple[int, int, int, int, int, int],
    epsilon: float,
    rectifies: bool,
) -> None:
    """Batch, group, instance or layer normalisation. `out` may be the input itself.

    `buffers` holds the addresses of a mean and a variance for each channel. Other pairs of
    numbers are an address and the step between members.
    """
    members, samples, groups, channels, area, statistics = sizes
    blocks = (samples + LANES - 1) // LANES
    group_size = channels * area * LANES
    block_size = groups * group_size
    target = floats(out), floats(residual), residual != 0, rectifies
    for member in range(members):
        gain = shifted(floats(gains[0]), member * gains[1])
        bias = shifted(floats(biases[0]), member * biases[1])
        for group in range(groups):
            first = shifted(floats(inputs[0]), member * inputs[1] + group * group_size)
            mean = variance = splat(0, LANES)
            if statistics == FROM_BUFFERS:
                mean = splat(floats(buffers[0])[group], LANES)
                variance = splat(floats(buffers[1])[group], LANES)
            elif statistics == FROM_BATCH:
                batch = first, samples, block_size, area
                mean = _batch_moment(batch, mean, False, scratch)
                variance = _batch_moment(batch, mean, True, scratch)
            for block in range(blocks):
                source = shifted(first, block * block_size)
                if statistics == FROM_SAMPLE:
                    mean = _sum(source, channels * area, splat(0, LANES), False) / (channels * area)
                    variance = _sum(source, channels * area, mean, True) / (channels * area)
                inverse = 1 / sqrt(variance + epsilon)
                at = (member * blocks + block) * block_size + group * group_size
                for channel in range(channels):
                    scale = inverse * gain[group * channels + channel]
                    shift = bias[group * channels + channel]
                    for index in range(channel * area, (channel + 1) * area):
                        centred = load(source, index * LANES, LANES) - mean
                        emit(target, at + index * LANES, fma(centred, scale, shift))


@helper(forceinline=True)
def _batch_moment(batch: Any, origin: Any, squared: bool, scratch: int) -> Any:
    """The mean over a channel's samples, leaving out the lanes that only fill the last block."""
    first, samples, block_size, area = batch
    whole, rest = divmod(samples, LANES)
    sums, total = splat(0, LANES), 0.0
    for block in range(whole + (rest > 0)):
        part = _sum(shifted(first, block * block_size), area, origin, squared)
        if block < whole:
            sums += part
        else:
            total = _add_lanes(part, rest, scratch)
    return splat((total + _add_lanes(sums, np.intp(LANES), scratch)) / (samples * area), LANES)


@helper(forceinline=True)
def _add_lanes(vector: Any, count: int, scratch: int) -> float:
    store(floats(scratch), 0, vector)
    total = 0.0
    for lane in range(count):
        total += floats(scratch)[lane]
    return total


@helper(forceinline=True)
def _sum(source: Any, count: int, origin: Any, squared: bool) -> Any:
    total = splat(0, LANES)
    for first in range(0, count, 32):  # in short runs, which round less and overlap
        run = splat(0, LANES)
        for index in range(first, min(first + 32, count)):
            value = load(source, index * LANES, LANES) - origin
            run = fma(value, value, run) if squared else run + value
        total += run
    return total
