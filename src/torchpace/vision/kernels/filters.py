"""Resizing and blurring: weighted sums along one axis, then along the other."""

import math
from typing import Any

from numba import float32

from torchpace.ops.jit import routine
from torchpace.ops.simd import fma, if_greater
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.table import BICUBIC, BILINEAR, FLOAT, NEAREST
from torchpace.vision.kernels.vectors import LANES, RUN, load, splat, store
from torchpace.vision.kernels.views import View, blank, copy_plane, window, working_memory

UNROUNDED, TO_EVEN, HALF_UP = range(3)


@routine(forceinline=True)
def _rounded(x: Any, rounding: int) -> Any:
    if rounding == UNROUNDED:
        return x
    x = v.round_to_even(x) if rounding == TO_EVEN else v.floor(x + 0.5)
    return if_greater(x, 0, if_greater(255, x, x, 255), 0)


@routine
def _weighted_sum(
    source: int, stride: int, weights: int, taps: int, target: int, count: int, rounding: int
) -> None:
    """target[i] = the sum of weights[tap] * source[i + tap * stride], for at least `count`."""
    index = 0
    while index < count:
        first, second, tap = splat(0), splat(0), 0
        while tap < taps:
            weight, at = v.floats_at(weights)[tap], index + tap * stride
            first = fma(load(source, at), weight, first)
            second = fma(load(source, at + LANES), weight, second)
            tap += 1
        store(target, index, _rounded(first, rounding))
        store(target, index + LANES, _rounded(second, rounding))
        index += 2 * LANES


@routine
def blur_reach(taps: int, sigma: float) -> int:
    """How far a Gaussian reaches: beyond 6.5 sigma, its weight is under a billionth."""
    return min(taps // 2, int(min(6.5 * sigma, 1e9)))


@routine
def blur(scratch: Any, image: View, taps: Any, sigmas: Any, depth: int) -> View:
    """`image` already has its margins. Both pairs are down, then across."""
    for axis in range(2):
        reach = taps[axis] // 2
        address = working_memory(scratch, 2, taps[axis])
        weights, mass = v.floats_at(address), 1.0
        weights[reach] = 1
        for distance in range(1, reach + 1):
            weight = math.exp(-0.5 * (distance / sigmas[axis]) ** 2)
            weights[reach - distance] = weights[reach + distance] = weight
            mass += 2 * weight
        for tap in range(taps[axis]):
            weights[tap] /= mass
        height = image.height - (2 * reach if axis == 0 else 0)
        result = blank(scratch, image.channels, height, image.width)
        rounding = TO_EVEN if axis == 1 and depth != FLOAT else UNROUNDED
        for channel in range(image.channels):
            source = image.address + 4 * channel * image.plane
            target = result.address + 4 * channel * result.plane
            stride = image.pitch if axis == 0 else 1
            count = height * image.pitch - (0 if axis == 0 else 2 * reach)
            _weighted_sum(source, stride, address, taps[axis], target, count, rounding)
        image = result
    return window(image, 0, 0, image.height, image.width - taps[1] + 1)


@routine
def _support(size: int, new_size: int, interpolation: int, antialias: bool) -> float:
    """Half the width of the resampling filter, in pixels of the source."""
    radius = 2.0 if interpolation == BICUBIC else 1.0
    if interpolation < BILINEAR:
        return 0.5
    return radius * max(size / new_size, 1.0) if antialias else radius


@routine
def _resampling(
    address: int, size: int, new_size: int, taps: int, interpolation: int, antialias: bool
) -> None:
    """For each new pixel, write the first pixel that it draws on and then `taps` weights."""
    scale, support = size / new_size, _support(size, new_size, interpolation, antialias)
    per_pixel = (2.0 if interpolation == BICUBIC else 1.0) / support
    sharpness = -0.5 if antialias else -0.75
    for index in range(new_size):
        entry = v.floats_at(address + 4 * index * (taps + 1))
        if interpolation < BILINEAR:
            middle = float32(index + (0.0 if interpolation == NEAREST else 0.5))
            entry[0], entry[1] = min(int(middle * float32(scale)), size - 1), 1
            continue
        centre = (index + 0.5) * scale
        low = math.floor(centre - support + 0.5)
        first, mass = max(min(low, size - taps), 0), 0.0
        entry[0] = first
        for tap in range(taps):
            entry[1 + tap] = 0
        for pixel in range(low, low + math.ceil(2 * support)):
            x = abs(pixel + 0.5 - centre) * per_pixel
            if interpolation == BILINEAR:
                weight = max(1 - x, 0.0)
            elif x < 1:
                weight = (x - 1) * ((sharpness + 2) * x * x - x - 1)
            else:
                weight = sharpness * (x - 1) * min(x - 2, 0.0) ** 2
            # Past the edge, an antialiased filter is cut off; a plain one repeats the edge.
            if not antialias or 0 <= pixel < size:
                entry[1 + min(max(pixel, 0), size - 1) - first] += weight
                mass += weight
        for tap in range(taps):
            entry[1 + tap] /= mass


@routine
def resize(
    scratch: Any, image: View, size: Any, interpolation: int, antialias: bool, roundings: Any
) -> View:
    """Across, then down, each with its own rounding, as Pillow and torch do it."""
    height, width = size
    across = min(math.ceil(2 * _support(image.width, width, interpolation, antialias)), image.width)
    down = min(
        math.ceil(2 * _support(image.height, height, interpolation, antialias)), image.height
    )
    # Rows go LANES at a time, turned on their side so that each has a lane.
    pitch = (max(image.width, width) + RUN - 1) & -RUN
    band = pitch * LANES
    rows = working_memory(scratch, 2, 2 * band + max(width * (across + 1), height * (down + 1)))
    columns, entries = rows + 4 * band, rows + 8 * band
    _resampling(entries, image.width, width, across, interpolation, antialias)
    narrow = blank(scratch, image.channels, (image.height + LANES - 1) & -LANES, width)
    for top in range(0, image.height, LANES):
        part = window(image, top, 0, min(LANES, image.height - top), image.width)
        for channel in range(image.channels):
            copy_plane(part, channel, rows, pitch, float32(1), float32(0), float32(1))
            for x in range(0, image.width, RUN):
                for y in range(0, LANES, RUN):
                    v.transpose(
                        rows + 4 * (y * pitch + x), pitch, columns + 4 * (x * LANES + y), LANES
                    )
            for x in range(width):
                entry = v.floats_at(entries + 4 * x * (across + 1))
                at, tap = int(entry[0]) * LANES, 1
                mixed = load(columns, at) * entry[1]
                while tap < across:
                    mixed = fma(load(columns, at + tap * LANES), entry[1 + tap], mixed)
                    tap += 1
                store(rows, x * LANES, _rounded(mixed, roundings[0]))
            origin = narrow.address + 4 * (channel * narrow.plane + top * narrow.pitch)
            for x in range(0, width, RUN):
                for y in range(0, LANES, RUN):
                    target = origin + 4 * (y * narrow.pitch + x)
                    v.transpose(rows + 4 * (x * LANES + y), LANES, target, narrow.pitch)
    _resampling(entries, image.height, height, down, interpolation, antialias)
    result = blank(scratch, image.channels, height, width)
    for channel in range(image.channels):
        for y in range(height):
            at = entries + 4 * y * (down + 1)
            first = channel * narrow.plane + int(v.floats_at(at)[0]) * narrow.pitch
            target = result.address + 4 * (channel * result.plane + y * result.pitch)
            source = narrow.address + 4 * first
            _weighted_sum(source, narrow.pitch, at + 4, down, target, width, roundings[1])
    return result
