"""The loader's `collate_fn`, which also carries the two settings that torch's loader lacks.

Lightning and accelerate rebuild a loader from torch's own attributes, and would drop any other.
"""

import copy
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchpace.data.fetching.collate import collation_is_stock, quick_collate
from torchpace.vision.batched import BatchedTransform, batched

Workers = Literal["auto", "threads", "processes"]


@dataclass(frozen=True, eq=False)
class Collation:
    collate_fn: Callable[[Any], Any]
    batch_transform: Any
    workers: Workers

    def __call__(self, samples: Any) -> Any:
        return self.collate(samples, self.transform(), None)

    @property
    def is_default(self) -> bool:
        return self.collate_fn is default_collate and collation_is_stock()

    def transform(self) -> Callable[..., Tensor] | None:
        """`batch_transform` as it is now, ready for a whole batch."""
        given = self.batch_transform
        return batched(given) if _is_from_torchvision(given) else given

    def collate(self, samples: Any, transform: Any, generator: torch.Generator | None) -> Any:
        if not self.is_default or type(samples) is not list or not samples:
            return transformed(self.collate_fn(samples), transform, generator)
        if isinstance(transform, BatchedTransform) and _differ_in_size(samples):
            images = transform([sample[0] for sample in samples], generator=generator)
            return [images, *quick_collate([sample[1:] for sample in samples], default_collate)]
        return transformed(quick_collate(samples, default_collate), transform, generator)


def transformed(batch: Any, transform: Any, generator: torch.Generator | None) -> Any:
    """`batch`, with `transform` applied to its images."""
    if transform is None:
        return batch
    if isinstance(batch, Tensor):
        result = (
            transform(batch, generator=generator)
            if isinstance(transform, BatchedTransform)
            else transform(batch)
        )
        if not isinstance(result, Tensor):
            raise TypeError(
                "batch_transform is given the batch's images and must return a tensor, "
                f"not {type(result).__name__}"
            )
        return result
    place = _place_of_images(batch)
    fields = list(batch) if isinstance(batch, tuple) else copy.copy(batch)
    fields[place] = transformed(batch[place], transform, generator)
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(fields)
    return fields


def _place_of_images(batch: Any) -> Any:
    fields: Any = ()
    if isinstance(batch, MutableMapping):
        fields = batch.items()
    elif isinstance(batch, list | tuple):
        fields = enumerate(batch)
    tensors = {place: field for place, field in fields if isinstance(field, Tensor)}
    if not tensors:
        raise TypeError(
            f"batch_transform found no tensor in the batch, which is a {type(batch).__name__}"
        )
    return min(tensors, key=lambda place: (place != "image", tensors[place].ndim < 4))


def _differ_in_size(samples: list[Any]) -> bool:
    first = samples[0]
    return (
        type(first) is tuple
        and isinstance(first[0], Tensor)
        and first[0].ndim == 3
        and len({sample[0].shape for sample in samples}) > 1
    )


def _is_from_torchvision(transform: Any) -> bool:
    if isinstance(transform, torch.nn.Sequential):
        return any(map(_is_from_torchvision, transform))
    return isinstance(transform, list | tuple) or any(
        kind.__module__.startswith("torchvision.transforms") for kind in type(transform).__mro__
    )
