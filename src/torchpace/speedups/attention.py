"""Computes `scaled_dot_product_attention` and its gradients a head at a time.

## What it does

A head's keys are packed once, a block of scores stays in the cache, and what a causal mask hides is
not computed. `nn.MultiheadAttention` and the transformer layers call this operator.

## When it applies

In float32, with up to 2,048 keys and any additive, boolean or causal mask, on Linux, on an AMD CPU
with AVX2.

## Falls back

With fewer heads in the batch than threads, and with grouped queries. With dropout torch does not
use this operator, and its parts gain from `linear-layers`, `softmax` and `dropout-masks`.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention

from torchpace.speedups.engine.overrides import on_amd, register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    joined, mask = torch.randn(2, 9, 3, 2, 8).permute(2, 0, 3, 1, 4), torch.randn(9, 9)
    return [
        *with_gradients(
            lambda q, k, v: scaled_dot_product_attention(q, k, v, is_causal=True), *joined
        ),
        *with_gradients(
            lambda q, k, v: scaled_dot_product_attention(q, k, v, mask, scale=0.3),
            *joined.contiguous(),
        ),
    ]


register_overrides(
    "attention", Exactness.ROUNDING, "torchpace.ops.attention", example=_example, applies=on_amd
)
