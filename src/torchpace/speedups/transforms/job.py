"""One image's trip through the kernel: is it fit, what is done to it, and the result."""

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from torchpace.kernels.images import table as t
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.workers import KERNELS, saving_in_this_process

_ROWS = [
    struct.Struct(f"{t.ARGUMENTS + count}d{8 * (t.ROW - t.ARGUMENTS - count)}x").pack
    for count in range(t.ROW - t.ARGUMENTS + 1)
]
_FIRST_CONSTANTS = struct.pack(f"{len(t.FIRST_CONSTANTS)}d", *t.FIRST_CONSTANTS)
_DEPTHS = {torch.float32: t.FLOAT, torch.uint8: t.BYTE}
_BANDS = {"L": 1, "RGB": 3}
_THREADED_VALUES = 1 << 16  # above about this many, torch shares an operator among its threads
_MOST_VALUES = 1 << 26


class Gain(NamedTuple):
    """Rough, fixed figures for what the kernel saves over stock code on one thread."""

    call_us: float
    value_us: float
    ratio: float  # on large images; with more threads than this, stock code is faster


class Job:
    """Raises `Unsupported` for any image that the kernel has not been proven on."""

    __slots__ = ("image", "depth", "shape", "interleaved", "is_v2", "constants", "rows", "execute")

    def __init__(self, image: Any, gain: Gain, is_v2: bool = False) -> None:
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
        kernels = KERNELS.module or KERNELS.after(
            saving_in_this_process(gain.call_us + gain.value_us * values)
        )
        if kernels is None:
            raise Unsupported
        if torch.get_default_dtype() is not torch.float32:
            raise Unsupported("the default dtype is not float32")
        self.image, self.depth, self.shape, self.is_v2 = image, depth, shape, is_v2
        self.execute, self.constants = kernels.execute, _FIRST_CONSTANTS
        self.rows = _ROWS[7](t.SOURCE, depth, 0, 0, address, *shape, *strides)

    def constant(self, values: Any) -> int:
        """The place of None, a number, or a number for each channel."""
        if values is None:
            return t.NO_VALUES
        if isinstance(values, (int, float)):
            values = (values,)
        elif type(values) not in (list, tuple) or len(values) not in (1, self.shape[0]):
            raise Unsupported
        place = len(self.constants) >> 3
        try:
            self.constants += struct.pack(f"{len(values) + 1}d", len(values), *values)
        except struct.error:
            raise Unsupported from None
        return place

    def add(self, operation: int, *arguments: float) -> None:
        self.rows += _ROWS[len(arguments)](operation, self.depth, self.is_v2, 0, *arguments)

    def result(
        self, height: int = 0, width: int = 0, interleaved: bool = False, keeps_info: bool = False
    ) -> Any:
        """Run the operations, into a new image of the kind that `depth` now says."""
        channels, height, width = self.shape[0], height or self.shape[1], width or self.shape[2]
        image, depth = self.image, self.depth
        if depth == t.PIL:
            memory = bytearray(channels * height * width)
            address, interleaved = ctypes.addressof(ctypes.c_char.from_buffer(memory)), True
        else:
            strides = (1, width * channels, channels) if interleaved else (height * width, width, 1)
            dtype = torch.float32 if depth == t.FLOAT else torch.uint8
            output = torch.empty_strided((channels, height, width), strides, dtype=dtype)
            address = output.data_ptr()
        target = _ROWS[5](t.TARGET, depth, 0, 0, 0, 0, 0, 0, interleaved and channels > 1)
        pixels = image.tobytes() if isinstance(image, Image.Image) else b""
        self.execute(self.constants + self.rows + target, len(self.constants) >> 3, pixels, address)
        if depth != t.PIL:
            return output
        picture = Image.frombytes(image.mode, (width, height), memory)  # type: ignore[arg-type]
        picture.info = image.info.copy() if keeps_info else {}
        return picture
