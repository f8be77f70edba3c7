"""Has an optimizer's `zero_grad` drop the gradients and do nothing else.

## What it does

For a small model, most of stock's time goes on a label for the profiler, even when none is running.

## When it applies

With `set_to_none=True`, which is the default.

## Falls back

While torch's profiler runs.
"""

import torch

from torchpace.boot import torch_private
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register


def _example() -> bool:
    weight = torch.zeros(3)
    weight.grad = torch.ones(3)
    torch.optim.SGD([weight]).zero_grad()
    return weight.grad is None


@register("zero-grad", Exactness.IDENTICAL, example=_example)
def install(speedup: Speedup) -> None:
    speedup.replace(torch.optim.Optimizer, "zero_grad", _zero_grad)


def _zero_grad(self: torch.optim.Optimizer, set_to_none: bool = True) -> None:
    require_eager()
    if not set_to_none or torch_private.is_profiler_enabled():
        raise Unsupported
    for group in self.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                parameter.grad = None
