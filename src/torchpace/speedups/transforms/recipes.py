"""What each of torchvision's transforms does to one image: its draws, then its functionals.

A recipe may raise `Unsupported` only before its first draw.
"""

import sys
from typing import Any

import torch

from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.transforms.draws import (
    Draws,
    float32_logs,
    require_number,
    require_small_distortion,
)
from torchpace.speedups.transforms.pending import Pending
from torchpace.speedups.transforms.sequence import KNOWN, Recipe, run

_ADJUSTMENTS = "adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue"


def learn(namespace: Any, is_v2: bool) -> list[type]:
    """Add the recipes of one of torchvision's two APIs, and give their classes."""
    kinds = []
    for name, (follow, ahead) in (_SHARED | _V2 if is_v2 else _SHARED).items():
        kinds.append(kind := getattr(namespace, name))
        methods = ("make_params", "transform") if is_v2 else ("get_params",)
        KNOWN[kind] = Recipe(follow, is_v2, ahead, [m for m in methods if hasattr(kind, m)])
    return kinds


def _happens(step: Any, draws: Draws) -> bool:
    require_number(step.p)
    return draws.chance_over(step.p) < 0


def _fill(step: Any, pending: Pending, for_warp: bool = True) -> Any:
    if pending.is_v2:
        if len(step._fill) != 1 or "others" not in step._fill:
            raise Unsupported
        return step._fill["others"]
    if not for_warp or pending.is_pil:
        return step.fill
    return [float(step.fill)] if isinstance(step.fill, (int, float)) else [*map(float, step.fill)]


def _horizontal_flip(step: Any, pending: Pending, draws: Draws) -> None:
    if _happens(step, draws):
        pending.call("hflip")


def _vertical_flip(step: Any, pending: Pending, draws: Draws) -> None:
    if _happens(step, draws):
        pending.call("vflip")


def _random_apply(step: Any, pending: Pending, draws: Draws) -> None:
    require_number(step.p)
    steps, excess = list(step.transforms), draws.chance_over(step.p)
    if excess < 0 or (excess == 0 and not pending.is_v2):
        run(steps, pending, draws, pending.ahead)


def _pad(step: Any, pending: Pending, draws: Draws) -> None:
    pending.call("pad", step.padding, _fill(step, pending, False), step.padding_mode)


def _random_crop(step: Any, pending: Pending, draws: Draws) -> None:
    (height, width), (tall, wide), padding = pending.size, step.size, step.padding
    sides = list(padding) if type(padding) in (list, tuple) else [padding or 0]
    if len(sides) not in (1, 2, 4) or type(sum(sides) + tall + wide) is not int:
        raise Unsupported
    left, top, right, bottom = (sides * 4)[:4]
    if pending.is_v2:  # which keeps them in another order
        top, right = right, top
    spare_y, spare_x = top + height + bottom - tall, left + width + right - wide
    if spare_y < 0 or spare_x < 0:
        raise Unsupported
    if any(sides) if pending.is_v2 else padding is not None:
        pending.call(
            "pad", [left, top, right, bottom], _fill(step, pending, False), step.padding_mode
        )
    always = not pending.is_v2 and (spare_y or spare_x)
    y = draws.below(spare_y + 1) if spare_y or always else 0
    x = draws.below(spare_x + 1) if spare_x or always else 0
    if spare_y or spare_x or not pending.is_v2:
        pending.call("crop", y, x, tall, wide)


def _center_crop(step: Any, pending: Pending, draws: Draws) -> None:
    (height, width), (tall, wide) = pending.size, step.size
    if tall > height or wide > width:
        raise Unsupported
    pending.call("crop", round((height - tall) / 2), round((width - wide) / 2), tall, wide)


def _resize(step: Any, pending: Pending, draws: Draws) -> None:
    height, width = pending.size
    same = step.size in ((height, width), [height, width], min(height, width), [min(height, width)])
    if not (same and step.max_size is None and step.antialias):
        pending.call("resize", step.size, step.interpolation, step.max_size, step.antialias)


def _random_resized_crop(step: Any, pending: Pending, draws: Draws) -> None:
    logs = step._log_ratio.tolist() if pending.is_v2 else float32_logs(*step.ratio)
    height, width = pending.size
    box = draws.box(height, width, step.scale, step.ratio, logs)
    pending.call("crop", *box)
    pending.call("resize", step.size, step.interpolation, None, step.antialias)


def _random_rotation(step: Any, pending: Pending, draws: Draws) -> None:
    fill, angle = _fill(step, pending), draws.between(step.degrees[0], step.degrees[1])
    pending.call("rotate", angle, step.interpolation, step.expand, step.center, fill)


def _random_affine(step: Any, pending: Pending, draws: Draws) -> None:
    fill, angle = _fill(step, pending), draws.between(step.degrees[0], step.degrees[1])
    shift, shear = [0, 0], [0.0, 0.0]
    for axis in range(0 if step.translate is None else 2):
        most = float(step.translate[axis] * pending.size[1 - axis])
        shift[axis] = round(draws.between(-most, most))
    scale = 1.0 if step.scale is None else draws.between(step.scale[0], step.scale[1])
    for axis in range(0 if step.shear is None else len(step.shear) // 2):
        shear[axis] = draws.between(step.shear[2 * axis], step.shear[2 * axis + 1])
    pending.call("affine", angle, shift, scale, shear, step.interpolation, fill, step.center)


def _random_perspective(step: Any, pending: Pending, draws: Draws) -> None:
    (height, width), fill = pending.size, _fill(step, pending)
    require_small_distortion(width, height, step.distortion_scale)
    if _happens(step, draws):
        corners = draws.corners(width, height, step.distortion_scale)
        pending.call("perspective", *corners, step.interpolation, fill)


def _gaussian_blur(step: Any, pending: Pending, draws: Draws) -> None:
    sigma = draws.between(step.sigma[0], step.sigma[1])
    pending.call("gaussian_blur", step.kernel_size, [sigma, sigma])


def _color_jitter(step: Any, pending: Pending, draws: Draws) -> None:
    ranges, order = (step.brightness, step.contrast, step.saturation, step.hue), draws.order()
    factors = [None if pair is None else draws.between(pair[0], pair[1]) for pair in ranges]
    for change in order:
        if factors[change] is not None and not (change >= 2 and pending.is_gray):
            pending.call(_ADJUSTMENTS[change], factors[change])


def _normalize(step: Any, pending: Pending, draws: Draws) -> None:
    if pending.is_pil:
        raise Unsupported
    pending.call("normalize", step.mean, step.std, step.inplace)


def _to_tensor(step: Any, pending: Pending, draws: Draws) -> None:
    if not pending.is_pil:
        raise Unsupported
    pending.is_v2 = False  # v2's functional would warn
    pending.call("to_tensor")


def _pil_to_tensor(step: Any, pending: Pending, draws: Draws) -> None:
    if not pending.is_pil:
        raise Unsupported
    pending.call("pil_to_tensor")


def _to_image(step: Any, pending: Pending, draws: Draws) -> None:
    if pending.is_pil:
        pending.call("pil_to_tensor")
    pending.wrapper = sys.modules["torchvision.tv_tensors"].Image


def _to_pure_tensor(step: Any, pending: Pending, draws: Draws) -> None:
    pending.wrapper = None


def _convert(step: Any, pending: Pending, draws: Draws) -> None:
    if pending.is_pil or not isinstance(step.dtype, torch.dtype):
        raise Unsupported
    if pending.is_v2:
        pending.call("to_dtype", step.dtype, getattr(step, "scale", True))
    else:
        pending.call("convert_image_dtype", step.dtype)


_SHARED: dict[str, tuple[Any, bool | None]] = {
    "RandomHorizontalFlip": (_horizontal_flip, None),
    "RandomVerticalFlip": (_vertical_flip, None),
    "RandomApply": (_random_apply, None),
    "Pad": (_pad, None),
    "RandomCrop": (_random_crop, None),
    "CenterCrop": (_center_crop, None),
    "Resize": (_resize, None),
    "RandomResizedCrop": (_random_resized_crop, None),
    "RandomRotation": (_random_rotation, False),
    "RandomAffine": (_random_affine, False),
    "RandomPerspective": (_random_perspective, False),
    "GaussianBlur": (_gaussian_blur, None),
    "ColorJitter": (_color_jitter, None),
    "Normalize": (_normalize, True),
    "ToTensor": (_to_tensor, True),
    "PILToTensor": (_pil_to_tensor, None),
    "ConvertImageDtype": (_convert, True),
}
_V2: dict[str, tuple[Any, bool | None]] = {
    "ToImage": (_to_image, None),
    "ToPureTensor": (_to_pure_tensor, None),
    "ToDtype": (_convert, True),
}
