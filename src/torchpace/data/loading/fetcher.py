"""Make one batch from its keys and its seed, the same in whichever thread or process."""

import contextlib
import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchpace.data.fetching import vision
from torchpace.data.fetching.folders import is_image_folder, read_folder
from torchpace.data.fetching.gather import (
    NotGatherable,
    Reader,
    columns_of,
    gather,
    getter_of,
    leaves_of,
    only_tensors,
    read_columns,
)
from torchpace.data.fetching.lookup import only_looks_up
from torchpace.data.loading.collation import Collation, transformed
from torchpace.vision.batched import BatchedTransform, batched

_thread = threading.local()


class Source(NamedTuple):
    """All that a worker needs to make batches."""

    dataset: Any
    collation: Collation
    in_batches: bool  # false with `batch_size=None`, when a key is one sample's


class Fetcher:
    def __init__(self, source: Source) -> None:
        self.source, self.dataset = source, source.dataset
        self._batch_transform = source.collation.transform()
        self._transforms: dict[int, BatchedTransform] = {}  # by the id of each dataset of images
        leaves = list(leaves_of(source.dataset))
        is_stock = source.in_batches and source.collation.is_default
        self._gathers = is_stock and all(map(self._recognise, leaves))
        ends_in_our_code = self._batch_transform is None or _is_compiled(self._batch_transform)
        self.reads_files = self._gathers and any(map(is_image_folder, leaves))
        # None of the user's code runs, so threads are safe and no global generator is drawn from.
        self.is_compiled = (
            self._gathers
            and all(getattr(leaf, "target_transform", None) is None for leaf in leaves)
            and ends_in_our_code
        )
        # It draws from no global generator and edits nothing, so it may run here unguarded.
        self.is_pure = self.is_compiled or (
            is_stock
            and ends_in_our_code
            and all(getter_of(leaf) and only_looks_up(leaf) for leaf in leaves)
        )

    def _recognise(self, dataset: Any) -> bool:
        if columns_of(dataset):
            return True
        if not (vision.stores_images(dataset) or is_image_folder(dataset)):
            return False
        if dataset.transform is None:
            return False
        transform = self._transforms[id(dataset)] = batched(dataset.transform)
        return transform.compiled and transform.makes_tensors

    def fetch(self, keys: Any, seed: int) -> Any:
        generator = None
        if self._transforms or self._batch_transform is not None:
            if not hasattr(_thread, "generator"):
                _thread.generator = torch.Generator()
            generator = _thread.generator.manual_seed(seed ^ 0x5EED)  # not the global stream's
        dataset, collation, in_batches = self.source
        if self._gathers:
            read = partial(self._read, generator=generator)
            try:
                fields = gather(dataset, keys, read)
            except NotGatherable:
                # Odd keys, or parts that do not match. Still our draws: this may be a thread.
                samples = [self._sample(key, read) for key in keys]
                return collation.collate(samples, self._batch_transform, generator)
            return transformed(fields, self._batch_transform, generator)
        if not in_batches:
            samples = dataset[keys]
        elif getattr(dataset, "__getitems__", None):
            samples = dataset.__getitems__(keys)
        else:
            samples = [dataset[key] for key in keys]
        return collation.collate(samples, self._batch_transform, generator)

    def _read(self, dataset: Any, indices: np.ndarray, generator: Any) -> list[Tensor]:
        transform = self._transforms.get(id(dataset))
        if transform is None:
            return read_columns(columns_of(dataset), indices)
        if is_image_folder(dataset):
            return read_folder(dataset, indices, transform, generator)
        images = transform(vision.read_images(dataset, indices), generator=generator, pil=True)
        return [images, vision.read_labels(dataset, indices)]

    def _sample(self, key: Any, read: Reader) -> Any:
        if self._transforms:
            with contextlib.suppress(NotGatherable):
                return tuple(field[0] for field in only_tensors(gather(self.dataset, [key], read)))
        return self.dataset[key]


def _is_compiled(transform: Any) -> bool:
    return isinstance(transform, BatchedTransform) and transform.compiled
