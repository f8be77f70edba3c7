"""The functionals that the kernel repeats bit for bit: conversions, normalising, moving pixels."""

import sys
from typing import Any

import numpy as np
import torch
from torchvision.transforms import _functional_pil, _functional_tensor, functional, transforms

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms.draws import require_plain_torch
from torchpace.speedups.transforms.hooks import replace_v2_kernel
from torchpace.speedups.transforms.job import Gain, Job, standalone
from torchpace.speedups.transforms.pending import Pending, offer
from torchpace.speedups.transforms.workers import load_before_forking
from torchpace.vision.kernels import table as t

_PASS = Gain(30, 0.0005, 2)
_FEW_PIXELS = 1 << 16  # with more, PIL's own crop costs less than copying them all out


def install_v1(speedup: Speedup) -> None:
    # A copy of the function made before we came could no longer be pickled by its name.
    if sys.getrefcount(functional.to_tensor) <= 2:
        speedup.replace(functional, "to_tensor", _to_tensor_alone)
    else:
        speedup.replace(transforms.ToTensor, "__call__", lambda self, pic: _to_tensor_alone(pic))
    speedup.replace(_functional_tensor, "normalize", _normalize_alone)
    speedup.replace(_functional_pil, "pad", _pad_pil_alone)
    offer(speedup, "to_tensor", _to_tensor, _PASS)
    offer(speedup, "normalize", _normalize, _PASS)
    offer(speedup, "pil_to_tensor", _pil_to_tensor, _PASS, _is_part_of_more)
    offer(speedup, "convert_image_dtype", _convert_image_dtype, _PASS, _is_part_of_more)
    offer(speedup, "to_dtype", _to_dtype, _PASS, _is_part_of_more)
    offer(speedup, "hflip", lambda job: job.add(t.FLIP, True), _PASS, _is_part_of_more)
    offer(speedup, "vflip", lambda job: job.add(t.FLIP, False), _PASS, _is_part_of_more)
    offer(speedup, "pad", _pad, _PASS, _repays_framing)
    offer(speedup, "crop", _crop, _PASS, _repays_cropping)
    load_before_forking(speedup)


def install_v2(speedup: Speedup) -> None:
    replace_v2_kernel(speedup, "normalize", _normalize_alone)


def _is_part_of_more(pending: Pending) -> Any:
    return pending.job or pending.ahead


def _repays_framing(pending: Pending) -> Any:
    if pending.job or not pending.ahead:
        return pending.job
    return not pending.is_pil or pending.image.width * pending.image.height <= _FEW_PIXELS


def _repays_cropping(pending: Pending) -> Any:
    return pending.job or (pending.is_pil and _repays_framing(pending))


def _to_tensor(job: Job) -> None:
    job.interleaved = job.channels == 1 and job.interleaved and not job.gapped
    job.depth = t.FLOAT
    job.add(t.SCALE, 1, t.NO_VALUES, t.BYTE_RANGE)


def _to_tensor_alone(pic: Any) -> torch.Tensor:
    is_array = type(pic) is np.ndarray
    if isinstance(pic, torch.Tensor) or (is_array and not (pic.ndim == 3 and pic.flags.writeable)):
        raise Unsupported
    require_plain_torch()
    job = Job(pic, _PASS)
    _to_tensor(job)
    return job.result()


def _pil_to_tensor(job: Job) -> None:
    job.depth, job.interleaved = t.BYTE, True


def _convert_image_dtype(job: Job, dtype: torch.dtype) -> None:
    _to_float(job, dtype, 1, t.BYTE_RANGE)


def _to_dtype(job: Job, dtype: torch.dtype, scale: bool) -> None:
    _to_float(job, dtype, 1 / 255 if scale else 1, t.NO_VALUES)


def _to_float(job: Job, dtype: torch.dtype, factor: float, divisor: int) -> None:
    if dtype is torch.uint8 and job.source.depth == t.PIL and job.depth == t.BYTE:
        return
    if dtype is not torch.float32 or job.depth != t.BYTE:
        raise Unsupported
    job.depth = t.FLOAT
    job.add(t.SCALE, factor, t.NO_VALUES, divisor)


def _normalize(job: Job, mean: Any, std: Any, inplace: bool = False) -> None:
    places = job.constant(_numbers(mean)), job.constant(std := _numbers(std))
    if job.depth != t.FLOAT or not min(map(abs, std)) > 1e-30:
        raise Unsupported
    if inplace and job.source.depth == t.FLOAT:
        raise Unsupported
    job.add(t.SCALE, 1, *places)


def _normalize_alone(tensor: Any, mean: Any, std: Any, inplace: bool = False) -> torch.Tensor:
    require_plain_torch()
    job = Job(tensor, _PASS)
    _normalize(job, mean, std)
    return tensor.copy_(job.result()) if inplace else job.result()


def _numbers(values: Any) -> Any:
    if type(values) in (list, tuple):
        return values
    if isinstance(values, (int, float)):
        return (values,)
    is_vector = type(values) in (np.ndarray, torch.Tensor) and values.ndim == 1
    if not is_vector or getattr(values, "requires_grad", False):
        raise Unsupported
    return values.tolist()


def _crop(job: Job, top: int, left: int, height: int, width: int) -> None:
    inside = 0 <= top <= job.height - height and 0 <= left <= job.width - width
    if not inside or height < 2 or width < 2 or type(height + width) is not int or job.uncropped:
        raise Unsupported
    uncropped = job.height, job.width, top, left
    job.add(t.CROP, top, left, height, width)
    if not job.is_pil:
        job.uncropped, job.gapped = uncropped, width < job.width
    job.height, job.width = height, width


def _pad(job: Job, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> None:
    border = t.BORDERS.get(padding_mode)
    sides = list(padding) if type(padding) in (list, tuple) else [padding]
    if border is None or len(sides) not in (1, 2, 4):
        raise Unsupported
    left, top, right, bottom = (sides * 4)[:4]
    if type(left + top + right + bottom) is not int or min(sides) < 0:
        raise Unsupported
    if border != t.CONSTANT and (max(left, right) >= job.width or max(top, bottom) >= job.height):
        raise Unsupported
    if fill is not None and not (type(fill) in (int, float) and _fits(job, fill)):
        raise Unsupported
    job.add(t.PAD, left, top, right, bottom, border, job.constant(fill or None))
    job.height, job.width = top + job.height + bottom, left + job.width + right
    job.interleaved, job.keeps_info = job.is_pil, False


def _fits(job: Job, fill: float) -> bool:
    return abs(fill) < 1e30 if job.depth == t.FLOAT else 0 <= fill <= 255 and fill == int(fill)


def _pad_pil_alone(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    if padding_mode == "constant":
        raise Unsupported
    return standalone(_pad, _PASS)(img, padding, fill, padding_mode)
