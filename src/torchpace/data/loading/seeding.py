"""Seed every generator that a dataset may draw from, once for each batch."""

import _random
import ctypes
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

_numpy: Any = np.random  # its stubs lack the bit generator's getter and setter
GENERATOR_TYPES = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_MOST_OWN_GENERATORS = 64  # more than that are the samples' own, not the dataset's
_python: Any = random.random.__self__  # type: ignore[attr-defined]
# Its state as opaque bytes: `getstate` and `setstate` take longer than a small batch does.
_python_state = (
    ctypes.c_char * (_random.Random.__basicsize__ - object.__basicsize__)
).from_address(id(_python) + object.__basicsize__)


def batch_seed(*coordinates: int) -> int:
    return hash(coordinates) & (2**63 - 1)  # unlike a string's, the same in every process


class Seeder:
    def __init__(self, found: Sequence[Any]) -> None:
        """`found` are generators that the dataset holds; each worker would repeat their draws."""
        shared = (torch.default_generator, _python, np.random.rand.__self__)  # type: ignore[attr-defined]
        own = [one for one in found if not any(one is other for other in shared)]
        self._own = own if len(own) <= _MOST_OWN_GENERATORS else []
        self._numpy_bits = np.random.MT19937(0)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed >> 31)  # torch takes the low bits, for the same algorithm
        for number, generator in enumerate(self._own):
            _seed(generator, batch_seed(seed, number))

    def call(self, seed: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` under `seed`, and leave every generator as the training had it."""
        torch_state, python_state = torch.default_generator.get_state(), _python_state.raw
        spare_normal = _python.gauss_next
        own_states = list(map(_state_of, self._own))
        numpy_bits = _numpy.get_bit_generator()
        try:
            _numpy.set_bit_generator(self._numpy_bits)  # copying its state takes 90 us
            self.seed(seed)
            return function(*arguments)
        finally:
            torch.default_generator.set_state(torch_state)
            _python_state.raw, _python.gauss_next = python_state, spare_normal
            _numpy.set_bit_generator(numpy_bits)
            for generator, state in zip(self._own, own_states):
                _restore(generator, state)


def drop_spare_normal() -> None:
    """`Seeder.call` loses the second of NumPy's pair of normal draws. So must a batch from a
    worker, or the training's own draws would depend on where its batches were made."""
    _numpy.set_bit_generator(_numpy.get_bit_generator())


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed >> 31)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
