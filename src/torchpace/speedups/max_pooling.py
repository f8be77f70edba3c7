"""Computes `max_pool2d` on the CPU for several maps at once.

## What it does

Stock torch takes one contiguous map at a time, and branches on every element. Here each SIMD lane
holds one map. Values and indices are those of stock torch, with ties and NaN too, so the backward
pass is stock. `max_pool1d` gains too while training, as torch then computes it by `max_pool2d`.

## When it applies

To contiguous float32 maps of up to 512x512, with any window, on Linux, on an x86 CPU with AVX2.

## Falls back

For other types, for channels-last, where stock is vectorised already, and for fewer than eight maps
to a thread.
"""

import torch
import torch.nn.functional as F

from torchpace.speedups.engine.overrides import register_overrides
from torchpace.speedups.engine.registry import Exactness


def _example() -> tuple[torch.Tensor, torch.Tensor]:
    maps = torch.randn(3, 5, 11, 14).relu()
    return F.max_pool2d(maps, (3, 2), (2, 1), (1, 0), (1, 2), ceil_mode=True, return_indices=True)


register_overrides("max-pooling", Exactness.IDENTICAL, "torchpace.ops.max_pool", example=_example)
