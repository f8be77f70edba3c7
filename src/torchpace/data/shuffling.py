"""The order that torch's `RandomSampler` gives, worked out only as far as it is read."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import RandomSampler

_MOST_SAMPLES = 2**32 // 20  # from here on, `randperm` draws 64 bits a swap
_CHUNK = 4096
_SWAPPED_IN_PYTHON = 128  # one in this many places; beyond that `randperm` is quicker


def shuffled(sampler: RandomSampler) -> Iterator[Iterator[int] | list[int]]:
    """In pieces, for a sampler without replacement. Every draw falls when torch's would."""
    size, generator = len(sampler.data_source), sampler.generator
    is_private = generator is None
    if is_private:
        seed = int(torch.empty((), dtype=torch.int64).random_().item())
        generator = torch.Generator().manual_seed(seed)
    for number in range(sampler.num_samples // size):
        done = 0
        if is_private and number == 0 and size < _MOST_SAMPLES:
            done = size // _SWAPPED_IN_PYTHON
            yield _first_places(seed, size, done)
        yield from _chunks(torch.randperm(size, generator=generator)[done:])
    # torch shuffles once more even when it wants none of it, which only a user's generator shows.
    if (rest := sampler.num_samples % size) or not is_private:
        yield from _chunks(torch.randperm(size, generator=generator)[:rest])


def _first_places(seed: int, size: int, count: int) -> Iterator[int]:
    """`randperm` swaps each place in turn with a later one, so k places take only k draws."""
    draws = np.random.RandomState(seed & 0xFFFFFFFF).randint(2**32, size=count, dtype=np.uint32)
    moved: dict[int, int] = {}
    for place, draw in enumerate(draws.tolist()):
        other = place + draw % (size - place)
        chosen, moved[other] = moved.get(other, other), moved.get(place, place)
        yield chosen


def _chunks(order: torch.Tensor) -> Iterator[list[int]]:
    for start in range(0, len(order), _CHUNK):
        yield order[start : start + _CHUNK].tolist()
