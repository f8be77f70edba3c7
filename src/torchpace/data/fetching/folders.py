"""torchvision's `ImageFolder`, decoded by PIL and then transformed a batch at a time."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchpace.data.fetching.gather import NotGatherable, getter_of, picked
from torchpace.data.fetching.vision import collate_labels
from torchpace.vision.batched import BatchedTransform

_MODULE = "torchvision.datasets.folder"
_DECODED_BYTES = 2 << 20  # transformed while still in the cache; a batch of photos is gigabytes


def is_image_folder(dataset: Any) -> bool:
    if getter_of(dataset) != f"{_MODULE}.DatasetFolder.__getitem__":
        return False
    folder = sys.modules[_MODULE]
    uses_pil = sys.modules["torchvision"].get_image_backend() == "PIL"
    return dataset.loader is folder.pil_loader or (
        dataset.loader is folder.default_loader and uses_pil
    )


def read_folder(
    dataset: Any, indices: np.ndarray, transform: BatchedTransform, generator: torch.Generator
) -> list[Tensor]:
    paths, labels = zip(*picked(dataset.samples, indices))
    pieces, decoded, decoded_bytes = [], [], 0
    for number, path in enumerate(paths, 1):
        decoded.append(_decode(path))
        decoded_bytes += 3 * decoded[-1].width * decoded[-1].height
        if decoded_bytes >= _DECODED_BYTES or number == len(paths):
            pieces.append(transform(decoded, generator=generator))
            decoded, decoded_bytes = [], 0
    if len({piece.shape[1:] for piece in pieces}) > 1:
        raise NotGatherable
    return [torch.cat(pieces), collate_labels(dataset, list(labels))]


def _decode(path: Any) -> Any:
    from PIL import Image

    with open(path, "rb") as file:
        image = Image.open(file)
        image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
