"""Normal noise that is a pure function of its coordinates, so any part can be drawn again.

The bits come from Philox 4x32 with seven rounds (Salmon and others, 2011). No operation is
reordered, so every CPU with fused multiply-add draws the same values.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from torchpace.ops.jit import helper, kernel
from torchpace.ops.simd import REGISTER_WIDTH, floats, fma, load, shifted, sqrt, store

_COUNTERS = 32
_WORDS = 4 * _COUNTERS
BLOCK = 2 * _WORDS
_WIDTH = 4 * REGISTER_WIDTH  # enough independent chains of arithmetic to keep a core busy
_LN_2 = 0.6931471805599453


@kernel
def draw(
    out: int,
    centre: int,
    size: int,
    key: tuple[int, int, int],
    pairs: tuple[int, int],
    sigma: float,
) -> None:
    """Write a row of sigma times noise for each of `range(*pairs)`.

    Given a `centre`, write two rows for each: the centre plus that, and minus it.
    """
    words, change = np.empty(_WORDS, uint32), np.empty(BLOCK, float32)
    parts = np.empty(4 * _WORDS, float32)
    for pair in range(pairs[0], pairs[1]):
        row = shifted(floats(out), (pair - pairs[0]) * size * (2 if centre else 1))
        for first in range(0, size, BLOCK):
            for index in range(BLOCK):
                change[index] = 0
            _draw_words(words, key, pair, first)
            _add_normals(change, words, parts, float32(sigma))
            plus, minus = shifted(row, first), shifted(row, size + first)
            base = shifted(floats(centre), first)
            for index in range(min(BLOCK, size - first)):
                if centre:
                    plus[index], minus[index] = (
                        base[index] + change[index],
                        base[index] - change[index],
                    )
                else:
                    plus[index] = change[index]


@kernel
def mix(out: int, start: int, stop: int, key: tuple[int, int, int], weights: np.ndarray) -> None:
    """Set `out[start:stop]` to the sum of each pair's noise times its weight.

    `start` is a multiple of BLOCK.
    """
    words, total = np.empty(_WORDS, uint32), np.empty(BLOCK, float32)
    parts = np.empty(4 * _WORDS, float32)
    for first in range(start, stop, BLOCK):
        for index in range(BLOCK):
            total[index] = 0
        for pair in range(len(weights)):
            _draw_words(words, key, pair, first)
            _add_normals(total, words, parts, weights[pair])
        for index in range(min(BLOCK, stop - first)):
            floats(out)[first + index] = total[index]


@helper
def _draw_words(words: Any, key: Any, pair: int, first: int) -> None:
    seed, generation, stream = key
    first = first // BLOCK * _COUNTERS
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
def _add_normals(total: Any, words: Any, parts: Any, weight: Any) -> None:
    """Box and Muller's method: 20 bits of a word give the radius, and 12 the direction."""
    for index in range(_WORDS):
        word = words[index]
        bits = float32(float32(int32(word >> 12)) + float32(0.5)).view(int32)
        parts[index] = int32(bits & 0x7FFFFF | 0x3F800000).view(float32)
        parts[index + _WORDS] = float32(int32(127 + 19 - (bits >> 23)))
        parts[index + 2 * _WORDS] = float32(int32(word & 2047))
        parts[index + 3 * _WORDS] = weight if word & 2048 else -weight
    sums, part = floats(total.ctypes.data), floats(parts.ctypes.data)
    # The polynomials interpolate at Chebyshev points, and are within 1e-4 of their functions.
    for index in range(0, _WORDS, _WIDTH):
        gap, halvings = 2 - load(part, index, _WIDTH), load(part, index + _WORDS, _WIDTH)
        high = fma(0.04571122, gap, -0.005536189)
        fraction = gap * _cubic(gap, 1.000039, 0.2480879, 0.09792325, high)  # -2 log(1 - gap / 2)
        store(part, index, sqrt(fma(halvings, 2 * _LN_2, fraction)))
    for index in range(0, _WORDS, _WIDTH):
        radius = load(part, index, _WIDTH) * load(part, index + 3 * _WORDS, _WIDTH)
        angle = (load(part, index + 2 * _WORDS, _WIDTH) - 1023.5) * (np.pi / 2048)
        square = angle * angle
        sine = fma(fma(0.007626662, square, -0.16602), square, 0.9999115) * angle
        cosine = _cubic(square, 0.9999932, -0.4999118, 0.04148701, -0.001271011)
        store(sums, index, fma(radius, sine, load(sums, index, _WIDTH)))
        store(sums, index + _WORDS, fma(radius, cosine, load(sums, index + _WORDS, _WIDTH)))


@helper(forceinline=True)
def _cubic(x: Any, a: float, b: float, c: float, d: Any) -> Any:
    return fma(fma(fma(d, x, c), x, b), x, a)
