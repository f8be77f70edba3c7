"""Multiplies matrices with our own kernel on AMD CPUs, where torch's MKL is slow.

## What it does

It takes every float32 and float64 product where torch calls BLAS: `nn.Linear`, `mm`, `addmm`,
`bmm`, and those inside attention and the recurrent cells, forward and backward.

## When it applies

On Linux, on an AMD CPU with AVX2.

## Falls back

For a product with a vector, for a large result summed from fewer than 16 terms, and for other
types.
"""

import torch

from torchpace.speedups.engine.overrides import on_amd, register_overrides
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    left, right = torch.randn(3, 70, 90), torch.randn(3, 50, 90)
    return [left[0] @ right[0].T, left @ right.mT, left.double() @ right.double().mT]


register_overrides(
    "linear-layers", Exactness.ROUNDING, "torchpace.ops.blas", example=_example, applies=on_amd
)
