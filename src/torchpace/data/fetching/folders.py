"""torchvision's `ImageFolder`, decoded by PIL and then transformed a batch at a time."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchpace.data.fetching.gather import NotGatherable, getter_of, is_stored, picked
from torchpace.data.fetching.vision import TRANSFORMS, collate_labels
from torchpace.vision.batched import BatchedTransform

if TYPE_CHECKING:
    from PIL.Image import Image

_MODULE = "torchvision.datasets.folder"
_DECODED_BYTES = 2 << 20  # transformed while still in the cache; a batch of photos is gigabytes
# PIL holds the GIL for part of each image's time, and for nearly all of a small one's.
_MOST_THREADS, _FEWEST_PIXELS_FOR_THREADS = 8, 128 * 128


def is_image_folder(dataset: Any) -> bool:
    if getter_of(dataset) != f"{_MODULE}.DatasetFolder.__getitem__":
        return False
    if not is_stored(dataset, "samples", "loader", *TRANSFORMS):
        return False
    folder = sys.modules[_MODULE]
    uses_pil = sys.modules["torchvision"].get_image_backend() == "PIL"
    loader = (
        folder.pil_loader
        if dataset.loader is folder.default_loader and uses_pil
        else dataset.loader
    )
    # A script may have put its own in the module, to skip damaged files.
    return loader is folder.pil_loader and getattr(loader, "__globals__", None) is vars(folder)


def read_folder(
    dataset: Any,
    indices: np.ndarray,
    transform: BatchedTransform,
    generator: torch.Generator | None,
) -> list[Tensor]:
    paths, labels = zip(*picked(dataset.samples, indices))
    pieces, decoded, decoded_bytes = [], [], 0
    for number, image in enumerate(_decode_all(paths), 1):
        decoded.append(image)
        decoded_bytes += 3 * image.width * image.height
        if decoded_bytes >= _DECODED_BYTES or number == len(paths):
            pieces.append(transform(decoded, generator=generator))
            decoded, decoded_bytes = [], 0
    if len({piece.shape[1:] for piece in pieces}) > 1:
        raise NotGatherable
    return [torch.cat(pieces), collate_labels(dataset, list(labels))]


def _decode_all(paths: Sequence[str]) -> Iterator["Image"]:
    """On as many threads as torch may use, which is one in a worker. None outlasts the batch."""
    first = _decode(paths[0])
    threads = min(torch.get_num_threads(), len(paths) - 1, _MOST_THREADS)
    if threads < 2 or first.width * first.height < _FEWEST_PIXELS_FOR_THREADS:
        yield first
        yield from map(_decode, paths[1:])
        return
    with ThreadPoolExecutor(threads, "torchpace-decode") as pool:
        decoding = deque(pool.submit(_decode, path) for path in paths[1 : 1 + 4 * threads])
        yield first
        for path in paths[1 + len(decoding) :]:
            decoding.append(pool.submit(_decode, path))
            yield decoding.popleft().result()
        while decoding:
            yield decoding.popleft().result()


def _decode(path: str) -> "Image":
    import PIL.Image

    with open(path, "rb") as file:
        image = PIL.Image.open(file)
        image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
