"""Rotation, affine and perspective maps."""

from typing import Any

from numba import float32

from torchpace.ops.jit import routine
from torchpace.ops.simd import fma, if_greater
from torchpace.vision.kernels import vectors as v
from torchpace.vision.kernels.table import BILINEAR, FLOAT, PIL
from torchpace.vision.kernels.vectors import LANES, store
from torchpace.vision.kernels.views import View, blank, of_channel

MARGIN_BEFORE, MARGIN_AFTER = 1, 2


@routine(forceinline=True)
def _within(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so that no map can read outside the image."""
    x = if_greater(x, low, x, low)
    return if_greater(high, x, x, high)


@routine
def warp(scratch: Any, padded: View, table: Any, arguments: Any, depth: int) -> View:
    """`padded` has margins: of the fill for nearest pixels, else of zeros, or its edge for PIL."""
    height = padded.height - MARGIN_BEFORE - MARGIN_AFTER
    width = padded.width - MARGIN_BEFORE - MARGIN_AFTER
    result = blank(scratch, padded.channels, height, width)
    inner = padded.address + 4 * MARGIN_BEFORE * (padded.pitch + 1)
    perspective, smooth, fill = arguments[8] != 0, arguments[9] == BILINEAR, int(arguments[10])
    fades = table[fill] != 0 or depth == PIL
    # Places are worked out as torchvision does, in float32 and scaled to [-1, 1]: halfway between
    # two pixels, the rounding decides which is nearest.
    half_x, half_y = float32(width / 2), float32(height / 2)
    xx, xy = float32(arguments[0]) / half_x, float32(arguments[1]) / half_x
    yx, yy = float32(arguments[3]) / half_y, float32(arguments[4]) / half_y
    x0, y0 = float32(arguments[2]) / half_x, float32(arguments[5]) / half_y
    zx, zy = float32(arguments[6]), float32(arguments[7])
    first_x, first_y = (0.5, 0.5) if perspective else (0.5 - half_x, 0.5 - half_y)
    right, bottom, before = float32(width), float32(height), float32(-1)
    for row in range(height):
        down = float32(first_y + row)
        column = 0
        while column < width:
            across = v.counting_from(first_x + column)
            x, y = across * xx + down * xy + x0, across * yx + down * yy + y0
            if perspective:
                z = across * zx + down * zy + 1
                x, y = x / z - 1, y / z - 1
            x = _within(fma(x + 1, half_x, -0.5), before, right)
            y = _within(fma(y + 1, half_y, -0.5), before, bottom)
            at, source = row * result.pitch + column, inner
            column += LANES
            if not smooth:
                x, y = v.round_to_even(x), v.round_to_even(y)
                for channel in range(padded.channels):
                    pixels = v.gather(source + 4 * channel * padded.plane, padded.pitch, y, x)
                    store(result.address, at + channel * result.plane, pixels)
                continue
            # How much of each pixel the image covers; Pillow's edges are hard.
            cover_x = if_greater(right - x, x + 1, x + 1, right - x)
            cover_y = if_greater(bottom - y, y + 1, y + 1, bottom - y)
            if depth == PIL:
                cover = if_greater(0.5, cover_x, 0, if_greater(0.5, cover_y, 0, 1))
            else:
                cover = if_greater(1, cover_x, cover_x, 1) * if_greater(1, cover_y, cover_y, 1)
            left, top = v.floor(x), v.floor(y)
            x, y = x - left, y - top
            for channel in range(padded.channels):
                a, b = v.gather_pairs(source, padded.pitch, top, left)
                c, d = v.gather_pairs(source + 4 * padded.pitch, padded.pitch, top, left)
                upper, lower = fma(b - a, x, a), fma(d - c, x, c)
                pixels = fma(lower - upper, y, upper)
                if fades:
                    pixels = fma(pixels, cover, (1 - cover) * of_channel(table, fill, channel, 0.0))
                if depth != FLOAT:
                    pixels = v.floor(pixels) if depth == PIL else v.round_to_even(pixels)
                store(result.address, at + channel * result.plane, pixels)
                source += 4 * padded.plane
    return result
