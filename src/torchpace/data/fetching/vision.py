"""torchvision's datasets of stored images, read as uint8 batches without a PIL image for each."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchpace.data.fetching.collate import quick_collate
from torchpace.data.fetching.gather import getter_of, is_stored, picked


class _Storage(NamedTuple):
    axes: str  # of one image in `data`
    labels: str  # the attribute that holds them
    as_int: bool  # whether `__getitem__` passes each through `int`


_NUMPY_BYTES = np.dtype(np.uint8)
TRANSFORMS = ("transform", "target_transform")
_STORAGES = {
    f"torchvision.datasets.{name}.__getitem__": storage
    for name, storage in {
        "mnist.MNIST": _Storage("HW", "targets", True),
        "mnist.QMNIST": _Storage("HW", "targets", False),
        "usps.USPS": _Storage("HW", "targets", True),
        "cifar.CIFAR10": _Storage("HWC", "targets", False),
        "svhn.SVHN": _Storage("CHW", "labels", True),
        "stl10.STL10": _Storage("CHW", "labels", True),
    }.items()
}


def stores_images(dataset: Any) -> bool:
    storage = _STORAGES.get(getter_of(dataset))
    if storage is None or not is_stored(dataset, "data", storage.labels, *TRANSFORMS):
        return False
    if type(dataset.data) not in (Tensor, np.ndarray, np.memmap):
        return False
    dtype, shape = dataset.data.dtype, dataset.data.shape
    return (
        (dtype is torch.uint8 or dtype is _NUMPY_BYTES)
        and len(shape) == 1 + len(storage.axes)
        and (storage.axes == "HW" or shape[1 + storage.axes.index("C")] == 3)
        and getattr(dataset, storage.labels) is not None
    )


def read_images(dataset: Any, indices: np.ndarray) -> Tensor:
    """As [N, C, H, W], in the strides that they are stored in."""
    stored = dataset.data.numpy() if type(dataset.data) is Tensor else dataset.data
    # NumPy wakes no threads. `take` is the quicker, but first copies all of a strided array.
    images = stored.take(indices, 0) if stored.flags.c_contiguous else stored[indices]
    axes = _STORAGES[getter_of(dataset)].axes
    if axes == "HW":
        return torch.from_numpy(images[:, None])
    return torch.from_numpy(images.transpose(0, 3, 1, 2) if axes == "HWC" else images)


def read_labels(dataset: Any, indices: np.ndarray) -> Any:
    storage = _STORAGES[getter_of(dataset)]
    labels, as_int = picked(getattr(dataset, storage.labels), indices), storage.as_int
    if not as_int and getattr(dataset, "compat", False):  # QMNIST keeps eight numbers an image
        labels, as_int = labels[:, 0].clone(), True
    if type(labels) is Tensor and labels.ndim == 1 and as_int and dataset.target_transform is None:
        return labels.long()
    return collate_labels(dataset, list(map(int, labels) if as_int else labels))


def collate_labels(dataset: Any, labels: list[Any]) -> Any:
    if dataset.target_transform is not None:
        labels = list(map(dataset.target_transform, labels))
    return quick_collate(labels, default_collate)
