"""3x3 and 5x5 convolutions in tiles of 4x4 outputs, by Winograd's minimal filtering.

A tile takes 36 or 64 products for each pair of channels, in place of 144 or 400. Filters and
inputs are read as polynomials and multiplied at a few points: zero, infinity, and each of
`_POINTS` with both signs.
"""

import functools
import math
from typing import Any

import numpy as np

from torchpace.es.kernels.primitives import LANES, emit, fetch, larger, offsets
from torchpace.es.kernels.products import MAX_ROWS, multiply, rows_from
from torchpace.ops.jit import helper, kernel
from torchpace.ops.simd import (
    floats,
    fma,
    load,
    shifted,
    splat,
    store,
)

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


@helper(forceinline=True)
def _vectors(count: int) -> int:
    return (count + LANES - 1) // LANES


def scratch_size(in_channels: int, channels: int, span: int) -> int:
    group = -(-MAX_ROWS * in_channels // LANES) * LANES
    filters = (-(-channels // MAX_ROWS) + 1) * span * span * group
    return (2 + MAX_ROWS + (in_channels | 1)) * _AREA + filters + 2 * (64 + group)


@kernel
def convolve(
    out: int,
    residual: int,
    inputs: tuple[int, int],
    weights: tuple[int, int],
    biases: tuple[int, int],
    scratch: int,
    transform: np.ndarray,
    sizes: tuple[int, int, int, int, int, int],
    frame: tuple[int, int, int, int, int, int],
    rectifies: bool,
) -> None:
    """Pairs of numbers are an address and the step between members. `pool` is 1 or 2."""
    members, blocks, in_channels, channels, span, pool = sizes
    height, width, top, left, out_height, out_width = frame
    # An odd step keeps the points of a tile in different sets of the cache.
    points, step = span * span, (in_channels | 1) * LANES
    group_size = points * _vectors(MAX_ROWS * in_channels) * LANES
    tile = floats(scratch)
    halfway, sums = shifted(tile, _AREA), shifted(tile, 2 * _AREA)
    spread = shifted(sums, MAX_ROWS * _AREA)
    filters = shifted(spread, points * step)
    used = ((channels + MAX_ROWS - 1) // MAX_ROWS + 1) * group_size
    starts = shifted(offsets(scratch), (2 + MAX_ROWS) * _AREA + points * step + used)
    taps = shifted(starts, points)
    for index in range(points + in_channels):
        starts[index] = index * step if index < points else (index - points) * LANES
    target = floats(out), floats(residual), residual != 0, rectifies
    covered = TILE // pool
    for part in range(members * blocks):
        member, block = divmod(part, blocks)
        if block == 0:
            weight, tables = (
                shifted(floats(weights[0]), member * weights[1]),
                shifted(taps, in_channels),
            )
            _transform(filters, group_size, weight, transform, sizes, tables)
        first = member * inputs[1] + block * in_channels * height * width * LANES
        for y in range(0, out_height, covered):
            for x in range(0, out_width, covered):
                corner = y * pool - top, x * pool - left
                next_y, next_x = (y, x + covered) if x + covered < out_width else (y + covered, 0)
                ahead = (next_y * pool - top) * width + next_x * pool - left + span - TILE
                for channel in range(in_channels):
                    plane = shifted(floats(inputs[0]), first + channel * height * width * LANES)
                    _prefetch_tile(plane, ahead + (span - TILE) * width, width, TILE)
                    patch, line = _patch(tile, plane, corner, height, width, span)
                    _spread_tile(shifted(spread, channel * LANES), step, patch, line, halfway, span)
                extent = min(covered, out_height - y), min(covered, out_width - x), out_width
                row, group = 0, filters
                while row < channels:
                    rows = rows_from(row, channels)
                    steps = in_channels, _vectors(rows * in_channels) * LANES, sums, 0
                    multiply(rows, sums, spread, (starts, points, taps, in_channels), group, steps)
                    for each in range(rows):
                        plane_at = (part * channels + row + each) * out_height * out_width
                        ahead = plane_at + next_y * out_width + next_x
                        _prefetch_tile(target[0], ahead, out_width, covered)
                        if residual:
                            _prefetch_tile(target[1], ahead, out_width, covered)
                        _gather_tile(tile, shifted(sums, each * points * LANES), halfway, span)
                        bias = floats(biases[0])[member * biases[1] + row + each]
                        _finish(target, plane_at + y * out_width + x, tile, extent, pool, bias)
                    row, group = row + rows, shifted(group, group_size)


@helper(forceinline=True)
def _transform(out: Any, step: int, weight: Any, matrix: Any, sizes: Any, tables: Any) -> None:
    """Transform the filters of each group of channels to [point, channel, input channel]."""
    in_channels, channels, (points, depth) = sizes[2], sizes[3], matrix.shape
    row = 0
    while row < channels:
        count = rows_from(row, channels) * in_channels
        vectors, by_tap = _vectors(count), shifted(out, step)  # the next group's room is free
        for tap in range(depth):
            tables[tap] = tap * vectors * LANES
            store(by_tap, ((tap + 1) * vectors - 1) * LANES, splat(0, LANES))
        for index in range(count):
            for tap in range(depth):
                by_tap[tap * vectors * LANES + index] = weight[index * depth + tap]
        for vector in range(vectors):
            tables[depth + vector] = vector * LANES
        places, steps = (shifted(tables, depth), vectors, tables, depth), (depth, 0, out, 0)
        for point in range(0, points, 4):
            factors = shifted(floats(matrix.ctypes.data), point * depth)
            multiply(
                np.intp(4), shifted(out, point * vectors * LANES), by_tap, places, factors, steps
            )
        row += count // in_channels
        out, weight = by_tap, shifted(weight, count * depth)


@helper(forceinline=True)
def _prefetch_tile(plane: Any, corner: int, line: int, size: int) -> None:
    for y in range(size):
        for x in range(size):
            fetch(plane, (corner + y * line + x) * LANES)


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
