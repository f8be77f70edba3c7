"""Functionals that come down to one call of torch or PIL, without torchvision's way to it.

Each gives None for what it does not take.
"""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

_TORCH_BORDERS = {"edge": "replicate", "reflect": "reflect"}


def _hflip(image: Any) -> Any:
    if type(image) is torch.Tensor:
        return image.flip(-1)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _vflip(image: Any) -> Any:
    if type(image) is torch.Tensor:
        return image.flip(-2)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)


def _crop(image: Any, top: int, left: int, height: int, width: int) -> Any:
    if type(image) is not torch.Tensor:
        return image.crop((left, top, left + width, top + height))
    if 0 <= top <= image.shape[-2] - height and 0 <= left <= image.shape[-1] - width:
        return image[..., top : top + height, left : left + width]
    return None


def _pad(image: Any, padding: Any, fill: Any, padding_mode: str) -> Any:
    if type(image) is not torch.Tensor or image.ndim != 3 or type(fill) not in (int, float):
        return None
    if type(padding) is not list or len(padding) != 4 or min(padding) < 0:
        return None
    left, top, right, bottom = padding
    if padding_mode == "constant":
        return torch.constant_pad_nd(image, (left, right, top, bottom), float(fill))
    fits = max(padding) < min(image.shape[1:]) and image.dtype is torch.float32
    if padding_mode in _TORCH_BORDERS and fits:
        return torch._C._nn.pad(image, (left, right, top, bottom), _TORCH_BORDERS[padding_mode])
    return None


SHORTCUTS: dict[str, Callable[..., Any]] = {
    "hflip": _hflip,
    "vflip": _vflip,
    "crop": _crop,
    "pad": _pad,
}
