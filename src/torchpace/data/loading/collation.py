"""The loader's `collate_fn`, which also carries the two settings that torch's loader lacks.

Lightning and accelerate rebuild a loader from torch's own attributes, and would drop any other.
"""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchpace.data.fetching.collate import collation_is_stock, quick_collate
from torchpace.vision.batched import BatchedTransform, batched

Workers = Literal["auto", "threads", "processes"]
BatchTransform = Callable[..., Any] | list[Callable[..., Any]]


class Collation:
    """Its other attributes are `collate_fn`'s own, so a script can still read and set them."""

    collate_fn: Callable[[Any], Any]
    batch_transform: BatchTransform | None
    workers: Workers | None

    def __init__(
        self,
        collate_fn: Callable[[Any], Any],
        batch_transform: BatchTransform | None = None,
        workers: Workers | None = None,
    ) -> None:
        given = batch_transform
        if not (given is None or callable(given) or type(given) is list):
            raise TypeError(f"batch_transform must be callable, not {type(given).__name__}")
        vars(self).update(collate_fn=collate_fn, batch_transform=given, workers=workers)

    def __call__(self, samples: Any) -> Any:
        return self.collate(samples, self.transform(), None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as `__deepcopy__`, which would copy only `collate_fn`
            raise AttributeError(name)
        return getattr(self.collate_fn, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.collate_fn, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Collation, (self.collate_fn, self.batch_transform, self.workers)

    def as_collate_fn(self) -> Callable[[Any], Any]:
        """The user's own function, when we have nothing to add to it."""
        adds_nothing = self.batch_transform is None and self.workers is None
        return self.collate_fn if adds_nothing and self.collate_fn is not default_collate else self

    @property
    def is_default(self) -> bool:
        return self.collate_fn is default_collate and collation_is_stock()

    def transform(self) -> Any:
        """`batch_transform`, ready for a whole batch."""
        given = self.batch_transform
        return batched(given) if given is not None and _is_from_torchvision(given) else given

    def collate(self, samples: Any, transform: Any, generator: torch.Generator | None) -> Any:
        if not self.is_default or type(samples) is not list or not samples:
            return transformed(self.collate_fn(samples), transform, generator)
        if isinstance(transform, BatchedTransform) and _differ_in_size(samples):
            images = transform([sample[0] for sample in samples], generator=generator)
            return [images, *quick_collate([sample[1:] for sample in samples], default_collate)]
        return transformed(quick_collate(samples, default_collate), transform, generator)


def collation_of(collate_fn: Callable[[Any], Any]) -> Collation:
    return collate_fn if isinstance(collate_fn, Collation) else Collation(collate_fn)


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
