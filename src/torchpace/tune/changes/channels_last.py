"""From a plan: runs a convolutional model on channels-last maps.

## What it does

Gives the model its 4d and 5d inputs in channels-last layout, which its layers then keep, and makes
its outputs contiguous again. Weights keep their layout, so checkpoints do too. Dropout masks fall
on other elements, and a `.view` inside the model may fail.

## When it applies

With `[channels-last]` in a plan, to each model with 2d or 3d convolutions that the script calls in
its first steps.

## Falls back

For TorchScript modules, and models that the script compiles itself.
"""

from typing import Any

import torch
from torch import Tensor, nn

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.models import Call, map_tensors, wrap_models

EXACTNESS = Exactness.CHANGES_TRAINING
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def install(speedup: Speedup) -> None:
    def wrap(model: nn.Module, call: Call) -> Call:
        if not any(isinstance(part, nn.Conv2d | nn.Conv3d) for part in model.modules()):
            raise Unsupported
        speedup.applied()

        def with_channels_last(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = map_tensors(_laid_out, (args, kwargs))
            return map_tensors(_contiguous, call(*args, **kwargs))

        return with_channels_last

    wrap_models(speedup, wrap)


def _is_maps(tensor: Tensor) -> bool:
    return tensor.ndim in _FORMATS and tensor.layout is torch.strided


def _laid_out(tensor: Tensor) -> Tensor:
    return tensor.to(memory_format=_FORMATS[tensor.ndim]) if _is_maps(tensor) else tensor


def _contiguous(tensor: Tensor) -> Tensor:
    return tensor.contiguous() if _is_maps(tensor) else tensor
