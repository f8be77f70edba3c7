"""Bernoulli draws from torch's CPU generator, a Mersenne Twister, 624 words at a time."""

import math

import numpy as np

from torchpace.ops.native import (
    Floats,
    Int32,
    Pointer,
    external,
    inline,
    kernel,
    override,
    pointer,
    stack_array,
)
from torchpace.ops.tensors import FLOAT32, Tensor, floats, has_dtype, is_dense, numel

Words = Pointer[np.uint32]
_WORDS, _SHIFT = 624, 397
# Bytes into a CPUGeneratorImpl, and then words into its engine.
_MUTEX, _ENGINE = 16, 80
_LEFT, _NEXT, _STATE = 2, 4, 5
_u32 = np.uint32

_default_generator = external("_ZN2at6detail22getDefaultCPUGeneratorEv", Pointer[np.int64])
_current_seed = external("_ZNK2at16CPUGeneratorImpl12current_seedEv", int, int)
_lock = external("pthread_mutex_lock", Int32, int)
_unlock = external("pthread_mutex_unlock", Int32, int)


@inline
def _twisted(word: np.uint32, following: np.uint32, far: np.uint32) -> np.uint32:
    joined = _u32(word & _u32(0x80000000)) | _u32(following & _u32(0x7FFFFFFF))
    return _u32(far ^ _u32(joined >> _u32(1)) ^ _u32(_u32(following & _u32(1)) * _u32(0x9908B0DF)))


@inline
def _advance(state: Words) -> None:
    for n in range(_WORDS - _SHIFT):
        state[n] = _twisted(state[n], state[n + 1], state[n + _SHIFT])
    for n in range(_SHIFT - 1):
        at = n + _WORDS - _SHIFT
        state[at] = _twisted(state[at], state[at + 1], state[n])
    state[_WORDS - 1] = _twisted(state[_WORDS - 1], state[0], state[_SHIFT - 1])


@inline
def _tempered(word: np.uint32) -> np.uint32:
    word = _u32(word ^ _u32(word >> _u32(11)))
    word = _u32(word ^ _u32(word << _u32(7)) & _u32(0x9D2C5680))
    word = _u32(word ^ _u32(word << _u32(15)) & _u32(0xEFC60000))
    return _u32(word ^ _u32(word >> _u32(18)))


@kernel
def _draw(engine: Words, mask: Floats, count: int, limit: int) -> None:
    """Each draw is the low 53 bits of two words, of which the first is the higher."""
    state, words = engine + _STATE, stack_array(626, np.uint32)
    used, done, held = _WORDS + 1 - int(np.int64(engine[_LEFT])), 0, 0
    while done < count:
        if used == _WORDS:
            _advance(state)
            used = 0
        taken = min(_WORDS - used, 2 * (count - done) - held)
        for n in range(taken):
            words[held + n] = _tempered(state[used + n])
        pairs, held = divmod(held + taken, 2)
        both = pointer(words, np.int64)
        for n in range(pairs):
            mask[done + n] = ((both[n] & 0x1FFFFF) << 32 | (both[n] >> 32) & 0xFFFFFFFF) < limit
        words[0] = words[2 * pairs]
        used, done = used + taken, done + pairs
    engine[_LEFT], engine[_NEXT] = _WORDS + 1 - used, used


@override("_ZN2at6native10bernoulli_ERNS_6TensorEdSt8optionalINS_9GeneratorEE")
def bernoulli_(mask: Tensor, chance: float, optional_generator: Pointer[np.int64]) -> bool:
    # Stock fills a permuted tensor in the order of its memory.
    if not (has_dtype(mask, FLOAT32) and is_dense(mask) and 0 <= chance <= 1):
        return False
    default = _default_generator()[0]
    generator = optional_generator[0] if optional_generator[1] & 1 else default
    is_for_cpu = generator and pointer(generator, np.int64)[0] == pointer(default, np.int64)[0]
    # The engine starts with its seed. Where that is elsewhere, torch has changed the layout.
    if not is_for_cpu or pointer(generator + _ENGINE, np.int64)[0] != _current_seed(generator):
        return False
    engine = pointer(generator + _ENGINE, np.uint32)
    _lock(generator + _MUTEX)
    is_sound = engine[_LEFT] == 1 or engine[_LEFT] + engine[_NEXT] == _WORDS + 1
    if is_sound:
        _draw(engine, floats(mask), numel(mask), math.ceil(chance * 2.0**53))
    _unlock(generator + _MUTEX)
    return is_sound
