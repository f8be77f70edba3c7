"""torchvision's transform classes with cheaper draws and dispatch. Its functionals do the rest."""

from functools import partial
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import functional as F
from torchvision.transforms import transforms as v1

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms import colours
from torchpace.speedups.transforms.draws import (
    draws,
    float32_logs,
    require_number,
    require_small_distortion,
)

_FACTORS = ("brightness_factor", "contrast_factor", "saturation_factor", "hue_factor")


def install_v1(speedup: Speedup) -> None:
    replace = partial(speedup.replace, runs_user_code=True)  # a rerun would draw again
    replace(v1.RandomHorizontalFlip, "forward", _maybe("hflip"))
    replace(v1.RandomVerticalFlip, "forward", _maybe("vflip"))
    replace(v1.RandomApply, "forward", _random_apply)
    replace(v1.RandomCrop, "get_params", _crop_place)
    replace(v1.RandomResizedCrop, "get_params", _resized_crop_box)
    replace(v1.RandomPerspective, "get_params", _corners)
    replace(v1.RandomPerspective, "forward", _perspective)
    replace(v1.ColorJitter, "forward", _jitter)


def install_v2(speedup: Speedup) -> None:
    from torchvision import tv_tensors
    from torchvision.transforms import v2
    from torchvision.transforms.v2 import _geometry, _transform, _utils

    stock_selection, stock_call = v2.Transform._needs_transform_list, v2.Transform._call_kernel
    tensors = torch.Tensor, tv_tensors.Image

    def require_one_image(inputs: Any) -> Any:
        if len(inputs) != 1 or not (
            type(inputs[0]) in tensors or isinstance(inputs[0], Image.Image)
        ):
            raise Unsupported
        return inputs[0]

    def forward(self: Any, *inputs: Any, by_chance: bool = False) -> Any:
        image = require_one_image(inputs)
        if type(self)._needs_transform_list is not stock_selection:
            raise Unsupported
        if by_chance:
            require_number(self.p)
            stream = draws()
        self.check_inputs([image])
        if by_chance and stream.chance_over(self.p) >= 0:
            return image
        wanted = _utils.check_type(image, self._transformed_types)
        parameters = self.make_params([image] if wanted else [])
        return self.transform(image, parameters) if wanted else image

    def random_apply(self: Any, *inputs: Any) -> Any:
        image = require_one_image(inputs)
        require_number(self.p)
        for transform in self.transforms if draws().chance_over(self.p) < 0 else ():
            image = transform(image)
        return image

    def size(flat_inputs: Any) -> tuple[int, int]:
        image = require_one_image(flat_inputs)
        if type(image) is tv_tensors.Image:
            return image.shape[-2], image.shape[-1]
        return _size(image)

    def resized_crop_box(self: Any, flat_inputs: Any) -> dict[str, int]:
        stream = draws()
        box = stream.box(
            *_geometry.query_size(flat_inputs), self.scale, self.ratio, self._log_ratio.tolist()
        )
        return dict(zip(("top", "left", "height", "width"), box))

    def perspective_map(self: Any, flat_inputs: Any) -> dict[str, list[float]]:
        height, width = _geometry.query_size(flat_inputs)
        corners = _corners(width, height, self.distortion_scale)
        return {"coefficients": _geometry._get_perspective_coeffs(*corners)}

    def jitter(self: Any, inpt: Any, params: dict[str, Any]) -> Any:
        image = require_one_image([inpt])
        if type(self)._call_kernel is not stock_call or not torch.is_tensor(params["fn_idx"]):
            raise Unsupported
        changes = _in_order(params["fn_idx"], [params[name] for name in _FACTORS])
        if type(image) is not tv_tensors.Image:
            return colours.adjust_in_turn(image, changes, True)
        plain = colours.adjust_in_turn(image.as_subclass(torch.Tensor), changes, True)
        return plain.as_subclass(tv_tensors.Image)

    replace = partial(speedup.replace, runs_user_code=True)
    replace(v2.Transform, "forward", forward)
    replace(_transform._RandomApplyTransform, "forward", partial(forward, by_chance=True))
    replace(v2.RandomApply, "forward", random_apply)
    replace(v2.RandomResizedCrop, "make_params", resized_crop_box)
    replace(v2.RandomPerspective, "make_params", perspective_map)
    replace(v2.ColorJitter, "transform", jitter)
    speedup.replace(_geometry, "query_size", size)


def _size(image: Any) -> tuple[int, int]:
    if type(image) is torch.Tensor and image.ndim >= 2:
        return image.shape[-2], image.shape[-1]
    if isinstance(image, Image.Image):
        return image.size[::-1]
    raise Unsupported


def _maybe(functional: str) -> Any:
    def forward(self: Any, img: Any) -> Any:
        require_number(self.p)
        return getattr(F, functional)(img) if draws().chance_over(self.p) < 0 else img

    return forward


def _random_apply(self: Any, img: Any) -> Any:
    require_number(self.p)
    if draws().chance_over(self.p) <= 0:
        for transform in self.transforms:
            img = transform(img)
    return img


def _crop_place(img: Any, output_size: Any) -> tuple[int, int, int, int]:
    (height, width), (tall, wide) = _size(img), output_size
    if (
        type(tall + wide) is not int
        or tall > height
        or wide > width
        or tall + wide == height + width
    ):
        raise Unsupported
    stream = draws()
    return stream.below(height - tall + 1), stream.below(width - wide + 1), tall, wide


def _resized_crop_box(img: Any, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    return draws().box(*_size(img), scale, ratio, float32_logs(*ratio))


def _corners(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
    require_small_distortion(width, height, distortion_scale)
    before = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
    return before, draws().corners(width, height, distortion_scale)


def _perspective(self: Any, img: Any) -> Any:
    (height, width), fill = _size(img), self.fill
    require_number(self.p)
    if type(img) is torch.Tensor:
        require_number(fill)
        fill = [float(fill)]
    if draws().chance_over(self.p) >= 0:
        return img
    before, after = self.get_params(width, height, self.distortion_scale)
    return F.perspective(img, before, after, self.interpolation, fill)


def _jitter(self: Any, img: Any) -> Any:
    ranges = self.brightness, self.contrast, self.saturation, self.hue
    if self.get_params is not _STOCK_JITTER_DRAW:
        raise Unsupported
    stream, order = draws(), torch.randperm(4)
    factors = [None if pair is None else stream.between(pair[0], pair[1]) for pair in ranges]
    return colours.adjust_in_turn(img, _in_order(order, factors), False)


def _in_order(order: torch.Tensor, factors: list[Any]) -> list[tuple[str, float]]:
    return [(colours.NAMES[at], factors[at]) for at in order.tolist() if factors[at] is not None]


_STOCK_JITTER_DRAW = v1.ColorJitter.get_params
