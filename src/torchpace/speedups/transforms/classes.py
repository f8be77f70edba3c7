"""Have torchvision's transform classes follow their recipes."""

from functools import partial
from typing import Any

import torch
from PIL import Image
from torchvision import transforms as v1

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.transforms import recipes, sequence
from torchpace.speedups.transforms.draws import draws, float32_logs, require_small_distortion
from torchpace.speedups.transforms.pending import Pending


def install_v1(speedup: Speedup) -> None:
    replace = partial(speedup.replace, runs_user_code=True)  # a rerun would draw again
    for kind in recipes.learn(v1, is_v2=False):
        if kind.__name__.startswith(("Random", "ColorJitter", "GaussianBlur", "Normalize")):
            replace(kind, "forward", _forward_v1)
    replace(v1.Compose, "__call__", lambda self, img: _compose(self, img))
    # Scripts call these themselves, to give an image and its mask the same parameters.
    replace(v1.RandomResizedCrop, "get_params", _resized_crop_box)
    replace(v1.RandomPerspective, "get_params", _corners)


def install_v2(speedup: Speedup) -> None:
    from torchvision.transforms import v2

    replace = partial(speedup.replace, runs_user_code=True)
    for kind in recipes.learn(v2, is_v2=True):
        replace(kind, "forward", _forward)
    replace(v2.Compose, "forward", _compose)


def _forward(self: Any, *inputs: Any) -> Any:
    recipe = sequence.KNOWN.get(type(self))
    if recipe is None or len(inputs) != 1 or sequence.has_foreign_parts(self):
        raise Unsupported
    pending = Pending(inputs[0])
    if not pending.is_ready_for(recipe.is_v2):
        raise Unsupported
    recipe.follow(self, pending, draws())
    return pending.result()


def _forward_v1(self: Any, img: Any = None, *, tensor: Any = None) -> Any:
    return _forward(self, img)  # Normalize names its argument `tensor`; None falls back


def _compose(self: Any, *inputs: Any) -> Any:
    if len(inputs) != 1 or type(self.transforms) not in (list, tuple) or not self.transforms:
        raise Unsupported
    pending = Pending(inputs[0])
    sequence.run(self.transforms, pending, draws())
    return pending.result()


def _resized_crop_box(img: Any, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    if isinstance(img, Image.Image):
        width, height = img.size
    elif type(img) is torch.Tensor and img.ndim >= 2:
        height, width = img.shape[-2:]
    else:
        raise Unsupported
    return draws().box(height, width, scale, ratio, float32_logs(*ratio))


def _corners(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
    require_small_distortion(width, height, distortion_scale)
    return draws().corners(width, height, distortion_scale)
