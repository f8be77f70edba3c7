"""One sample through the kernels, with the draws, strides and types that torchvision would give."""

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from torchpace.ops.loader import Kernels
from torchpace.vision import forms
from torchpace.vision.forms import Form, kind_of
from torchpace.vision.kernels import structs as s
from torchpace.vision.program import Program, Untranslatable, require

Picture = torch.Tensor | Image.Image | np.ndarray

_SMALL = 1 << 16  # values; above about this many, torch shares an operator among its threads
_MOST_VALUES = 1 << 26
_FEW_PIXELS = 20_000
_DTYPES = torch.float32, torch.uint8


class Declined(Untranslatable):
    """Torchvision's code must take this call from the given step on. Nothing has been drawn."""

    def __init__(self, step: int = 0, image: int = 0) -> None:
        super().__init__()
        self.step, self.image = step, image


class _Layout(NamedTuple):
    form: Form
    item: bytes
    values: int
    is_flat: bool  # a mask without a dimension of channels


@functools.lru_cache(maxsize=256)
def _layout(
    kind: str, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> _Layout:
    if dtype not in _DTYPES and not (kind == forms.MASK and dtype is torch.int64):
        raise Untranslatable(f"{dtype} images")
    if is_flat := kind == forms.MASK and len(shape) == 2:
        shape, strides = (1, *shape), (shape[0] * strides[0], *strides)
    if len(shape) != 3:
        raise Untranslatable("a tensor that is not one [C, H, W] image")
    (channels, height, width), (plane, pitch, stride) = shape, strides
    interleaved = plane == 1 and stride == channels and pitch >= width * stride
    if not interleaved and not (stride == 1 and plane >= pitch * height >= width * height):
        raise Untranslatable("an image with unusual strides")
    require(height > 1 and width > 1 and 0 < channels * height * width <= _MOST_VALUES)
    item = s.Item(0, dtype.itemsize, *shape, *strides)
    item.interleaved, item.gapped = interleaved, pitch != width * stride
    return _Layout(Form(kind, dtype, channels), bytes(item), channels * height * width, is_flat)


class LazyImage:
    """An image or a mask, and the operations drawn for it. Raises `Untranslatable` for others."""

    __slots__ = "address", "given", "item", "layout", "operations", "pixels"

    def __init__(self, given: Picture) -> None:
        kind, self.address = kind_of(type(given)), 0
        self.given = self.pixels = given
        if isinstance(given, torch.Tensor):
            if kind != forms.TENSOR:
                require(kind in (forms.IMAGE, forms.MASK))
                self.pixels = given = given.as_subclass(torch.Tensor)
            require(given.is_cpu)
            if given.requires_grad or given.layout is not torch.strided or given.is_neg():
                raise Untranslatable("an image that requires grad, or is sparse")
            self.address = given.data_ptr()
            self.layout = _layout(kind, given.dtype, given.shape, given.stride())
        elif isinstance(given, Image.Image):
            if not (channels := forms.PIL_CHANNELS.get(given.mode)):
                raise Untranslatable(f"PIL images of mode {given.mode}")
            shape = channels, *given.size[::-1]
            self.layout = _layout(kind, torch.uint8, shape, (1, shape[2] * channels, channels))
        else:
            require(kind == forms.ARRAY and given.ndim == 3 and given.dtype == np.uint8)
            require(given.flags.writeable)  # torch warns
            planes, self.address = given.transpose(2, 0, 1), given.ctypes.data
            self.layout = _layout(kind, torch.uint8, planes.shape, planes.strides)

    def draw(self, kernels: Kernels, program: Program, twister: int) -> s.Item:
        self.item = item = s.Item.from_buffer_copy(self.layout.item)
        self.operations = (s.Operation * program.most_operations)()
        if twister:
            item.twister, item.rounds_once = twister, _uniform_rounds_once()
        steps, operations = ctypes.addressof(program.packed), ctypes.addressof(self.operations)
        kernels.draw(steps, len(program.steps), ctypes.addressof(item), 1, operations, 0, 0)
        return item

    def result(self, kernels: Kernels, form: Form) -> Picture:
        item, pixels = self.item, self.pixels
        if not item.count and form.kind == self.layout.form.kind:
            return self.given
        crop = self.operations[item.count - 1]
        is_view = item.count and crop.kind == s.CROP and form.kind != forms.PIL
        if is_view:  # with the strides of the whole
            item.count -= 1
            item.new_height, item.new_width = crop.old_height, crop.old_width
        if item.count:
            pixels = self._executed(kernels, form)
        if not isinstance(pixels, torch.Tensor):
            return pixels
        if is_view:
            pixels = pixels[
                ..., crop.top : crop.top + crop.height, crop.left : crop.left + crop.width
            ]
        return forms.marked(pixels, form.kind)

    def _executed(self, kernels: Kernels, form: Form) -> torch.Tensor | Image.Image:
        item, (kind, dtype, channels), source = self.item, form, self.pixels
        height, width, item.address = item.new_height, item.new_width, self.address
        if isinstance(source, Image.Image):
            packed = self._cropped(source).tobytes()
            item.address = ctypes.cast(packed, ctypes.c_void_p).value or 0
        if kind == forms.PIL:
            memory = bytearray(channels * height * width)
            item.output, item.interleaved = (
                ctypes.addressof(ctypes.c_char.from_buffer(memory)),
                True,
            )
        else:
            shape = channels, height, width
            strides = (
                (1, width * channels, channels) if item.interleaved else (height * width, width, 1)
            )
            flat = self.layout.is_flat
            output = torch.empty_strided(shape[flat:], strides[flat:], dtype=dtype)
            item.output = output.data_ptr()
        item.output_item_bytes = dtype.itemsize
        if kernels.execute(ctypes.addressof(item), 1, 1):
            raise Declined
        if kind != forms.PIL:
            return output
        picture = Image.frombytes("L" if channels == 1 else "RGB", (width, height), memory)
        if isinstance(source, Image.Image) and not item.loses_info:
            picture.info = source.info.copy()
        return picture

    def _cropped(self, picture: Image.Image) -> Image.Image:
        """Copying pixels out of Pillow is slow, so take only those that are needed."""
        box = self.operations[0]
        if self.layout.values < _SMALL or box.kind not in (s.CROP, s.RESIZE):
            return picture
        if (box.width, box.height) == picture.size:
            return picture
        corners = box.left, box.top, box.left + box.width, box.top + box.height
        box.top, box.left, self.item.pitch = 0, 0, box.width * self.item.channels
        return picture.crop(corners)

    def gains_from(self, program: Program) -> bool:
        """Some of torchvision's and Pillow's own code is as fast, unless we save copies as well."""
        (kind, dtype, channels), _, values, _ = self.layout
        if not program.steps:
            return True
        first, kinds = program.steps[0], program.kinds
        if first.kind == s.RESIZE and kind != forms.PIL and first.is_v2 and dtype is torch.uint8:
            # torch has SIMD code of its own for interleaved bytes.
            item = s.Item.from_buffer_copy(self.layout.item)
            if item.interleaved and not item.gapped and values >= _FEW_PIXELS * channels:
                return first.interpolation < s.BILINEAR
        if kinds == {s.RESIZE} and program.form.kind == kind == forms.PIL:
            return values >= _FEW_PIXELS * channels
        if values <= _SMALL:
            return True
        rounds = not kinds.isdisjoint(s.ROUNDED)
        if kind == forms.PIL:
            return (rounds or s.SCALE in kinds) and not first.left + first.top
        return torch.get_num_threads() <= (4 if rounds else 2 if s.SCALE in kinds else 0)


def transformed(
    kernels: Kernels, images: Sequence[LazyImage], programs: Sequence[Program]
) -> list[Picture]:
    """Each image through its program, all with the same draws. Raises `Declined`."""
    if not images[0].gains_from(programs[0]):
        raise Declined
    state = torch.default_generator.get_state() if programs[0].is_random else None
    twister = 0 if state is None else state.data_ptr()
    for index, image in enumerate(images):
        item = image.draw(kernels, programs[index], twister)
        if item.problem:
            raise Declined(item.failed_step, index)
        if index and (item.height, item.width) != (images[0].item.height, images[0].item.width):
            raise Declined
    if item.words:
        # Torch itself now draws as many words. Others come if a thread has drawn in between.
        words, view = _words(item.words)
        words.random_()
        if view[-1] != item.last_word & 0x7FFFFFFF:
            raise Declined
    try:
        return [image.result(kernels, program.form) for image, program in zip(images, programs)]
    except Exception:
        if state is not None:
            torch.default_generator.set_state(state)
        raise


@functools.cache
def _words(count: int) -> tuple[torch.Tensor, ctypes.Array[ctypes.c_int32]]:
    view = (ctypes.c_int32 * count)()
    with torch.inference_mode(False):
        return torch.frombuffer(view, dtype=torch.int32), view


@functools.cache
def _uniform_rounds_once() -> bool:
    """That depends on the compiler that built torch, and on the CPU."""
    first, second = (torch.Generator().manual_seed(0) for _ in range(2))
    words = torch.empty(32, dtype=torch.int32).random_(generator=first).numpy()
    drawn = [torch.empty(1).uniform_(0.25, 1.7, generator=second).item() for _ in words]
    offsets = (words & 0xFFFFFF) / 2**24 * (float(np.float32(1.7)) - 0.25)
    for rounds_once, offset in (True, offsets), (False, offsets.astype(np.float32)):
        if (offset + 0.25).astype(np.float32).tolist() == drawn:
            return rounds_once
    raise Untranslatable("this torch draws numbers in a new way")
