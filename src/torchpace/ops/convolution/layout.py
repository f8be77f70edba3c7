"""Moves maps between torch's planes, one for each channel, and pixels with the channels last.

The channels of the planes' nth position start at `pixels[places[n]]`.
"""

import numpy as np

from torchpace.ops import simd
from torchpace.ops.convolution.spec import LINE
from torchpace.ops.native import Floats, Int32s, inline, kernel, stack_array

_SIDE = 8
_BLOCK = _SIDE * _SIDE
_RUN = 2 * LINE  # positions at a time: with `LINE` channels, both sides use whole cache lines


@inline
def _move_blocks(
    planes: Floats,
    stride: int,
    channels: int,
    count: int,
    pixels: Floats,
    places: Int32s,
    to_planes: bool,
) -> bool:
    """The last block in either direction overlaps the one before it."""
    block, zero = stack_array(_BLOCK, np.float32), simd.splat(0.0, _SIDE)
    check = zero
    for top in range(0, channels, LINE):
        for start in range(0, count, _RUN):
            for row in range(top, min(top + LINE, channels), _SIDE):
                channel = min(row, channels - _SIDE)
                for column in range(start, min(start + _RUN, count), _SIDE):
                    position = min(column, count - _SIDE)
                    corner, at = planes + (channel * stride + position), places + position
                    if to_planes:
                        total = zero
                        for n in range(_SIDE):
                            vector = simd.load(pixels + channel, at[n], _SIDE)
                            simd.store(block, n * _SIDE, vector)
                            total += vector
                        check = simd.fma(total, zero, check)
                        simd.transpose_block(block, _SIDE, corner, stride, _SIDE)
                    else:
                        simd.transpose_block(corner, stride, block, _SIDE, _SIDE)
                        for n in range(_SIDE):
                            simd.store(pixels + channel, at[n], simd.load(block, n * _SIDE, _SIDE))
    return simd.sum_lanes(check) == 0


@kernel
def to_channels_last(
    planes: Floats, stride: int, channels: int, count: int, pixels: Floats, places: Int32s
) -> None:
    if min(channels, count) >= _SIDE:
        _move_blocks(planes, stride, channels, count, pixels, places, False)
        return
    for position in range(count):
        pixel = pixels + places[position]
        for channel in range(channels):
            pixel[channel] = planes[channel * stride + position]


@kernel
def to_planes(
    planes: Floats, stride: int, channels: int, count: int, pixels: Floats, places: Int32s
) -> bool:
    """True only if every value is finite."""
    if min(channels, count) >= _SIDE:
        return _move_blocks(planes, stride, channels, count, pixels, places, True)
    finite = True
    for position in range(count):
        pixel = pixels + places[position]
        for channel in range(channels):
            planes[channel * stride + position] = pixel[channel]
        finite &= are_finite(pixel, channels)
    return finite


@kernel
def are_finite(values: Floats, count: int) -> bool:
    check = simd.splat(0.0, LINE)
    for start in range(0, count, LINE):
        check += simd.load_part(values, start, LINE, count - start) * 0.0
    return simd.sum_lanes(check) == 0
