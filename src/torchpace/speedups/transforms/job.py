"""One image's trip through the kernel: is it fit, what is done to it, and the result."""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.draws import require_plain_torch
from torchpace.speedups.transforms.workers import KERNELS, has_earned_kernels
from torchpace.vision.kernels import table as t

_ROWS = [
    struct.Struct(f"{t.ARGUMENTS + count}d{8 * (t.ROW - t.ARGUMENTS - count)}x").pack
    for count in range(t.ROW - t.ARGUMENTS + 1)
]
_FIRST_CONSTANTS = struct.pack(f"{len(t.FIRST_CONSTANTS)}d", *t.FIRST_CONSTANTS)
DEPTHS = {torch.float32: t.FLOAT, torch.uint8: t.BYTE, Image: t.PIL}
_TARGETS = [
    [_ROWS[5](t.TARGET, depth, 0, 0, 0, 0, 0, 0, interleaved) for interleaved in (False, True)]
    for depth in (t.FLOAT, t.BYTE, t.PIL)
]
_STRIDED = torch.strided
_BANDS = {"L": 1, "RGB": 3}
_THREADED_VALUES = 1 << 16  # above about this many, torch shares an operator among its threads
_MOST_VALUES = 1 << 26


class Gain(NamedTuple):
    """Rough, fixed figures for what the kernel saves over stock code on one thread."""

    call_us: float
    value_us: float
    ratio: float  # on large images; with more threads than this, stock code is faster


class Source(NamedTuple):
    depth: int
    channels: int
    height: int
    width: int
    interleaved: bool
    gapped: bool  # a view of a wider image
    row: bytes


@functools.lru_cache(maxsize=256)
def _source(kind: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Source:
    if kind not in DEPTHS:
        raise Unsupported(f"{kind} images")
    if len(shape) != 3:
        raise Unsupported("a tensor that is not one [C, H, W] image")
    (channels, height, width), (plane, pitch, step) = shape, strides
    interleaved = plane == 1 and step == channels and pitch >= width * step
    if not interleaved and not (step == 1 and plane >= pitch * height >= width * height):
        raise Unsupported("an image with unusual strides")
    if height < 2 or width < 2 or not 0 < channels * height * width <= _MOST_VALUES:
        raise Unsupported
    row = _ROWS[7](t.SOURCE, DEPTHS[kind], 0, 0, 0, *shape, *strides)
    return Source(DEPTHS[kind], channels, height, width, interleaved, pitch != width * step, row)


def _pil_source(mode: str, size: tuple[int, int]) -> Source:
    if mode not in _BANDS:
        raise Unsupported(f"PIL images of mode {mode}")
    channels, (width, height) = _BANDS[mode], size
    return _source(Image, (channels, height, width), (1, width * channels, channels))


class Job:
    """Raises `Unsupported` for any image that the kernel has not been proven on.

    Its attributes describe the result that torchvision would have by now, which each operation
    keeps up to date. An operation checks its arguments before it changes any.
    """

    is_v2 = False  # of the operation being added
    constants = _FIRST_CONSTANTS
    uncropped: tuple[int, ...] = ()  # after a crop: the height and width before, top and left
    keeps_info = True  # PIL's `info`

    def __init__(self, image: Any, gain: Gain) -> None:
        """The caller has called `require_plain_torch`."""
        if type(image) is torch.Tensor:
            if not image.is_cpu:
                raise Unsupported
            if image.requires_grad or image.layout is not _STRIDED or image.is_neg():
                raise Unsupported("an image that requires grad, or is sparse")
            address, source = image.data_ptr(), _source(image.dtype, image.shape, image.stride())
        elif isinstance(image, Image.Image):
            address, source = 0, _pil_source(image.mode, image.size)
        elif type(image) is np.ndarray and image.dtype == np.uint8 and image.ndim == 3:
            planes = image.transpose(2, 0, 1)
            address, source = image.ctypes.data, _source(torch.uint8, planes.shape, planes.strides)
        else:
            raise Unsupported(f"{type(image).__name__} in place of an image")
        depth, self.channels, self.height, self.width, self.interleaved, self.gapped, row = source
        values = self.channels * self.height * self.width
        if values > _THREADED_VALUES and depth != t.PIL and torch.get_num_threads() > gain.ratio:
            raise Unsupported
        if KERNELS.module is None and not has_earned_kernels(gain.call_us + gain.value_us * values):
            raise Unsupported
        self.image, self.source, self.address, self.depth, self.rows = (
            image,
            source,
            address,
            depth,
            row,
        )

    @property
    def is_pil(self) -> bool:
        return self.depth == t.PIL

    def constant(self, values: Any) -> int:
        """The place of None, a number, or a number for each channel."""
        if values is None:
            return t.NO_VALUES
        if type(values) is list and values == [0.0]:
            return t.ZERO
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
        channels, height, width, depth = self.channels, self.height, self.width, self.depth
        if self.uncropped:  # a cropped tensor is a view, with the strides of the whole
            self.height, self.width, top, left = self.uncropped
            self.rows, self.uncropped = self.rows[: -8 * t.ROW], ()
            return self.result()[:, top : top + height, left : left + width]
        image, interleaved, source = self.image, self.interleaved, self.source
        if depth == t.PIL:
            memory = bytearray(channels * height * width)
            address, interleaved = ctypes.addressof(ctypes.c_char.from_buffer(memory)), True
        else:
            strides = (1, width * channels, channels) if interleaved else (height * width, width, 1)
            if depth == t.FLOAT:
                output = torch.empty_strided((channels, height, width), strides)
            else:
                output = torch.empty_strided((channels, height, width), strides, dtype=torch.uint8)
            address = output.data_ptr()
        pixels = image.tobytes() if source.depth == t.PIL else b""
        table = self.constants + self.rows + _TARGETS[depth][interleaved and channels > 1]
        first, end = len(self.constants) >> 3, len(table) >> 3
        KERNELS.module.execute(table, first, end, pixels, self.address, address)
        if depth != t.PIL:
            return output
        picture = Image.frombytes(image.mode, (width, height), memory)
        if self.keeps_info:
            picture.info = image.info.copy()
        return picture


def standalone(operation: Callable[..., None], gain: Gain, is_v2: bool = False) -> Any:
    """An operation on a job as a function of an image."""

    def fast(image: Any, *arguments: Any, **named: Any) -> Any:
        require_plain_torch()
        job = Job(image, gain)
        job.is_v2 = is_v2
        operation(job, *arguments, **named)
        return job.result()

    return fast
