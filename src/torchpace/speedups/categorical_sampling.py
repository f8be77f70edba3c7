"""Normalises and samples a small `Categorical` with one kernel each.

## What it does

`logsumexp` and `multinomial` are each a dozen operators in stock, whose overhead is all that a
policy's few numbers cost. The draws and the generator's state stay stock's.

## When it applies

On Linux, to a contiguous float32 tensor of up to 2,048 elements: `logsumexp` over its last
dimension, and `multinomial` with one sample a row from the default generator.

## Falls back

For anything else, and for weights that stock refuses.
"""

import torch

from torchpace.speedups.engine.overrides import register_overrides
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    policy = torch.distributions.Categorical(logits=torch.randn(50, 7))
    return [policy.logits, policy.sample(), torch.get_rng_state()]


register_overrides(
    "categorical-sampling", Exactness.ROUNDING, "torchpace.ops.categorical", example=_example
)
