"""One image's trip through the kernel: is it fit, what is done to it, and the result."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from torchpace.kernels.images import table as t
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.workers import KERNELS, has_earned_kernels

_ROWS = [
    struct.Struct(f"{t.ARGUMENTS + count}d{8 * (t.ROW - t.ARGUMENTS - count)}x").pack
    for count in range(t.ROW - t.ARGUMENTS + 1)
]
_FIRST_CONSTANTS = struct.pack(f"{len(t.FIRST_CONSTANTS)}d", *t.FIRST_CONSTANTS)
_DEPTHS = {torch.float32: t.FLOAT, torch.uint8: t.BYTE}
_CPU = torch.device("cpu")
_BANDS = {"L": 1, "RGB": 3}
_THREADED_VALUES = 1 << 16  # above about this many, torch shares an operator among its threads
_MOST_VALUES = 1 << 26


class Gain(NamedTuple):
    """Rough, fixed figures for what the kernel saves over stock code on one thread."""

    call_us: float
    value_us: float
    ratio: float  # on large images; with more threads than this, stock code is faster


class Job:
    """Raises `Unsupported` for any image that the kernel has not been proven on.

    Its attributes describe the result that torchvision would have by now, which each operation
    keeps up to date. An operation checks its arguments before it changes any.
    """

    is_v2 = False  # of the operation being added
    gapped = False  # a view of a wider image
    uncropped: tuple[int, ...] = ()  # after a crop: the height and width before, top and left
    keeps_info = True  # PIL's `info`

    def __init__(self, image: Any, gain: Gain) -> None:
        address = 0
        if type(image) is torch.Tensor:
            depth, shape = _DEPTHS.get(image.dtype), image.shape
            if not image.is_cpu:
                raise Unsupported
            if depth is None:
                raise Unsupported(f"{image.dtype} images")
            if len(shape) != 3 or image.layout is not torch.strided or image.is_neg():
                raise Unsupported("a tensor that is not one [C, H, W] image")
            if image.requires_grad:
                raise Unsupported("an image that requires grad")
            require_eager()
            address, strides = image.data_ptr(), image.stride()
        elif isinstance(image, Image.Image):
            if image.mode not in _BANDS:
                raise Unsupported(f"PIL images of mode {image.mode}")
            depth, (width, height), channels = t.PIL, image.size, _BANDS[image.mode]
            shape, strides = (channels, height, width), (1, width * channels, channels)
        elif type(image) is np.ndarray and image.dtype == np.uint8 and image.ndim == 3:
            depth, shape = t.BYTE, (image.shape[2], *image.shape[:2])
            strides = image.strides[2], *image.strides[:2]
            address = image.__array_interface__["data"][0]
        else:
            raise Unsupported(f"{type(image).__name__} in place of an image")
        channels, height, width = shape
        plane, pitch, step = strides
        values = channels * height * width
        self.interleaved = plane == 1 and step == channels and pitch >= width * step
        if not self.interleaved and not (step == 1 and plane >= pitch * height >= width * height):
            raise Unsupported("an image with unusual strides")
        if height < 2 or width < 2 or not 0 < values <= _MOST_VALUES:
            raise Unsupported
        if values > _THREADED_VALUES and depth != t.PIL and torch.get_num_threads() > gain.ratio:
            raise Unsupported
        if KERNELS.module is None and not has_earned_kernels(gain.call_us + gain.value_us * values):
            raise Unsupported
        if torch.get_default_dtype() is not torch.float32:
            raise Unsupported("the default dtype is not float32")
        if pitch != width * step:
            self.gapped = True
        self.image, self.source_depth, self.depth = image, depth, depth
        self.channels, self.height, self.width = shape
        self.constants = _FIRST_CONSTANTS
        self.rows = _ROWS[7](
            t.SOURCE, depth, 0, 0, address, channels, height, width, plane, pitch, step
        )

    @property
    def is_pil(self) -> bool:
        return self.depth == t.PIL

    def constant(self, values: Any) -> int:
        """The place of None, a number, or a number for each channel."""
        if values is None:
            return t.NO_VALUES
        if isinstance(values, (int, float)):
            values = (values,)
        elif type(values) not in (list, tuple) or len(values) not in (1, self.channels):
            raise Unsupported
        place = len(self.constants) >> 3
        try:
            self.constants += struct.pack(f"{len(values) + 1}d", len(values), *values)
        except struct.error:
            raise Unsupported from None
        return place

    def add(self, operation: int, *arguments: float) -> None:
        self.rows += _ROWS[len(arguments)](operation, self.depth, self.is_v2, 0, *arguments)
        self.gapped, self.uncropped = False, ()

    def result(self) -> Any:
        if self.uncropped:  # a cropped tensor is a view, with the strides of the whole
            tall, wide, (self.height, self.width, top, left) = (
                self.height,
                self.width,
                self.uncropped,
            )
            self.rows, self.uncropped = self.rows[: -8 * t.ROW], ()
            return self.result()[:, top : top + tall, left : left + wide]
        channels, height, width, depth = self.channels, self.height, self.width, self.depth
        image, interleaved = self.image, self.interleaved
        if depth == t.PIL:
            memory = bytearray(channels * height * width)
            address, interleaved = ctypes.addressof(ctypes.c_char.from_buffer(memory)), True
        else:
            strides = (1, width * channels, channels) if interleaved else (height * width, width, 1)
            dtype = torch.float32 if depth == t.FLOAT else torch.uint8
            output = torch.empty_strided(
                (channels, height, width), strides, dtype=dtype, device=_CPU
            )
            address = output.data_ptr()
        target = _ROWS[5](t.TARGET, depth, 0, 0, 0, 0, 0, 0, interleaved and channels > 1)
        pixels = image.tobytes() if self.source_depth == t.PIL else b""
        table, first_row = self.constants + self.rows + target, len(self.constants) >> 3
        KERNELS.module.execute(table, first_row, pixels, address)
        if depth != t.PIL:
            return output
        picture = Image.frombytes(image.mode, (width, height), memory)  # type: ignore[arg-type]
        if self.keeps_info:
            picture.info = image.info.copy()
        return picture


def standalone(operation: Callable[..., None], gain: Gain, is_v2: bool = False) -> Any:
    """An operation on a job as a function of an image."""

    def fast(image: Any, *arguments: Any, **named: Any) -> Any:
        job = Job(image, gain)
        job.is_v2 = is_v2
        operation(job, *arguments, **named)
        return job.result()

    return fast
