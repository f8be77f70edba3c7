"""Random numbers for kernels: SplitMix64, whose whole state is one integer in memory."""

import math
from typing import Any

from numba import int64, uint64

from torchpace.ops.jit import routine


@routine
def chance(state: Any) -> float:
    """Uniform on [0, 1)."""
    state[0] = uint64(state[0]) + uint64(0x9E3779B97F4A7C15)
    bits = uint64(state[0])
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((bits ^ (bits >> uint64(31))) >> uint64(11)) * 2.0**-53


@routine
def between(state: Any, low: float, high: float) -> float:
    return low + (high - low) * chance(state)


@routine
def below(state: Any, count: int) -> int:
    return int(chance(state) * count)


@routine
def normal(state: Any) -> float:
    return math.sqrt(-2 * math.log(1 - chance(state))) * math.cos(2 * math.pi * chance(state))
