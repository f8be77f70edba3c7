"""Bernoulli draws from torch's CPU generator, a Mersenne Twister, 624 words at a time."""

import math
from typing import Any

import numba
import numpy as np
import torch

from torchpace.ops.jit import helper, kernel, pointer

_WORDS, _SHIFT = 624, 397
# Places in the generator's state, read as 64-bit values. LEFT is in the low half of its own.
_LEFT, _NEXT, _STATE = 1, 2, 3
_u32 = np.uint32


@helper(forceinline=True)
def _twisted(word: Any, following: Any, far: Any) -> Any:
    joined = _u32(word & _u32(0x80000000)) | _u32(following & _u32(0x7FFFFFFF))
    return _u32(far ^ _u32(joined >> _u32(1)) ^ _u32(_u32(following & _u32(1)) * _u32(0x9908B0DF)))


@helper(forceinline=True)
def _advance(state: Any) -> None:
    for n in range(_WORDS - _SHIFT):
        state[n] = _twisted(state[n], state[n + 1], state[n + _SHIFT])
    for n in range(_SHIFT - 1):
        at = n + _WORDS - _SHIFT
        state[at] = _twisted(state[at], state[at + 1], state[n])
    state[_WORDS - 1] = _twisted(state[_WORDS - 1], state[0], state[_SHIFT - 1])


@helper(forceinline=True)
def _tempered(word: Any) -> Any:
    word = _u32(word ^ _u32(word >> _u32(11)))
    word = _u32(word ^ _u32(word << _u32(7)) & _u32(0x9D2C5680))
    word = _u32(word ^ _u32(word << _u32(15)) & _u32(0xEFC60000))
    return _u32(word ^ _u32(word >> _u32(18)))


@kernel
def _draw(state_address: int, mask_address: int, count: int, limit: int) -> None:
    """Each draw is the low 53 bits of two words, of which the first is the higher."""
    saved = numba.carray(pointer(state_address), _STATE + _WORDS, np.int64)
    mask = numba.carray(pointer(mask_address), count, np.float32)
    state, words = np.empty(_WORDS, _u32), np.empty(_WORDS + 1, _u32)
    for n in range(_WORDS):
        state[n] = saved[_STATE + n]
    used, done, held = _WORDS + 1 - (saved[_LEFT] & 0xFFFFFFFF), 0, 0
    while done < count:
        if used == _WORDS:
            _advance(state)
            used = 0
        taken = min(_WORDS - used, 2 * (count - done) - held)
        fresh, ready, drawn = state[used:], words[held:], mask[done:]
        for n in range(taken):
            ready[n] = _tempered(fresh[n])
        pairs, held = divmod(held + taken, 2)
        both = numba.carray(pointer(words.ctypes.data), pairs, np.int64)
        for n in range(pairs):
            drawn[n] = ((both[n] & 0x1FFFFF) << 32 | (both[n] >> 32) & 0xFFFFFFFF) < limit
        if held:
            words[0] = words[2 * pairs]
        used, done = used + taken, done + pairs
    saved[_LEFT] = saved[_LEFT] & ~0xFFFFFFFF | _WORDS + 1 - used
    saved[_NEXT] = used
    for n in range(_WORDS):
        saved[_STATE + n] = state[n]


def fill_mask(mask: torch.Tensor, chance: float, state: torch.Tensor) -> None:
    """Fill a dense float32 tensor with ones and zeros, and advance `state` past those draws."""
    _draw(state.data_ptr(), mask.data_ptr(), mask.numel(), math.ceil(chance * 2**53))
