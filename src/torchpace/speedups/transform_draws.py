"""Cheaper random draws and dispatch in torchvision's transform classes.

## What it does

On a small image, drawing a transform's parameters and finding the image among its inputs take
longer than the pixels do. This makes the same draws from the same generator without creating
tensors for them. It also lets the steps of a `Compose` share one call of the kernel behind
`image-conversion` and `image-kernels`, with no images in between.

## When it applies

From the first call, with torchvision 0.21 to 0.29, to v1 and v2 transforms that are given one
image: `Compose`, `RandomApply`, flips, crops, `Pad`, `Resize`, `RandomResizedCrop`, rotation,
affine, perspective, blur, `ColorJitter`, conversions and `Normalize`. Any other step, a subclass or
a transform with hooks runs as written, in its place.

## Falls back

When the default dtype is not float32 or a default device is set, under autocast or `torch.func`,
and while a transform is scripted, traced or compiled.
"""

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.transforms.hooks import install_with_torchvision


@register("transform-draws", Exactness.IDENTICAL, example=None, library="torchvision")
def install(speedup: Speedup) -> None:
    install_with_torchvision(speedup, "classes")
