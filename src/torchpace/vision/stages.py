"""A pipeline with steps that the kernels do not know, cut into stages around them."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchpace.vision.compiled import Compiled, Images
from torchpace.vision.transforms import (
    Translation,
    Untranslatable,
    children,
    choice_weights,
    torchvision_name,
)

Batch = Images | list[Any]  # a list holds whatever per-image steps gave: tensors, PIL, arrays


class Stages:
    def __init__(self, transform: Any) -> None:
        self.stages: list[Compiled | Branches | OnBatch | PerImage] = []
        for known, group in itertools.groupby(flattened(transform), _is_known):
            run = list(group)
            self.stages += [Compiled(run)] if known else map(_unknown_stage, run)

    @property
    def compiled(self) -> bool:
        return all(
            stage.compiled if isinstance(stage, Branches) else type(stage) is not PerImage
            for stage in self.stages
        )

    def __call__(self, batch: Batch, seed: int) -> Batch:
        for number, stage in enumerate(self.stages):
            if number:
                seed = random.Random(seed).getrandbits(62)
            if not isinstance(stage, Compiled):
                batch = stage(batch, seed)
            elif (images := as_images(batch)) is not None:
                batch = stage(images, seed)
            else:
                batch = PerImage(*stage.transforms)(batch, seed)
        return batch

    def lines(self) -> Iterator[str]:
        for stage in self.stages:
            if isinstance(stage, Branches):
                for chance, option in zip(stage.chances, stage.options):
                    yield f"with chance {chance:.3g}:"
                    yield from (f"    {line}" for line in option.lines())
            else:
                label = {Compiled: "compiled", OnBatch: "whole batch", PerImage: "per image"}
                for transform in stage.transforms:
                    yield f"{label[type(stage)] + ':':<13}{' '.join(repr(transform).split())}"


class PerImage:
    def __init__(self, *transforms: Any) -> None:
        self.transforms = transforms

    def __call__(self, batch: Batch, seed: int) -> Batch:
        items = _items(batch)
        for transform in self.transforms:
            items = [transform(item) for item in items]
        return items


class OnBatch(PerImage):
    """A change of dtype draws nothing, so torchvision's own can take all images at once."""

    def __call__(self, batch: Batch, seed: int) -> Batch:
        if isinstance(batch, Images) and isinstance(batch.tensors, torch.Tensor) and not batch.pil:
            return Images(self.transforms[0](batch.tensors), False)
        return super().__call__(batch, seed)


class Branches:
    """RandomApply or RandomChoice: each option takes the images that drew it."""

    def __init__(self, options: Sequence[Any], weights: Sequence[float]) -> None:
        self.options = [Stages(option) for option in options]
        self.chances = [weight / sum(weights) for weight in weights]
        self.compiled = all(option.compiled for option in self.options)

    def __call__(self, batch: Batch, seed: int) -> Batch:
        items, chance = _items(batch), random.Random(~seed % 2**63)
        choices = chance.choices(self.options, self.chances, k=len(items))
        for option in self.options:
            if places := [place for place, choice in enumerate(choices) if choice is option]:
                results = option([items[place] for place in places], chance.getrandbits(62))
                for place, result in zip(places, _items(results)):
                    items[place] = result
        return items


def flattened(transform: Any) -> Iterator[Any]:
    if torchvision_name(transform) == "Compose":
        for child in children(transform):
            yield from flattened(child)
    elif callable(transform):
        yield transform
    else:
        raise TypeError(f"a transform must be callable, and {transform!r} is not")


def _is_known(transform: Any) -> bool:
    try:
        Translation().add(transform)
    except Untranslatable:
        return False
    return True


def _unknown_stage(transform: Any) -> Branches | PerImage:
    name = torchvision_name(transform)
    if name == "RandomApply":
        chance = min(max(transform.p, 0), 1)
        return Branches([children(transform), []], [chance, 1 - chance])
    if name == "RandomChoice":
        weights = choice_weights(transform)
        if len(weights) == len(transform.transforms) and sum(weights) > 0:
            return Branches(children(transform), weights)
    return OnBatch(transform) if name in ("ToDtype", "ConvertImageDtype") else PerImage(transform)


def _items(batch: Batch) -> list[Any]:
    """Each image as torchvision would see it, and the caller's to edit."""
    if not isinstance(batch, Images):
        return list(batch)
    flags = batch.pil if isinstance(batch.pil, list) else itertools.repeat(batch.pil)
    return [_to_pil(image) if pil else image.clone() for image, pil in zip(batch.tensors, flags)]


def _to_pil(image: torch.Tensor) -> Any:
    from torchvision.transforms.functional import to_pil_image

    return to_pil_image(image)


def as_images(batch: Batch) -> Images | None:
    """The batch as the kernels take it, if it is of images that they know."""
    if isinstance(batch, Images):
        return batch
    tensors, pil = [], []
    for item in batch:
        pil.append(getattr(item, "mode", None) in ("L", "RGB"))
        if pil[-1]:
            item = torch.from_numpy(np.atleast_3d(np.array(item))).permute(2, 0, 1)
        if not isinstance(item, torch.Tensor) or item.ndim != 3 or is_annotation(item):
            return None
        if item.dtype is not torch.uint8 and not item.is_floating_point():
            return None
        tensors.append(item.as_subclass(torch.Tensor))
    return Images(tensors, pil)


def is_annotation(tensor: torch.Tensor) -> bool:
    return type(tensor).__module__.startswith("torchvision.") and type(tensor).__name__ != "Image"
