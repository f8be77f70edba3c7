"""Cheaper random draws and dispatch in torchvision's transform classes.

## What it does

On a small image, drawing a transform's parameters and finding the image among its inputs take
longer than the pixels do. This makes the same draws from the same generator without creating
tensors for them, and lets a v2 transform that is handed one image skip flattening its inputs.

## When it applies

From the first call, with torchvision 0.21 to 0.29: the flips, `RandomApply`, `RandomCrop`,
`RandomResizedCrop`, `RandomPerspective` and `ColorJitter`, and every v2 transform. Hooks, and
methods that a subclass overrides, run as before.

## Falls back

When the default dtype is not float32 or a default device is set, under autocast or `torch.func`,
and while a transform is scripted, traced or compiled.
"""

from torchpace.speedups.engine.catalog import Exactness
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.transforms.hooks import install_with_torchvision

EXACTNESS = Exactness.IDENTICAL


def install(speedup: Speedup) -> None:
    install_with_torchvision(speedup, "classes")
