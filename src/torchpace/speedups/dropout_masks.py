"""Draws dropout's masks on the CPU in bulk: the same masks, and the same generator state after.

## What it does

Stock torch asks its Mersenne Twister for one number at a time, which can be a third of a
transformer's step. Here the twister's 624 words are renewed, tempered and compared in vectors.

## When it applies

To `bernoulli_` with one probability on dense float32 tensors, on Linux, on an x86 CPU with AVX2.
Dropout of every kind, attention and stochastic depth all call it.

## Falls back

For other types, and on builds of torch that draw masks with MKL.
"""

import torch

from torchpace.speedups.engine.overrides import register_overrides
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    return [
        torch.empty(30, 50).T.bernoulli_(0.3),
        torch.empty(9).bernoulli_(generator=_generator()),
    ]


def _stock_draws_from_the_twister() -> bool:
    """Some builds have MKL draw their masks."""
    mask = torch.empty(64, dtype=torch.float32, device="cpu").bernoulli_(generator=_generator())
    uniform = torch.rand(64, dtype=torch.float64, device="cpu", generator=_generator())
    return mask.tolist() == [value < 0.5 for value in uniform.tolist()]


def _generator() -> torch.Generator:
    return torch.Generator("cpu").manual_seed(1)


register_overrides(
    "dropout-masks",
    Exactness.IDENTICAL,
    "torchpace.ops.mt19937",
    example=_example,
    applies=_stock_draws_from_the_twister,
)
