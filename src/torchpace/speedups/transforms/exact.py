"""The functionals that the kernel repeats bit for bit: conversion, normalising and padding."""

import sys
from typing import Any

import numpy as np
import torch
from torchvision.transforms import _functional_pil, _functional_tensor, functional, transforms

from torchpace.kernels.images import table as t
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms.hooks import replace_v2_kernel
from torchpace.speedups.transforms.job import Gain, Job
from torchpace.speedups.transforms.workers import load_before_forking

_TO_TENSOR = Gain(25, 0.0005, 2)
_CONVERT = Gain(5, 0.0002, 1)
_NORMALIZE = Gain(25, 0.0003, 2)
_PAD = Gain(10, 0.0002, 1)


def install_v1(speedup: Speedup) -> None:
    # A copy of the function made before we came could no longer be pickled by its name.
    if sys.getrefcount(functional.to_tensor) <= 2:
        speedup.replace(functional, "to_tensor", to_tensor)
    else:
        speedup.replace(transforms.ToTensor, "__call__", lambda self, pic: to_tensor(pic))
    speedup.replace(_functional_tensor, "convert_image_dtype", convert_image_dtype)
    speedup.replace(_functional_tensor, "normalize", normalize)
    speedup.replace(_functional_tensor, "pad", pad)
    speedup.replace(_functional_pil, "pad", pad)
    load_before_forking(speedup)


def install_v2(speedup: Speedup) -> None:
    replace_v2_kernel(speedup, "to_dtype", to_dtype)
    replace_v2_kernel(speedup, "normalize", normalize)
    replace_v2_kernel(speedup, "pad", pad)


def to_tensor(pic: Any) -> torch.Tensor:
    if type(pic) is np.ndarray:
        if pic.ndim != 3 or not pic.flags.writeable:
            raise Unsupported
    elif isinstance(pic, torch.Tensor):
        raise Unsupported
    require_eager()
    job = Job(pic, _TO_TENSOR)
    job.depth = t.FLOAT
    job.add(t.SCALE, 1, t.NO_VALUES, t.BYTE_RANGE)
    is_dense = type(pic) is not np.ndarray or pic.flags.c_contiguous
    return job.result(interleaved=job.shape[0] == 1 and job.interleaved and is_dense)


def convert_image_dtype(image: torch.Tensor, dtype: torch.dtype = torch.float) -> torch.Tensor:
    return _to_float(image, dtype, 1, t.BYTE_RANGE)


def to_dtype(image: torch.Tensor, dtype: torch.dtype = torch.float, scale: bool = False) -> Any:
    if not scale:
        raise Unsupported
    return _to_float(image, dtype, 1 / 255, t.NO_VALUES)


def _to_float(image: torch.Tensor, dtype: torch.dtype, factor: float, divisor: int) -> Any:
    if dtype is not torch.float32 or image.dtype is not torch.uint8:
        raise Unsupported
    job = Job(image, _CONVERT)
    job.depth = t.FLOAT
    job.add(t.SCALE, factor, t.NO_VALUES, divisor)
    return job.result(interleaved=job.interleaved)


def normalize(tensor: torch.Tensor, mean: Any, std: Any, inplace: bool = False) -> torch.Tensor:
    job, mean, std = Job(tensor, _NORMALIZE), _numbers(mean), _numbers(std)
    job.add(t.SCALE, 1, job.constant(mean), job.constant(std))
    if job.depth != t.FLOAT or not min(map(abs, std)) > 1e-30:
        raise Unsupported
    normalized = job.result(interleaved=job.interleaved)
    return tensor.copy_(normalized) if inplace else normalized


def _numbers(values: Any) -> Any:
    if type(values) in (list, tuple):
        return values
    if type(values) in (np.ndarray, torch.Tensor) and values.ndim == 1:
        if not getattr(values, "requires_grad", False):
            return values.tolist()
    elif isinstance(values, (int, float)):
        return (values,)
    raise Unsupported


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    border = t.BORDERS.get(padding_mode)
    if border is None or (border == t.CONSTANT and not isinstance(img, torch.Tensor)):
        raise Unsupported
    job = Job(img, _PAD)
    sides = list(padding) if type(padding) in (list, tuple) else [padding]
    if len(sides) not in (1, 2, 4) or any(type(side) is not int or side < 0 for side in sides):
        raise Unsupported
    left, top, right, bottom = (sides * 4)[:4]
    _, height, width = job.shape
    if border != t.CONSTANT and (max(left, right) >= width or max(top, bottom) >= height):
        raise Unsupported
    if type(fill) not in (int, float, type(None)) or (fill and not 0 <= fill <= 255):
        raise Unsupported
    job.add(t.PAD, left, top, right, bottom, border, job.constant(fill))
    return job.result(top + height + bottom, left + width + right)
