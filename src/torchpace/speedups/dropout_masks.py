"""Draws dropout's masks on the CPU in bulk: the same masks, and the same generator state after.

## What it does

Stock torch asks its Mersenne Twister for one number at a time, which can be a third of a
transformer's step. Here the twister's 624 words are renewed, tempered and compared in vectors.

## When it applies

To `bernoulli_` with one probability on dense float32 tensors, on an x86 CPU with AVX2, from torch
2.9. Dropout of every kind, attention and stochastic depth all call it. The kernel is compared with
stock before its first use.

## Falls back

For small masks and other dtypes, on builds of torch that draw masks with MKL, and when another
thread draws at the same time.
"""

import functools
import threading
from typing import Any

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.operators.compiled import kernels_saving, override

FEWEST_ELEMENTS = 2048
_SAVED_US = 0.005  # for each element
_STATE_BYTES = 5056


@register("dropout-masks", Exactness.IDENTICAL, example=None)
def install(speedup: Speedup) -> None:
    mask = _stock_mask(64, _generator())
    uniform = torch.rand(64, dtype=torch.float64, device="cpu", generator=_generator())
    if mask.tolist() == [value < 0.5 for value in uniform.tolist()]:  # not so with MKL
        override(speedup, **{"bernoulli_.float": _bernoulli})


def _bernoulli(
    mask: torch.Tensor, chance: float = 0.5, *, generator: torch.Generator | None = None
) -> torch.Tensor:
    count, generator = mask.numel(), generator or torch.default_generator
    if count < FEWEST_ELEMENTS or mask.dtype is not torch.float32 or not 0 <= chance <= 1:
        raise Unsupported
    # Stock fills a permuted tensor in the order of its memory.
    if not (mask.is_contiguous() or torch.ops.aten.is_non_overlapping_and_dense.default(mask)):
        raise Unsupported
    kernels = kernels_saving(count * _SAVED_US)
    if generator.device.type != "cpu" or not _draws_as_stock(kernels):
        raise Unsupported("an unknown generator")
    state = generator.get_state()
    before = state.clone() if threading.active_count() > 1 else None
    kernels.fill_mask(mask, chance, state)
    if before is not None and not before.equal(generator.get_state()):
        raise Unsupported
    generator.set_state(state)
    return mask


@functools.cache
def _draws_as_stock(kernels: Any) -> bool:
    generator = _generator()
    state = generator.get_state()
    if state.numel() != _STATE_BYTES:
        return False
    expected = _stock_mask(1000, generator)
    kernels.fill_mask(mask := torch.empty_like(expected), 0.5, state)
    return mask.equal(expected) and state.equal(generator.get_state())


def _generator() -> torch.Generator:
    return torch.Generator("cpu").manual_seed(1)


def _stock_mask(count: int, generator: torch.Generator) -> torch.Tensor:
    return torch.empty(count, dtype=torch.float32, device="cpu").bernoulli_(generator=generator)
