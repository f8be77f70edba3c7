"""An item's random numbers: those that torch's CPU generator is about to give, or a seed's."""

import math

import numpy as np
from numba import float32, uint64

from torchpace.ops.native import kernel, pointer
from torchpace.vision.kernels.structs import DIFFERS, Item, Range

# torch's Mersenne Twister, as `Generator.get_state` gives it, read as 64-bit words.
_LEFT, _NEXT, _STATE = 1, 2, 3
_STATE_WORDS, _SHIFT = 624, 397


@kernel
def splitmix(seed: int, index: int) -> int:
    """One of the 64-bit numbers of a SplitMix64 stream."""
    bits = uint64(seed) + uint64(index + 1) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> uint64(31))))


@kernel
def _twister_word(item: Item) -> int:
    """Only reads the state, and so can see no more than 227 words past its end."""
    header = pointer(item.twister, np.int64)
    state, ahead = header + _STATE, item.words - ((header[_LEFT] & 0xFFFFFFFF) - 1)
    if ahead < 0:
        word = state[header[_NEXT] + item.words]
    elif ahead < _STATE_WORDS - _SHIFT:
        joined = (state[ahead] & 0x80000000) | (state[ahead + 1] & 0x7FFFFFFF)
        word = state[ahead + _SHIFT] ^ (joined >> 1) ^ (joined & 1) * 0x9908B0DF
    else:
        word, item.problem = 0, DIFFERS
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@kernel
def next_word(item: Item) -> int:
    word = _twister_word(item) if item.twister else splitmix(item.seed, item.words) & 0xFFFFFFFF
    item.words, item.last_word = item.words + 1, word
    return word


@kernel
def below(item: Item, count: int) -> int:
    """As `torch.randint`."""
    return next_word(item) % count


@kernel
def between(item: Item, low: float, high: float) -> float:
    """As `Tensor.uniform_` in float32."""
    fraction, span = (next_word(item) & 0xFFFFFF) * 2.0**-24, float32(high) - float32(low)
    offset = fraction * span
    value = float32((offset if item.rounds_once else float32(offset)) + float32(low))
    if item.twister and span and value == float32(high):  # a torch may avoid the open end
        item.problem = DIFFERS
    return float(np.float64(value)) if span or item.twister else low


@kernel
def value_of(item: Item, bounds: Range) -> float:
    return between(item, bounds.low, bounds.high) if bounds.is_drawn else bounds.low


@kernel
def normal(seed: int, index: int) -> float:
    bits = splitmix(seed, index)
    radius, turn = ((bits >> 32 & 0xFFFFFFFF) + 1) * 2.0**-32, (bits & 0xFFFFFFFF) * 2.0**-32
    return math.sqrt(-2 * math.log(radius)) * math.cos(2 * math.pi * turn)
