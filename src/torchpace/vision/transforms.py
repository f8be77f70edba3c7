"""Turn a torchvision transform into the steps that the `draw` kernel takes."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from torchpace.vision.kernels import program as p
from torchpace.vision.kernels import table as t

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class Untranslatable(Exception):
    """This transform, or one inside it, has to run as torchvision or the user wrote it."""


def torchvision_name(transform: Any) -> str:
    """The name of a class of torchvision's; empty for subclasses and hooked or patched objects."""
    kind = type(transform)
    if isinstance(transform, nn.Module) and (
        transform._forward_hooks or transform._forward_pre_hooks or "forward" in vars(transform)
    ):
        return ""
    if kind in (list, tuple, nn.Sequential, nn.ModuleList):
        return "Compose"
    stock = kind.__module__.startswith("torchvision.transforms.") or kind is nn.Identity
    return kind.__name__ if stock else ""


def children(container: Any) -> list[Any]:
    return list(getattr(container, "transforms", container))


def choice_weights(choice: Any) -> list[float]:
    return [1.0] * len(choice.transforms) if choice.p is None else [*map(float, choice.p)]


@dataclass
class Translation:
    steps: list[list[float]] = field(default_factory=list)
    origins: list[Any] = field(default_factory=list)  # the transform behind each step
    constants: list[float] = field(default_factory=lambda: [*t.FIRST_CONSTANTS])

    def add(self, transform: Any) -> None:
        name = torchvision_name(transform)
        if name == "Compose":
            for child in children(transform):
                self.add(child)
        elif name == "RandomChoice":
            self._add_choice(transform, children(transform), choice_weights(transform))
        elif name == "RandomApply":
            self._add_maybe(transform, transform.p, lambda: self.add(children(transform)))
        elif name in _STEPS:
            step = _STEPS[name](transform, self)
            self._add_maybe(
                transform, getattr(transform, "p", 1), lambda: self._put(transform, step)
            )
        elif name not in ("Identity", "ToPureTensor"):
            raise Untranslatable

    def values(self, values: Any) -> int:
        """The place of a new constant: one number, or one for each channel."""
        if values is None:
            return t.NO_VALUES
        if isinstance(values, dict) or getattr(values, "ndim", 0) > 1:
            raise Untranslatable
        values = values.tolist() if hasattr(values, "tolist") else values
        values = [values] if isinstance(values, numbers.Real) else values
        self.constants += [len(values), *map(float, values)]
        return len(self.constants) - len(values) - 1

    def _put(self, transform: Any, step: Sequence[float]) -> None:
        is_v2 = ".v2." in type(transform).__module__
        self.steps.append([step[0], is_v2, *step[1:], *[0] * (p.STEP - 1 - len(step))])
        self.origins.append(transform)

    def _add_maybe(self, transform: Any, chance: float, add_body: Callable[[], None]) -> None:
        if chance >= 1:
            return add_body()
        start = len(self.steps)
        self._put(transform, (p.MAYBE, chance, 0))
        add_body()
        self.steps[start][3] = len(self.steps) - start - 1

    def _add_choice(self, transform: Any, options: list[Any], weights: list[float]) -> None:
        """Each option is a MAYBE, given that none before it was taken, which ends in a jump."""
        if len(weights) != len(options) or not sum(weights) > 0:
            raise Untranslatable
        jumps = []
        for index, option in enumerate(options):
            start = len(self.steps)
            self._put(transform, (p.MAYBE, weights[index] / (sum(weights[index:]) or 1), 0))
            self.add(option)
            jumps.append(len(self.steps))
            self._put(transform, (p.MAYBE, 0, 0))
            self.steps[start][3] = len(self.steps) - start - 1
        for jump in jumps:
            self.steps[jump][3] = len(self.steps) - jump - 1


def _interpolation(transform: Any, *allowed: str) -> int:
    mode = transform.interpolation
    name = _PILLOW_FILTERS.get(mode, "") if isinstance(mode, int) else getattr(mode, "value", mode)
    if name not in (allowed or t.INTERPOLATIONS):
        raise Untranslatable
    return t.INTERPOLATIONS[name]


def _sizes(values: Any, least: int = 1) -> list[int]:
    values = values if isinstance(values, Sequence) else [values]
    if not all(isinstance(value, numbers.Integral) and int(value) >= least for value in values):
        raise Untranslatable
    return [*map(int, values)]


def _frame(transform: Any, out: Translation, size: Any, placement: int) -> Sequence[float]:
    padding = (_sizes(transform.padding or 0, least=0) * 4)[:4]
    if size and ".v2." in type(transform).__module__:  # kept as left, right, top, bottom
        padding[1], padding[2] = padding[2], padding[1]
    if transform.padding_mode not in t.BORDERS:
        raise Untranslatable
    border, fill = t.BORDERS[transform.padding_mode], out.values(transform.fill)
    return p.FRAME, *padding, border, fill, *(_sizes(size) if size else (0, 0)), placement


def _resize(transform: Any, out: Translation) -> Sequence[float]:
    size, longest = _sizes(transform.size) if transform.size else [0], transform.max_size or 0
    if longest and (len(size) == 2 or longest <= size[0]):
        raise Untranslatable  # torchvision has an error for it
    sizes = (0, 0, 0, 0, *size) if len(size) == 2 else (size[0], longest, 0, 0, 0, 0)
    return p.RESIZE, *sizes, _interpolation(transform), bool(transform.antialias)


def _resized_crop(transform: Any, out: Translation) -> Sequence[float]:
    box = *_ranges(transform), *_sizes(transform.size)
    return p.RESIZED_CROP, *box, _interpolation(transform), bool(transform.antialias)


def _ranges(transform: Any) -> Sequence[float]:
    area, ratio = transform.scale, transform.ratio
    if not (0 <= area[0] <= area[1] and 0 < ratio[0] <= ratio[1] < math.inf):
        raise Untranslatable
    return area[0], area[1], ratio[0], ratio[1]


def _sampling(transform: Any, out: Translation) -> Sequence[float]:
    return _interpolation(transform, "nearest", "bilinear"), out.values(transform.fill)


def _rotation(transform: Any, out: Translation) -> Sequence[float]:
    if transform.expand:
        raise Untranslatable
    angles = -transform.degrees[1], -transform.degrees[0]  # an affine map turns the other way
    centre = transform.center or (math.nan, math.nan)
    return p.AFFINE, *_sampling(transform, out), *angles, 0, 0, 1, 1, 0, 0, 0, 0, *centre


def _affine(transform: Any, out: Translation) -> Sequence[float]:
    shift, scale = transform.translate or (0, 0), transform.scale or (1, 1)
    shear = [*(transform.shear or ()), 0, 0, 0, 0][:4]
    centre = transform.center or (math.nan, math.nan)
    return p.AFFINE, *_sampling(transform, out), *transform.degrees, *shift, *scale, *shear, *centre


def _jitter(transform: Any, out: Translation) -> Sequence[float]:
    ranges = transform.brightness, transform.contrast, transform.saturation, transform.hue
    return p.JITTER, *(bound for pair in ranges for bound in pair or (math.nan, math.nan))


def _gray(transform: Any, out: Translation) -> Sequence[float]:
    if transform.num_output_channels not in (1, 3):
        raise Untranslatable
    return p.GRAY, transform.num_output_channels


def _erase(transform: Any, out: Translation) -> Sequence[float]:
    value = None if isinstance(transform.value, str) else transform.value
    return p.ERASE, *_ranges(transform), out.values(value)


def _normalize(transform: Any, out: Translation) -> Sequence[float]:
    mean, std = out.values(transform.mean), out.values(transform.std)
    if 0 in out.constants[std + 1 :]:
        raise Untranslatable
    return p.NORMALIZE, mean, std


def _convert(transform: Any, out: Translation) -> Sequence[float]:
    scale = getattr(transform, "scale", True)
    if transform.dtype is torch.uint8:
        return p.CONVERT, t.BYTE, 255.999 if scale else 1
    if transform.dtype is not torch.float32:
        raise Untranslatable
    if ".v2." in type(transform).__module__:
        return p.CONVERT, t.FLOAT, 1 / 255 if scale else 1
    return p.CONVERT, t.FLOAT, 1, t.BYTE_RANGE


def _to_pil(transform: Any, out: Translation) -> Sequence[float]:
    if transform.mode not in (None, "L", "RGB"):
        raise Untranslatable
    return p.CONVERT, t.PIL, 255


_STEPS: dict[str, Callable[[Any, Translation], Sequence[float]]] = {
    "RandomHorizontalFlip": lambda flip, out: (p.FLIP, True),
    "RandomVerticalFlip": lambda flip, out: (p.FLIP, False),
    "Pad": lambda pad, out: _frame(pad, out, None, p.ANYWHERE),
    "RandomCrop": lambda crop, out: _frame(
        crop, out, crop.size, p.ANYWHERE_PADDED_TO_FIT if crop.pad_if_needed else p.ANYWHERE
    ),
    "CenterCrop": lambda crop, out: (p.FRAME, 0, 0, 0, 0, 0, 0, *_sizes(crop.size), p.AT_CENTRE),
    "Resize": _resize,
    "RandomResizedCrop": _resized_crop,
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "RandomPerspective": lambda warp, out: (
        p.PERSPECTIVE,
        *_sampling(warp, out),
        warp.distortion_scale,
    ),
    "GaussianBlur": lambda blur, out: (p.BLUR, *_sizes(blur.kernel_size), *blur.sigma),
    "ColorJitter": _jitter,
    "Grayscale": _gray,
    "RandomGrayscale": lambda gray, out: (p.GRAY, 0),
    "RandomErasing": _erase,
    "Normalize": _normalize,
    "ToTensor": lambda convert, out: (p.CONVERT, t.FLOAT, 1, t.BYTE_RANGE),
    "PILToTensor": lambda convert, out: (p.CONVERT, t.BYTE, 0),
    "ToImage": lambda convert, out: (p.CONVERT, t.BYTE, 0),
    "ToPILImage": _to_pil,
    "ToDtype": _convert,
    "ConvertImageDtype": _convert,
}
