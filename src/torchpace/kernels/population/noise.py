"""Normal noise that is a pure function of its coordinates, so any part can be drawn again.

The bits come from Philox 4x32 with seven rounds (Salmon and others, 2011). No operation is fused
or reordered, so every CPU draws the same values.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32, int32, uint32, uint64

from torchpace.kernels.jit import helper, kernel, pointer

_COUNTERS = 32
_WORDS = 4 * _COUNTERS
BLOCK = 2 * _WORDS


@kernel
def mix(
    out: int,
    size: int,
    start: int,
    stop: int,
    seed: int,
    generation: int,
    stream: int,
    first_pair: int,
    weights: np.ndarray,
) -> None:
    """Fill `out[row, start:stop]` with a sum of the noise of consecutive pairs, one per weight.

    `out` is [rows, size], `weights` is [rows, terms], and `start` is a multiple of BLOCK.
    """
    rows, terms = weights.shape
    table = numba.carray(pointer(out), (rows, size), float32)
    words, total = np.empty(_WORDS, uint32), np.empty(BLOCK, float32)
    for row in range(rows):
        for first in range(start, stop, BLOCK):
            total[:] = 0
            for term in range(terms):
                pair = first_pair + row * terms + term
                _draw_words(words, seed, first // BLOCK * _COUNTERS, stream, pair, generation)
                _add_normals(total, words, weights[row, term])
            part = table[row, first : min(first + BLOCK, stop)]
            for index in range(len(part)):
                part[index] = total[index]


@helper
def _draw_words(words: Any, seed: int, first: int, stream: int, pair: int, generation: int) -> None:
    for counter in range(_COUNTERS):
        a, b, c, d = uint32(first + counter), uint32(stream), uint32(pair), uint32(generation)
        for number in range(7):
            left, right = uint64(a) * uint64(0xD2511F53), uint64(c) * uint64(0xCD9E8D57)
            a = uint32(uint32(right >> uint64(32)) ^ b ^ uint32(seed + number * 0x9E3779B9))
            c = uint32(uint32(left >> uint64(32)) ^ d ^ uint32((seed >> 32) + number * 0xBB67AE85))
            b, d = uint32(right), uint32(left)
        words[counter], words[counter + _COUNTERS] = a, b
        words[counter + 2 * _COUNTERS], words[counter + 3 * _COUNTERS] = c, d


@helper
def _add_normals(total: Any, words: Any, weight: Any) -> None:
    """Box and Muller's method: 20 bits of a word give the radius, and 12 the direction."""
    for index in range(_WORDS):
        word = words[index]
        uniform = (float32(int32(word >> 12)) + float32(0.5)) * float32(2.0**-20)
        radius = np.sqrt(float32(-2) * _log(uniform)) * (weight if word & 2048 else -weight)
        angle = (float32(int32(word & 2047)) - float32(1023.5)) * float32(np.pi / 2048)
        square = angle * angle
        sine = _series(square, 1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880) * angle
        cosine = _series(square, 1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320)
        total[index] += radius * sine
        total[index + _WORDS] += radius * cosine


@helper
def _log(value: Any) -> Any:
    """The series stops short, so the result stays below zero for any value below one."""
    bits = float32(value).view(int32)
    mantissa = int32(bits & 0x7FFFFF | 0x3F800000).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    fraction = _series(ratio * ratio, 2, 2 / 3, 2 / 5, 2 / 7, 2 / 9) * ratio
    return float32(int32((bits >> 23) - 127)) * float32(0.6931471805599453) + fraction


@helper
def _series(x: Any, a: float, b: float, c: float, d: float, e: float) -> Any:
    return float32(a) + x * (float32(b) + x * (float32(c) + x * (float32(d) + x * float32(e))))
