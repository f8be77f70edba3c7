"""Rotation, affine and perspective maps, blur, resize and colour jitter as compiled kernels.

## What it does

Runs a compiled kernel behind torchvision's own classes and functions, v1 and v2, so that free-form
`__getitem__` code gains too. Draws and output strides stay as they were. Floats agree to rounding;
a few bytes may land one level away.

## When it applies

With torchvision 0.21 to 0.29, to one image on the CPU: a uint8 or float32 `[C, H, W]` tensor or a
`tv_tensors.Image`; for blur, resize and colour, also a PIL image of mode L or RGB. It starts after
some thousands of calls, once loading the kernel will pay.

## Falls back

For batches, masks and videos, other dtypes and modes, tensors that require grad,
`rotate(expand=True)`, resizing that is neither bilinear nor bicubic, and wherever stock code is as
fast: a lone resize of a small PIL image or of large channels-last bytes, and large images when
torch has many threads.
"""

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.transforms.hooks import install_with_torchvision


@register("image-kernels", Exactness.ROUNDING, example=None, library="torchvision")
def install(speedup: Speedup) -> None:
    install_with_torchvision(speedup, "rounded")
