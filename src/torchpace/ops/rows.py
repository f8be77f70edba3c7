"""Reads, writes and reduces a contiguous row of float32s of any length."""

import math

import numpy as np

from torchpace.ops import simd
from torchpace.ops.activations import exp
from torchpace.ops.native import Floats, address_of, inline, kernel, pointer
from torchpace.ops.simd import Vector

WIDTH = 2 * simd.REGISTER_WIDTH  # two chains of arithmetic at once hide each other's latency
RUN = 16 * WIDTH  # elements summed in float32 before the sum moves to float64


@inline
def read(row: Floats, at: int, count: int) -> Vector:
    """With zeros past the row's end."""
    if at + WIDTH <= count:
        return simd.load(row, at, WIDTH)
    return simd.load_part(row, at, WIDTH, count - at)


@inline
def write(row: Floats, at: int, count: int, value: Vector) -> None:
    simd.store_part(row, at, value, count - at)


@inline
def within(value: Vector, at: int, count: int, outside: float) -> Vector:
    return value if at + WIDTH <= count else simd.keep_first(count - at, value, outside)


@kernel
def row_max(row: Floats, count: int) -> np.float32:
    """It may miss a NaN, which then spreads through `sum_of_exps`."""
    greatest = simd.splat(-math.inf, WIDTH)
    for at in range(0, count, WIDTH):
        greatest = simd.maximum(within(read(row, at, count), at, count, -math.inf), greatest)
    return simd.max_lane(greatest)


@kernel
def row_dot(row: Floats, other: Floats, count: int) -> float:
    """The plain sum of `row` if `other` is null."""
    total = 0.0
    for start in range(0, count, RUN):
        sums = simd.splat(0, WIDTH)
        for at in range(start, min(start + RUN, count), WIDTH):
            value = read(row, at, count)
            sums += value * read(other, at, count) if address_of(other) else value
        total += simd.sum_lanes(sums)
    return total


@kernel
def sum_of_exps(row: Floats, count: int, shift: np.float32, out: Floats) -> float:
    """Of exp(row - shift), which is also written to `out` unless that is null."""
    total = 0.0
    for start in range(0, count, RUN):
        sums = simd.splat(0, WIDTH)
        for at in range(start, min(start + RUN, count), WIDTH):
            value = exp(read(row, at, count) - shift)
            sums += within(value, at, count, 0.0)
            if address_of(out):
                write(out, at, count, value)
        total += simd.sum_lanes(sums)
    return total


@inline
def scale_row(row: Floats, count: int, factor: float) -> None:
    for at in range(0, count, WIDTH):
        write(row, at, count, read(row, at, count) * factor)


@inline
def no_row() -> Floats:
    return pointer(0, np.float32)
