"""From a plan: computes a script's models in bfloat16, float16 or TF32.

## What it does

`"bf16"` and `"fp16"` call each model under `torch.autocast`, and give its outputs back as float32,
so weights, the loss and the optimizer stay as they were. With `"fp16"` the loss is scaled inside
`backward` and the gradients are scaled back before it returns; a step whose gradients overflow gets
zeros. `"tf32"` lets matrix products on a GPU use TF32.

## When it applies

With `[precision]` in a plan, to each model that the script calls in its first steps.

## Falls back

For weights that are not float32, and for calls under the script's own autocast.
"""

from typing import Any

import torch
from torch import Tensor, nn

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.loss_scaling import LossScaling
from torchpace.tune.applying.models import Call, map_tensors, wrap_models

EXACTNESS = Exactness.CHANGES_TRAINING
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def install(speedup: Speedup) -> None:
    name = speedup.setting["dtype"]
    if name == "tf32":
        speedup.undo.callback(torch.set_float32_matmul_precision, "highest")
        torch.set_float32_matmul_precision("high")
        return speedup.applied(name)
    dtype = _DTYPES[name]
    scaling = LossScaling(speedup) if name == "fp16" else None

    def widened(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype is dtype else tensor

    def wrap(model: nn.Module, call: Call) -> Call:
        weight = next(model.parameters())
        device = weight.device.type
        if weight.dtype is not torch.float32 or torch.is_autocast_enabled(device):
            raise Unsupported("the script chooses its own precision")
        if scaling:
            scaling.models.add(model)
        speedup.applied(name)

        def in_low_precision(*args: Any, **kwargs: Any) -> Any:
            if torch.is_autocast_enabled(device):
                return call(*args, **kwargs)
            with torch.autocast(device, dtype):
                return map_tensors(widened, call(*args, **kwargs))

        return in_low_precision

    wrap_models(speedup, wrap)
