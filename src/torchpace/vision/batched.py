"""A torchvision pipeline as one call on a whole batch, with separate draws for each image."""

from collections.abc import Sequence
from typing import Any

import torch

from torchpace.vision.compiled import Images
from torchpace.vision.stages import Batch, Stages, as_images, flattened, is_annotation
from torchpace.vision.transforms import torchvision_name

_LEAVES_PIL = ("ToTensor", "PILToTensor", "ToImage")


def batched(transform: Any, generator: torch.Generator | None = None) -> "BatchedTransform":
    """Make a torchvision v1 or v2 pipeline take [N, C, H, W] batches, each image drawing its own.

    The pipeline's settings are read now. Draws come from `generator`, or else from torch's
    global one. Steps that have no kernel run image by image; the result's repr says which.
    """
    return BatchedTransform(transform, generator)


class BatchedTransform:
    def __init__(self, transform: Any, generator: torch.Generator | None = None) -> None:
        self.transform, self.generator = transform, generator
        self._stages = Stages(transform)

    @property
    def compiled(self) -> bool:
        """No step runs per image, so that a call is thread-safe and draws only one number."""
        return self._stages.compiled

    @property
    def makes_tensors(self) -> bool:
        """The pipeline turns PIL images into tensors, and not back."""
        names = map(torchvision_name, flattened(self.transform))
        changes = [name in _LEAVES_PIL for name in names if name in (*_LEAVES_PIL, "ToPILImage")]
        return bool(changes) and changes[-1]

    def __call__(
        self,
        images: torch.Tensor | Sequence[Any],
        generator: torch.Generator | None = None,
        pil: bool = False,
    ) -> torch.Tensor:
        """Transform a batch, or a list of tensors or PIL images of any sizes, into a new tensor.

        With `pil`, uint8 tensors are treated as the PIL images that they were made from.
        """
        generator = generator or self.generator
        device = generator.device if generator else "cpu"
        batch = _checked(images, pil)
        seed = int(torch.randint(1 << 62, (), generator=generator, device=device).item())
        if isinstance(images, torch.Tensor) and not images.shape[0]:
            blank = Images(images.new_zeros(1, *images.shape[1:]), pil)
            return _stacked(self._stages(blank, seed))[:0]
        result = _stacked(self._stages(batch, seed))
        return result.clone() if isinstance(batch, Images) and result is batch.tensors else result

    def __repr__(self) -> str:
        return "\n    ".join(["batched(", *self._stages.lines()]) + "\n)"


def _checked(images: Any, pil: bool) -> Batch:
    if isinstance(images, torch.Tensor):
        if type(images) is not torch.Tensor:
            if is_annotation(images):
                raise TypeError(f"batched takes images, not a {type(images).__name__}")
            images = images.as_subclass(torch.Tensor)
        if images.ndim != 4:
            raise ValueError(f"batched takes a batch [N, C, H, W], not shape {list(images.shape)}")
        if pil and (images.dtype is not torch.uint8 or images.shape[1] not in (1, 3)):
            raise ValueError("pil=True takes uint8 images with 1 or 3 channels")
        return Images(images, pil)
    if not isinstance(images, (list, tuple)):
        raise TypeError(f"batched takes a tensor or a list of images, not {type(images).__name__}")
    if not images:
        raise ValueError("batched was given an empty list, which has no image size")
    for image in images:
        if isinstance(image, torch.Tensor) and (image.ndim != 3 or is_annotation(image)):
            kind = f"{type(image).__name__} of shape {list(image.shape)}"
            raise ValueError(f"batched takes a list of [C, H, W] images, and this holds a {kind}")
    known = as_images(list(images))
    if known is None:
        return [image.clone() if isinstance(image, torch.Tensor) else image for image in images]
    return Images(known.tensors, [_is_bytes(image) for image in known.tensors]) if pil else known


def _is_bytes(image: torch.Tensor) -> bool:
    return image.dtype is torch.uint8


def _stacked(batch: Batch) -> torch.Tensor:
    images = as_images(batch)
    tensors = batch if images is None else images.tensors
    if isinstance(tensors, torch.Tensor):
        return tensors.contiguous()
    tensors = [torch.as_tensor(tensor) for tensor in tensors]
    kinds = {(tuple(tensor.shape), tensor.dtype): None for tensor in tensors}
    if len(kinds) > 1:
        first, second = (f"{list(shape)} {dtype}" for shape, dtype in list(kinds)[:2])
        raise ValueError(
            f"the pipeline gives images that cannot share a batch: {first} and {second}. "
            "End it with a step that fixes their size."
        )
    return torch.stack(tensors).contiguous()
