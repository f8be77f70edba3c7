"""From a plan: treats numbers below 1e-38 as zero, which many CPUs compute far faster.

## What it does

Calls `torch.set_flush_denormal(True)` before torch has started its threads, so they all inherit it.

## When it applies

With `[flush-denormals]` in a plan.

## Falls back

On a CPU that cannot.
"""

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness

EXACTNESS = Exactness.CHANGES_TRAINING


def install(speedup: Speedup) -> None:
    if not torch.set_flush_denormal(True):
        raise Unsupported("this CPU cannot")
    speedup.undo.callback(torch.set_flush_denormal, False)
    speedup.applied()
