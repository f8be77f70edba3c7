"""An image on its way through transforms. Operations collect in one job until it is needed."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import functional as v1_functional

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.transforms.job import DEPTHS, Gain, Job
from torchpace.speedups.transforms.shortcuts import SHORTCUTS

_OPERATIONS: dict[str, tuple[Any, Any]] = {}


class Pending:
    job: Job | None = None
    is_v2 = False  # of the transform at work
    ahead = (
        False  # a conversion or Normalize will join a job begun now, so even a flip may begin one
    )
    refused = False  # by the kernel, which need not be asked again
    wrapper: Any = None  # tv_tensors.Image, while the image is one
    unwrapped: tuple[Any, Any] = None, None  # a plain tensor, and the Image that it came from

    def __init__(self, image: Any) -> None:
        self.image = image

    def is_ready_for(self, is_v2: bool) -> bool:
        """Is this an image that a recipe can take? If so, it is the transform's from now."""
        self.is_v2, kind = is_v2, type(self.image)
        if self.job:
            return is_v2 or not self.wrapper
        if kind.__name__ == "Image" and kind.__module__ == "torchvision.tv_tensors._image":
            self.unwrapped = self.image.as_subclass(torch.Tensor), self.image
            self.wrapper, self.image = kind, self.unwrapped[0]
        if self.wrapper and not is_v2:
            return False
        if type(self.image) is torch.Tensor:
            self.refused |= not (self.image.is_cpu and self.image.dtype in DEPTHS)
            return self.image.ndim >= 3
        return isinstance(self.image, Image.Image)

    @property
    def is_pil(self) -> bool:
        return self.job.is_pil if self.job else type(self.image) is not torch.Tensor

    @property
    def is_gray(self) -> bool:
        if self.job:
            return self.job.channels == 1
        return self.image.mode == "L" if self.is_pil else self.image.shape[-3] == 1

    @property
    def size(self) -> Any:
        if self.job:
            return self.job.height, self.job.width
        return self.image.shape[-2:] if type(self.image) is torch.Tensor else self.image.size[::-1]

    def call(self, functional: str, *arguments: Any) -> None:
        """Apply one of torchvision's functionals, in the kernel if that can be done."""
        operation, when = _OPERATIONS.get(functional, (None, None))
        wanted = operation and not self.refused and (when is None or when(self))
        if wanted and operation(self, arguments):
            return
        image, shortcut = self.plain(), SHORTCUTS.get(functional)
        self.image = shortcut and shortcut(image, *arguments)
        if self.image is None:
            v2 = self.is_v2 and sys.modules["torchvision.transforms.v2.functional"]
            self.image = getattr(v2 or v1_functional, functional)(image, *arguments)

    def plain(self) -> Any:
        if self.job:
            self.image, self.job = self.job.result(), None
        return self.image

    def result(self) -> Any:
        image, wrapper, self.wrapper = self.plain(), self.wrapper, None
        if not wrapper:
            return image
        return self.unwrapped[1] if image is self.unwrapped[0] else image.as_subclass(wrapper)


def offer(
    speedup: Speedup,
    functional: str,
    operation: Callable[..., None],
    gain: Gain,
    when: Callable[[Pending], Any] | None = None,
) -> None:
    """Let transforms add `operation` to their job in place of calling a functional."""

    def add(pending: Pending, arguments: tuple[Any, ...]) -> bool:
        pending.refused = True
        job = pending.job or Job(pending.image, gain)
        pending.refused = False
        job.is_v2 = pending.is_v2
        operation(job, *arguments)
        pending.job = job
        speedup.applied()
        return True

    _OPERATIONS[functional] = speedup.guarded(add), when
    speedup.undo.callback(_OPERATIONS.pop, functional)
