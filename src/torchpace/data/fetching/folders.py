"""torchvision's `ImageFolder`, decoded by PIL and then transformed a batch at a time."""

import contextlib
import sys
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchpace.data.fetching.gather import NotGatherable, getter_of, is_stored, picked
from torchpace.data.fetching.vision import TRANSFORMS, collate_labels
from torchpace.data.thread_pool import thread_pool
from torchpace.vision.batched import BatchedTransform

if TYPE_CHECKING:
    from PIL.Image import Image

_MODULE = "torchvision.datasets.folder"
# A piece is transformed while still in the cache; a whole batch of photos is gigabytes.
_PIECE_PIXELS, _MOST_IN_A_PIECE = 600_000, 8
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
    first = _decode(paths[0])
    pixels = first.width * first.height
    piece_size = max(1, min(_PIECE_PIXELS // pixels, _MOST_IN_A_PIECE))
    starts = range(1, len(paths), piece_size)
    # The first image takes the batch's one draw, if any. The pieces after it are seeded by a copy
    # of that draw, so that it does not matter which thread has them.
    copy = (generator or torch.default_generator).clone_state()
    seed = int(torch.randint(1 << 62, (), generator=copy))

    def begin(image: "Image") -> Tensor:
        row = transform([image], generator=generator)
        batch = _empty(len(paths), row)
        batch[:1] = row
        return batch

    def fill(start: int) -> None:
        decoded = list(map(_decode, paths[start : start + piece_size]))
        piece = transform(decoded, generator=torch.Generator().manual_seed(hash((seed, start))))
        if piece.shape[1:] != images.shape[1:]:
            raise NotGatherable
        images[start : start + piece_size] = piece

    threads = min(torch.get_num_threads(), len(starts), _MOST_THREADS)  # one in a worker
    on_threads = threads > 1 and pixels >= _FEWEST_PIXELS_FOR_THREADS
    with thread_pool(threads) if on_threads else contextlib.nullcontext() as pool:
        each = pool.map if pool else map
        [images] = each(begin, [first])  # here it would leave torch's threads spinning beside ours
        deque(each(fill, starts), 0)
    return [images, collate_labels(dataset, list(labels))]


def _empty(count: int, first: Tensor) -> Tensor:
    """From NumPy, which asks for huge pages: faulting in small ones costs as much as the work."""
    memory = torch.from_numpy(np.empty(count * first.nbytes, np.uint8))
    return memory.view(first.dtype).view(count, *first.shape[1:])


def _decode(path: str) -> "Image":
    import PIL.Image

    with open(path, "rb") as file:
        image = PIL.Image.open(file)
        image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
