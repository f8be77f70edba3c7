"""The inner loop of every convolution and linear layer."""

from typing import Any

import numpy as np

from torchpace.es.kernels.primitives import LANES, fetch
from torchpace.ops.jit import helper
from torchpace.ops.simd import (
    fma,
    load,
    shifted,
    splat,
    store,
)

# Six sums of LANES floats take 12 of AVX2's 16 registers; the rest hold the operands.
MAX_ROWS = 6


@helper
def rows_from(first: int, stop: int) -> int:
    """How many output channels to take next, so that no group is left with only one or two."""
    groups = (stop - first + MAX_ROWS - 1) // MAX_ROWS
    return (stop - first + groups - 1) // groups


@helper
def multiply(rows: int, sums: Any, inputs: Any, places: Any, weights: Any, steps: Any) -> None:
    """Set `sums[row, place]` to the sum over taps of `weight * inputs[starts[place] + taps[tap]]`.

    `places` is (starts, their count, taps, their count). `steps` is the distance in `weights`
    from one row to the next, and from one place to the next. It then has a pointer and the step
    between its rows, to be prefetched while the arithmetic hides the wait; a step of 0 for none.
    """
    # Each branch is compiled for its own count, with every sum in a register.
    if rows == 6:
        _multiply(np.intp(6), sums, inputs, places, weights, steps)
    elif rows == 5:
        _multiply(np.intp(5), sums, inputs, places, weights, steps)
    elif rows == 4:
        _multiply(np.intp(4), sums, inputs, places, weights, steps)
    elif rows == 3:
        _multiply(np.intp(3), sums, inputs, places, weights, steps)
    elif rows == 2:
        _multiply(np.intp(2), sums, inputs, places, weights, steps)
    else:
        _multiply(np.intp(1), sums, inputs, places, weights, steps)


@helper(forceinline=True)
def _multiply(rows: int, sums: Any, inputs: Any, places: Any, weights: Any, steps: Any) -> None:
    starts, count, taps, depth = places
    row_step, place_step, ahead, ahead_step = steps
    for place in range(count):
        if ahead_step:
            for row in range(rows):
                fetch(ahead, row * ahead_step + place * LANES)
        patch, weight = shifted(inputs, starts[place]), shifted(weights, place * place_step)
        a = b = c = d = e = f = splat(0, LANES)
        for tap in range(depth):
            samples = load(patch, taps[tap], LANES)
            a = fma(weight[0], samples, a)
            if rows > 1:
                b = fma(weight[row_step], samples, b)
            if rows > 2:
                c = fma(weight[2 * row_step], samples, c)
            if rows > 3:
                d = fma(weight[3 * row_step], samples, d)
            if rows > 4:
                e = fma(weight[4 * row_step], samples, e)
            if rows > 5:
                f = fma(weight[5 * row_step], samples, f)
            weight = shifted(weight, 1)
        store(sums, place * LANES, a)
        if rows > 1:
            store(sums, (count + place) * LANES, b)
        if rows > 2:
            store(sums, (2 * count + place) * LANES, c)
        if rows > 3:
            store(sums, (3 * count + place) * LANES, d)
        if rows > 4:
            store(sums, (4 * count + place) * LANES, e)
        if rows > 5:
            store(sums, (5 * count + place) * LANES, f)
