"""Read a dataset's batches whole where that gives the very bits, and strides, that torch would."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchpace.data.fetching.collate import laid_out_like
from torchpace.data.fetching.gather import (
    TENSORS,
    NotGatherable,
    columns_of,
    getter_of,
    only_tensors,
    read_columns,
)
from torchpace.data.fetching.vision import read_images, read_labels, stores_images

_V1, _V2 = "torchvision.transforms.transforms", "torchvision.transforms.v2"
_LARGEST_SAMPLE_BYTES = 64 << 10  # beyond it, the copy is the whole cost either way


class ExactReader:
    """Serves one epoch. It checks itself against torch on one sample of each dataset."""

    def __init__(self) -> None:
        self._examples: dict[tuple[Any, ...], list[Tensor] | None] = {}

    def __call__(self, dataset: Any, indices: np.ndarray) -> list[Tensor]:
        if columns := columns_of(dataset):
            if any(_sample_bytes(column) > _LARGEST_SAMPLE_BYTES for column in columns):
                raise NotGatherable
            fields = read_columns(columns, indices)
            if getter_of(dataset) == TENSORS and all(field.ndim < 4 for field in fields):
                return fields
        elif stores_images(dataset) and dataset.target_transform is None:
            steps = [_on_a_batch(step, dataset) for step in _steps_of(dataset.transform)]
            if sum(step in _FROM_PIL.values() for step in steps) != 1:
                raise NotGatherable
            images = read_images(dataset, indices).contiguous()
            for step in steps:
                images = step(images)
            fields = only_tensors([images, read_labels(dataset, indices)])
        else:
            raise NotGatherable
        return self._as_torch_gives_them(dataset, indices.item(0), fields)

    def _as_torch_gives_them(self, dataset: Any, first: int, fields: list[Tensor]) -> list[Tensor]:
        key = (id(dataset), *((field.dtype, field.shape[1:]) for field in fields))
        if key not in self._examples:
            stock = default_collate([dataset[first]] * 2)
            self._examples[key] = stock if all(map(_start_alike, stock, fields)) else None
        examples = self._examples[key]
        if examples is None:
            raise NotGatherable
        return list(map(_restrided, fields, examples))


def _sample_bytes(column: Any) -> int:
    return 0 if type(column) is list else math.prod(column.shape[1:]) * column.itemsize


def _start_alike(stock: Tensor, ours: Tensor) -> bool:
    return (
        (type(stock), stock.dtype, stock.shape[1:]) == (type(ours), ours.dtype, ours.shape[1:])
        # Loosely, because another speed-up may be rounding torchvision's side differently.
        and torch.allclose(stock[0], ours[0], atol=1e-5, equal_nan=True)
    )


def _restrided(field: Tensor, example: Tensor) -> Tensor:
    same = field.stride() == example.stride()
    return field if same else laid_out_like(example, len(field)).copy_(field)


def _name_of(step: Any) -> str:
    if getattr(step, "_forward_hooks", None) or getattr(step, "_forward_pre_hooks", None):
        raise NotGatherable
    module = type(step).__module__
    return f"{_V2 if module.startswith(_V2) else module}.{type(step).__name__}"


def _steps_of(transform: Any) -> list[Any]:
    if _name_of(transform) in (f"{_V1}.Compose", f"{_V2}.Compose"):
        return [step for part in transform.transforms for step in _steps_of(part)]
    return [transform]


def _to_tensor(images: Tensor) -> Tensor:
    return images.to(torch.get_default_dtype()).div_(255)


def _to_image(images: Tensor) -> Tensor:
    return images


_FROM_PIL = {
    f"{_V1}.ToTensor": _to_tensor,
    f"{_V2}.ToTensor": _to_tensor,
    f"{_V1}.PILToTensor": _to_image,
    f"{_V2}.PILToTensor": _to_image,
    f"{_V2}.ToImage": _to_image,
}
_ELEMENTWISE = {
    f"{_V1}.Normalize",
    f"{_V1}.ConvertImageDtype",
    f"{_V2}.Normalize",
    f"{_V2}.ToDtype",
}


def _on_a_batch(step: Any, dataset: Any) -> Callable[[Tensor], Tensor]:
    """Only steps that draw nothing and treat each pixel alone."""
    name = _name_of(step)
    if name in _FROM_PIL:
        return _FROM_PIL[name]
    if name in _ELEMENTWISE:
        return step
    if name in (f"{_V1}.Resize", f"{_V2}.Resize") and step.max_size is None:
        sides = {step.size} if isinstance(step.size, int) else set(step.size)
        if sides == set(read_images(dataset, np.zeros(1, np.int64)).shape[2:]) and len(sides) == 1:
            return lambda images: images
    raise NotGatherable
