"""Computes layer normalisation and its gradients a row at a time, while the row is in the cache.

## What it does

Stock torch keeps running moments, which costs more than reading a short row twice.

## When it applies

To contiguous float32 tensors, on Linux, on an AMD CPU with AVX2.

## Falls back

For other types and layouts.
"""

import torch
import torch.nn.functional as F

from torchpace.speedups.engine.overrides import on_amd, register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    inputs = torch.randn(3, 7, 50), torch.randn(50), torch.randn(50)
    return with_gradients(lambda x, weight, bias: F.layer_norm(x, [50], weight, bias), *inputs)


register_overrides(
    "layer-norm", Exactness.ROUNDING, "torchpace.ops.layer_norm", example=_example, applies=on_amd
)
