"""Shuffle only as much of a dataset as the loader goes on to read.

## What it does

With `shuffle=True`, torch shuffles every index and turns it into a Python number before the first
batch, and does it all again after the last. A script that calls `next(iter(loader))` at each step
pays for that each time. This works out the first indices from their own draws, and the rest when
they are wanted. The order and the state of every generator are the same.

## When it applies

To `shuffle=True`, or a `RandomSampler` without replacement, over 8,192 or more samples.

## Falls back

Under a default device other than the CPU.
"""

from collections.abc import Callable, Iterator

import torch
from torch.utils.data import RandomSampler

from torchpace.boot import torch_private
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register

_FEWEST_SAMPLES = 8192


def _example() -> object:
    own = torch.Generator().manual_seed(1)
    samplers = [RandomSampler(range(_FEWEST_SAMPLES), generator=one) for one in (None, own)]
    return [torch.tensor(list(sampler)) for sampler in samplers], own.get_state()


@register("shuffling", Exactness.IDENTICAL, example=_example)
def install(speedup: Speedup) -> None:
    def indices(stock: Callable[..., Iterator[int]], sampler: RandomSampler) -> Iterator[int]:
        # A generator, as torch's is, so nothing is read or drawn before the first index is wanted.
        is_plain = not (sampler.replacement or torch_private.is_function_mode_enabled())
        if not is_plain or len(sampler.data_source) < _FEWEST_SAMPLES:
            yield from stock(sampler)
            return
        from torchpace.data.shuffling import shuffled

        speedup.applied()
        for piece in shuffled(sampler):
            yield from piece

    speedup.around(RandomSampler, "__iter__", indices)
