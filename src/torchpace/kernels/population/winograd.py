"""3x3 and 5x5 convolutions in tiles of 4x4 outputs, by Winograd's minimal filtering.

A tile takes 36 or 64 products for each pair of channels, in place of 144 or 400. Filters and
inputs are read as polynomials and multiplied at a few points: zero, infinity, and each of
`_POINTS` with both signs.
"""

import functools
import math
from typing import Any

import numpy as np

from torchpace.kernels.jit import helper, kernel
from torchpace.kernels.lanes import (
    floats,
    fma,
    load,
    shifted,
    splat,
    store,
)
from torchpace.kernels.population.primitives import LANES, emit, larger, offsets
from torchpace.kernels.population.products import MAX_ROWS, multiply, rows_from

TILE = 4
# Exact in binary, and near one, which keeps rounding errors small.
_NEAR, _FAR = 0.625, 1.5
_POINTS = {3: (_NEAR, _FAR), 5: (1.0, 2.0, 0.5)}
_HALF = LANES // 2  # a transform of whole vectors would not fit AVX2's registers
_AREA = 64 * LANES  # room for the largest tile


@functools.cache
def filter_transform(size: int) -> np.ndarray:
    """The matrix that takes a flattened filter to the form that `convolve` reads."""
    points = [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]
    rows = [
        point ** np.arange(size) / math.prod(point - other for other in points if other != point)
        for point in points
    ]
    matrix = np.array([*rows, np.eye(size)[-1]])
    return np.kron(matrix, matrix).astype(np.float32)


def scratch_size(in_channels: int) -> int:
    return (2 + MAX_ROWS + (in_channels | 1)) * _AREA + 64 + in_channels


@kernel
def convolve(
    out: int,
    residual: int,
    inputs: tuple[int, int],
    weights: tuple[int, int],
    biases: tuple[int, int],
    scratch: int,
    sizes: tuple[int, int, int, int, int, int],
    frame: tuple[int, int, int, int, int, int],
    rectifies: bool,
) -> None:
    """Apply each member's transformed weights, [channel, point, input channel].

    Pairs of numbers are an address and the step between members. `pool` is 1 or 2.
    """
    members, blocks, in_channels, channels, span, pool = sizes
    height, width, top, left, out_height, out_width = frame
    tile = floats(scratch)
    halfway, sums = shifted(tile, _AREA), shifted(tile, 2 * _AREA)
    spread = shifted(sums, MAX_ROWS * _AREA)
    # An odd step keeps the points of a tile in different sets of the cache.
    points, step = span * span, (in_channels | 1) * LANES
    tables = shifted(offsets(scratch), (2 + MAX_ROWS) * _AREA + points * step)
    for index in range(points + in_channels):
        tables[index] = index * step if index < points else (index - points) * LANES
    places = tables, points, shifted(tables, points), in_channels
    target = floats(out), floats(residual), residual != 0, rectifies
    covered = TILE // pool
    for part in range(members * blocks):
        member, block = divmod(part, blocks)
        first = member * inputs[1] + block * in_channels * height * width * LANES
        for y in range(0, out_height, covered):
            for x in range(0, out_width, covered):
                corner = y * pool - top, x * pool - left
                for channel in range(in_channels):
                    plane = shifted(floats(inputs[0]), first + channel * height * width * LANES)
                    patch, line = _patch(tile, plane, corner, height, width, span)
                    _spread_tile(shifted(spread, channel * LANES), step, patch, line, halfway, span)
                extent = min(covered, out_height - y), min(covered, out_width - x), out_width
                row = 0
                while row < channels:
                    rows = rows_from(row, channels)
                    at = member * weights[1] + row * points * in_channels
                    steps = points * in_channels, in_channels
                    multiply(rows, sums, spread, places, shifted(floats(weights[0]), at), steps)
                    for each in range(rows):
                        _gather_tile(tile, shifted(sums, each * points * LANES), halfway, span)
                        at = ((part * channels + row + each) * out_height + y) * out_width + x
                        bias = floats(biases[0])[member * biases[1] + row + each]
                        _finish(target, at, tile, extent, pool, bias)
                    row += rows


@helper(forceinline=True)
def _patch(tile: Any, plane: Any, corner: Any, height: int, width: int, span: int) -> Any:
    """A tile's inputs and the step between their rows; copied if they reach into the padding."""
    top, left = corner
    if top >= 0 and left >= 0 and top + span <= height and left + span <= width:
        return shifted(plane, (top * width + left) * LANES), width * LANES
    for y in range(span):
        for x in range(span):
            value = splat(0, LANES)
            if 0 <= top + y < height and 0 <= left + x < width:
                value = load(plane, ((top + y) * width + left + x) * LANES, LANES)
            store(tile, (y * span + x) * LANES, value)
    return tile, span * LANES


@helper(forceinline=True)
def _spread_tile(out: Any, step: int, patch: Any, line: int, halfway: Any, span: int) -> None:
    for lane in range(0, span * LANES, _HALF):
        _spread(shifted(halfway, lane), 8 * LANES, shifted(patch, lane), line, span)
    for half in range(2 * span):
        y, lane = half >> 1, (half & 1) * _HALF
        row = shifted(halfway, y * 8 * LANES + lane)
        _spread(shifted(out, y * span * step + lane), step, row, np.intp(LANES), span)


@helper(forceinline=True)
def _spread(out: Any, out_step: int, source: Any, step: int, span: int) -> None:
    """Transform one row or column of inputs."""
    a, b, c = load(source, 0, _HALF), load(source, step, _HALF), load(source, 2 * step, _HALF)
    d, e = load(source, 3 * step, _HALF), load(source, 4 * step, _HALF)
    f = load(source, 5 * step, _HALF)
    if span == 6:
        near, far = _NEAR * _NEAR, _FAR * _FAR
        store(out, 0, fma(near * far, a, fma(-near - far, c, e)))
        _store_signs(out, out_step, 1, fma(-far, c, e), _NEAR, fma(-far, b, d))
        _store_signs(out, out_step, 3, fma(-near, c, e), _FAR, fma(-near, b, d))
        store(out, 5 * out_step, fma(near * far, b, fma(-near - far, d, f)))
    else:
        g, h = load(source, 6 * step, _HALF), load(source, 7 * step, _HALF)
        store(out, 0, fma(5.25, c - e, g - a))
        _store_signs(out, out_step, 1, fma(-4.25, e, c + g), 1.0, fma(-4.25, d, b + f))
        even, odd = fma(0.25, c, fma(-1.25, e, g)), fma(0.25, b, fma(-1.25, d, f))
        _store_signs(out, out_step, 3, even, 2.0, odd)
        even, odd = fma(4.0, c, fma(-5.0, e, g)), fma(4.0, b, fma(-5.0, d, f))
        _store_signs(out, out_step, 5, even, 0.5, odd)
        store(out, 7 * out_step, fma(5.25, d - f, h - b))


@helper(forceinline=True)
def _store_signs(out: Any, step: int, index: int, even: Any, point: float, odd: Any) -> None:
    store(out, index * step, fma(point, odd, even))
    store(out, (index + 1) * step, fma(-point, odd, even))


@helper(forceinline=True)
def _gather_tile(tile: Any, sums: Any, halfway: Any, span: int) -> None:
    for lane in range(0, span * LANES, _HALF):
        _gather(shifted(halfway, lane), 8 * LANES, shifted(sums, lane), span * LANES, span)
    for half in range(2 * TILE):
        y, lane = half >> 1, (half & 1) * _HALF
        row, step = shifted(halfway, y * 8 * LANES + lane), np.intp(LANES)
        _gather(shifted(tile, y * TILE * LANES + lane), step, row, step, span)


@helper(forceinline=True)
def _gather(out: Any, out_step: int, source: Any, step: int, span: int) -> None:
    """Turn one row or column of products back into four outputs."""
    first, last = load(source, 0, _HALF), load(source, (span - 1) * step, _HALF)
    (even, odd), (far_even, far_odd) = _signs(source, step, 1), _signs(source, step, 3)
    if span == 6:
        a = first + even + far_even
        b = fma(_NEAR, odd, _FAR * far_odd)
        c = fma(_NEAR**2, even, _FAR**2 * far_even)
        d = fma(_NEAR**3, odd, fma(_FAR**3, far_odd, last))
    else:
        near_even, near_odd = _signs(source, step, 5)
        a = (first + even) + (far_even + near_even)
        b = fma(0.5, near_odd, fma(2.0, far_odd, odd))
        c = fma(0.25, near_even, fma(4.0, far_even, even))
        d = fma(0.125, near_odd, fma(8.0, far_odd, odd + last))
    store(out, 0, a)
    store(out, out_step, b)
    store(out, 2 * out_step, c)
    store(out, 3 * out_step, d)


@helper(forceinline=True)
def _signs(source: Any, step: int, index: int) -> Any:
    plus, minus = load(source, index * step, _HALF), load(source, (index + 1) * step, _HALF)
    return plus + minus, plus - minus


@helper(forceinline=True)
def _finish(target: Any, at: int, tile: Any, extent: Any, pool: int, bias: Any) -> None:
    height, width, line = extent
    for y in range(height):
        for x in range(width):
            window = shifted(tile, (y * TILE + x) * pool * LANES)
            best = load(window, 0, LANES)
            if pool == 2:
                below = shifted(window, TILE * LANES)
                best = larger(load(window, LANES, LANES), best)
                best = larger(larger(load(below, 0, LANES), load(below, LANES, LANES)), best)
            emit(target, (at + y * line + x) * LANES, best + bias)
