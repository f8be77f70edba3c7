"""Put the kernel behind the functionals that it repeats to rounding, wherever it is faster."""

from functools import partial
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import _functional_pil, _functional_tensor, functional

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms.hooks import replace_v2_kernel
from torchpace.speedups.transforms.job import standalone
from torchpace.speedups.transforms.operations import (
    OPERATIONS,
    WARP,
    perspective_coefficients,
    warp_by_matrix,
)
from torchpace.speedups.transforms.pending import Pending, offer

_FEW_PIXELS = 20_000


def install_v1(speedup: Speedup) -> None:
    for name, (operation, gain) in OPERATIONS.items():
        offer(speedup, name, operation, gain, partial(_repays, name))
        lowered = warp_by_matrix if gain is WARP else operation  # these are handed a matrix
        speedup.replace(_functional_tensor, name, standalone(lowered, gain))
    speedup.replace(_functional_pil, "adjust_hue", standalone(*OPERATIONS["adjust_hue"]))
    speedup.replace(_functional_pil, "resize", _resizing(is_v2=False))
    speedup.replace(functional, "_get_perspective_coeffs", perspective_coefficients)


def install_v2(speedup: Speedup) -> None:
    from torchvision.transforms.v2 import _geometry
    from torchvision.transforms.v2.functional import crop

    resize = _resizing(is_v2=True)

    def resized_crop(image: Any, top: int, left: int, height: int, width: int, **named: Any) -> Any:
        return resize(crop(image, top, left, height, width), **named)

    fast = {name: standalone(*entry, is_v2=True) for name, entry in OPERATIONS.items()}
    for name, kernel in (fast | {"resize": resize, "resized_crop": resized_crop}).items():
        if name != "adjust_brightness":
            replace_v2_kernel(speedup, name, kernel)
        if name.startswith(("resize", "gaussian_blur")):
            replace_v2_kernel(speedup, name, kernel, Image.Image)
    speedup.replace(_geometry, "_get_perspective_coeffs", perspective_coefficients)


def _repays(name: str, pending: Pending) -> bool:
    """Some of torchvision's and Pillow's own code is as fast, unless we save a copy as well."""
    if OPERATIONS[name][1] is WARP:
        return not pending.is_pil
    if pending.job or (pending.ahead and pending.is_pil):
        return True
    if name == "resize":
        return _repays_resizing(pending.image, pending.is_v2)
    if pending.is_pil:
        return name in ("adjust_hue", "gaussian_blur")
    return not (name == "adjust_brightness" and pending.is_v2)


def _repays_resizing(image: Any, is_v2: bool) -> bool:
    if isinstance(image, Image.Image):
        return image.width * image.height >= _FEW_PIXELS
    if not (is_v2 and image.dtype is torch.uint8 and image.ndim == 3):
        return True
    channels, height, width = image.shape  # torch has SIMD code of its own for interleaved bytes
    return height * width < _FEW_PIXELS or image.stride() != (1, width * channels, channels)


def _resizing(is_v2: bool) -> Any:
    fast = standalone(*OPERATIONS["resize"], is_v2)

    def resize(image: Any, *arguments: Any, **named: Any) -> Any:
        if not _repays_resizing(image, is_v2):
            raise Unsupported
        return fast(image, *arguments, **named)

    return resize
