"""Computes GELU, SiLU, `exp`, `log`, `tanh`, `sqrt` and binary cross-entropy in SIMD registers.

## What it does

On AMD CPUs torch's MKL takes a slow route for elementary functions. Ours are within 1.2 ulp.
GELU's gradient takes one exponential, and `binary_cross_entropy` is vectorised.

## When it applies

To dense float32 tensors, on Linux, on an AMD CPU with AVX2.

## Falls back

For other types, for operands that are laid out differently, and for a weighted or unreduced loss.
"""

import torch
import torch.nn.functional as F

from torchpace.speedups.engine.overrides import on_amd, register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    def mixed(x: torch.Tensor) -> torch.Tensor:
        positive = F.gelu(x).exp() + F.gelu(x, approximate="tanh").square().add(1).sqrt()
        return F.binary_cross_entropy(F.silu(positive.log()).tanh().sigmoid(), torch.ones_like(x))

    return with_gradients(mixed, torch.randn(30, 50))


register_overrides(
    "elementwise",
    Exactness.ROUNDING,
    "torchpace.ops.elementwise",
    "torchpace.ops.vector_maths",
    example=_example,
    applies=on_amd,
)
