"""From a plan: lets cuDNN time its convolution algorithms and take the fastest.

## What it does

Sets `torch.backends.cudnn.benchmark`. The choice rests on timing, so two runs may round
differently.

## When it applies

With `[cudnn-autotune]` in a plan.

## Falls back

Where the script sets that flag itself.
"""

import torch

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness

EXACTNESS = Exactness.ROUNDING


def install(speedup: Speedup) -> None:
    if speedup.setting is not None:
        cudnn = torch.backends.cudnn
        speedup.undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = True
        speedup.applied()
