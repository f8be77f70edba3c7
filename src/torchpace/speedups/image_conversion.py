"""`ToTensor` and `Normalize` in a compiled pass, with the crops and flips before them.

## What it does

Runs a compiled kernel behind torchvision's own classes and functions, v1 and v2, with the same
arithmetic and the same output strides. Within a `Compose`, padding, crops, flips and conversions
join that pass; on their own, torchvision is as fast.

## When it applies

With torchvision 0.21 to 0.29, to one image on the CPU: a uint8 or float32 `[C, H, W]` tensor, a
`tv_tensors.Image`, a PIL image of mode L or RGB, or for `ToTensor` a uint8 `[H, W, C]` array.
It starts after some thousands of calls, once loading the kernel will pay.

## Falls back

For batches, masks and videos, other dtypes and modes, tensors that require grad, and large images
when torch has enough threads to be faster.
"""

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.transforms.hooks import install_with_torchvision


@register("image-conversion", Exactness.IDENTICAL, example=None, library="torchvision")
def install(speedup: Speedup) -> None:
    install_with_torchvision(speedup, "exact")
