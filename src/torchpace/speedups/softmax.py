"""Computes `softmax` and `log_softmax`, and so cross-entropy, with a quicker exponential.

## What it does

Each row is finished while it is in the cache, forward and backward. A probability below 1e-38
becomes 0.

## When it applies

Over the last axis of contiguous float32 tensors, on Linux, on an AMD CPU with AVX2.

## Falls back

For other axes, types and layouts.
"""

import torch

from torchpace.speedups.engine.overrides import on_amd, register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    return with_gradients(lambda x: x.softmax(-1) * x.log_softmax(1), torch.randn(30, 50))


register_overrides(
    "softmax", Exactness.ROUNDING, "torchpace.ops.softmax", example=_example, applies=on_amd
)
