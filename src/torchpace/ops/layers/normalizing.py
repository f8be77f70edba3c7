"""Batch normalisation while training, for contiguous float32 tensors.

An image is read as one row of columns, several channels long, so that small maps fill vectors as
well as large ones do. Sums are kept in float64.
"""

import math
from typing import Any

import numba
import numpy as np
import torch

from torchpace.ops.jit import helper, kernel, pointer
from torchpace.ops.team import Team, current_team, on_team, share

_COLUMNS = 512  # at a time, so that their sums stay in the nearest cache
_ELEMENTS_FOR_A_TEAM = 1 << 14


@helper(inline="always")
def _floats(address: int, start: int, count: int) -> Any:
    return numba.carray(pointer(address + 4 * start), count, np.float32)


@helper
def _spread(values: Any, columns: Any, start: int, count: int, positions: int) -> None:
    """Give each of `count` columns, from `start` on, the value of its channel."""
    for channel in range(start // positions, (start + count - 1) // positions + 1):
        run = columns[max(channel * positions - start, 0) : (channel + 1) * positions - start]
        for n in range(len(run)):
            run[n] = values[channel]


@helper(fastmath={"reassoc"})
def _gather(totals: Any, columns: Any, start: int, count: int, positions: int) -> None:
    for channel in range(start // positions, (start + count - 1) // positions + 1):
        first, last = channel * positions - start, (channel + 1) * positions - start
        run, total = columns[max(first, 0) : min(last, count)], 0.0
        for n in range(len(run)):
            total += run[n]
        totals[channel] += total


@helper(fastmath={"contract"})
def _add_up(shape: Any, span: int, maps: int, gradient: int, centres: Any, totals: Any) -> None:
    """With d = maps - centre, each channel's sums of d and d * d, or of gradient and that * d."""
    images, channels, positions = shape
    centre, sums = np.empty(_COLUMNS), np.empty((2, _COLUMNS))
    plain, products = sums[0], sums[1]
    for start in range(0, span, _COLUMNS):
        count = min(_COLUMNS, span - start)
        _spread(centres, centre, start, count, positions)
        sums.fill(0)
        for at in range(start, start + images * channels * positions, channels * positions):
            row, other = _floats(maps, at, count), _floats(gradient, at, count)
            for n in range(count):
                offset = row[n] - centre[n]
                factor = np.float64(other[n]) if gradient else offset
                plain[n] += factor
                products[n] += factor * offset
        _gather(totals[0], plain, start, count, positions)
        _gather(totals[1], products, start, count, positions)


@helper(fastmath={"contract"})
def _write(shape: Any, span: int, maps: int, gradient: int, result: int, terms: Any) -> None:
    """(maps - centre) * slope + level, and for a gradient, (gradient - that) * scale."""
    images, channels, positions = shape
    columns = np.empty((4, _COLUMNS), np.float32)
    centre, slope, level, scale = columns[0], columns[1], columns[2], columns[3]
    for start in range(0, span, _COLUMNS):
        count = min(_COLUMNS, span - start)
        for term in range(4 if gradient else 3):
            _spread(terms[term], columns[term], start, count, positions)
        for at in range(start, start + images * channels * positions, channels * positions):
            row, other = _floats(maps, at, count), _floats(gradient, at, count)
            written = _floats(result, at, count)
            for n in range(count):
                line = (row[n] - centre[n]) * slope[n] + level[n]
                written[n] = (other[n] - line) * scale[n] if gradient else line


@helper
def _work(
    member: int, members: int, shape: Any, addresses: Any, momentum: float, eps: float
) -> None:
    maps, gradient, result, weight, bias, mean, spread, first_out, second_out = addresses
    images, channels, positions = shape
    size, step = images * positions, max(1, _COLUMNS // positions)
    terms, totals = np.empty((4, step), np.float32), np.empty((2, step))
    means, inverse_deviations = _floats(mean, 0, channels), _floats(spread, 0, channels)
    firsts, seconds = _floats(first_out, 0, channels), _floats(second_out, 0, channels)
    first, last = share(channels, member, members)
    for start in range(first, last, step):
        count, at = min(step, last - start), 4 * start * positions
        for n in range(count):
            # Any value near the mean keeps the squares from cancelling.
            near = means[start + n] if gradient else _floats(maps + at, n * positions, 1)[0]
            terms[0, n] = near if gradient or math.isfinite(near) else 0
        totals.fill(0)
        own_gradient = gradient + at if gradient else 0
        _add_up(shape, count * positions, maps + at, own_gradient, terms[0], totals)
        for n in range(count):
            c, average, moment = start + n, totals[0, n] / size, totals[1, n] / size
            gain = _floats(weight, c, 1)[0] if weight else np.float32(1)
            if gradient:
                inverse: float = np.float64(inverse_deviations[c])
                firsts[c], seconds[c] = totals[1, n] * inverse, totals[0, n]
                terms[1, n], terms[2, n] = moment * inverse * inverse, average
                terms[3, n] = inverse * gain
                continue
            variance, exact_mean = max(moment - average * average, 0.0), terms[0, n] + average
            inverse = 1 / math.sqrt(variance + eps)
            means[c], inverse_deviations[c] = exact_mean, inverse
            terms[0, n], terms[1, n] = exact_mean, inverse * gain
            terms[2, n] = _floats(bias, c, 1)[0] if bias else 0
            if first_out:
                firsts[c] = momentum * exact_mean + (1 - momentum) * firsts[c]
                seconds[c] = momentum * variance * size / (size - 1) + (1 - momentum) * seconds[c]
        if result:
            _write(shape, count * positions, maps + at, own_gradient, result + at, terms)


@kernel
def _normalize(team: Team, shape: Any, addresses: Any, momentum: float, eps: float) -> None:
    on_team(team, _work, (shape, addresses, momentum, eps))


def normalize(
    maps: torch.Tensor, *tensors: torch.Tensor | None, momentum: float, eps: float
) -> None:
    """`tensors` are the gradient, result, weight, bias, mean and inverse deviation, and two more.

    Without a gradient, this is the forward pass, and those two are the running mean and variance.
    With one, they receive the gradients of the weight and of the bias.
    """
    images, channels = maps.shape[:2]
    team = current_team() if maps.numel() >= _ELEMENTS_FOR_A_TEAM else Team()
    addresses = tuple([0 if each is None else each.data_ptr() for each in (maps, *tensors)])
    shape = (images, channels, maps.numel() // (images * channels))
    _normalize(team, shape, addresses, float(momentum), float(eps))
