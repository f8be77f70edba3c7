"""Computes batch normalisation and its gradients with a compiled kernel, while training.

## What it does

Stock torch takes its statistics one map at a time, which leaves most of a vector empty on small
maps, and reads the batch three times. Here the mean and the variance come from one reading, in
float64, and each group of channels is finished while it is in the cache.

## When it applies

To contiguous float32 batches of features or of maps, on Linux, on an x86 CPU with AVX2.

## Falls back

In evaluation mode, for other types, for channels-last, and for fewer channels than threads.
"""

import torch
import torch.nn.functional as F

from torchpace.speedups.engine.overrides import register_overrides, with_gradients
from torchpace.speedups.engine.registry import Exactness


def _example() -> list[torch.Tensor]:
    mean, variance = torch.randn(5), torch.rand(5)
    inputs = torch.randn(4, 5, 6, 7), torch.randn(5), torch.randn(5)
    results = with_gradients(
        lambda x, weight, bias: F.batch_norm(x, mean, variance, weight, bias, True), *inputs
    )
    return [*results, mean, variance]


register_overrides("batch-norm", Exactness.ROUNDING, "torchpace.ops.batch_norm", example=_example)
