"""From a plan: calls a script's models through `torch.compile`.

## What it does

As `model.compile()` does: the model's type and the keys of its checkpoints stay. The first steps
wait for the compiler, and dropout draws other numbers. The plan says after how many steps that wait
is paid back.

## When it applies

With `[compile]` in a plan, to each model that the script calls in its first steps.

## Falls back

For `DataParallel`, TorchScript modules, and models that the script compiles itself.
"""

import torch
from torch import nn

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.models import Call, wrap_models

EXACTNESS = Exactness.CHANGES_TRAINING


def install(speedup: Speedup) -> None:
    def wrap(model: nn.Module, call: Call) -> Call:
        if isinstance(model, nn.DataParallel):
            raise Unsupported("DataParallel")
        if type(model).__module__.startswith("torch."):  # Dynamo may skip torch's own frames
            from torch._dynamo.external_utils import wrap_inline

            call = wrap_inline(call)
        speedup.applied()
        return torch.compile(call)

    wrap_models(speedup, wrap, innermost=True)
