"""Applies drawn operations with torch's own operators: on a GPU, in other dtypes, or for autograd.

The parameters are on the host, so nothing here waits for the device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchpace.vision.kernels import structs as s
from torchpace.vision.operators import Operations, apply
from torchpace.vision.program import Program


class _Part(NamedTuple):
    members: np.ndarray  # places in the batch
    pixels: Tensor


def execute(
    program: Program, counts: list[int], operations: np.ndarray, images: Tensor | list[Tensor]
) -> Tensor | list[Tensor]:
    """The results are floats, whatever the program's dtype."""
    is_wide = not program.dtypes.isdisjoint((torch.float64, torch.int64, torch.int32))
    working = torch.float64 if is_wide else torch.float32
    if isinstance(images, Tensor):
        parts = [_Part(np.arange(len(images)), images.to(working, copy=True))]
    else:
        parts = [
            _Part(np.array([at]), x[None].to(working, copy=True)) for at, x in enumerate(images)
        ]
    operations, owners = operations[: sum(counts)], np.repeat(np.arange(len(counts)), counts)
    for order in np.unique(operations["order"]):
        taken, own = operations["order"] == order, np.zeros(len(counts), operations.dtype)
        own["kind"] = s.COPY
        own[owners[taken]] = operations[taken]
        parts = [piece for part in _merged(parts) for piece in _advance(part, own, program)]
    parts = _merged(parts)
    if len(parts) == 1:
        return parts[0].pixels
    placed = {at: image for part in parts for at, image in zip(part.members, part.pixels)}
    return [placed[at] for at in range(len(images))]


def _advance(part: _Part, operations: np.ndarray, program: Program) -> Iterator[_Part]:
    """Split images by what they do next, and do it."""
    own = operations[part.members]
    keys = np.stack([own["kind"], own["new_height"], own["new_width"]], 1)
    distinct, kinds = np.unique(keys, axis=0, return_inverse=True)
    for index, (kind, _, _) in enumerate(distinct):
        chosen = np.flatnonzero(kinds.ravel() == index)
        pixels = part.pixels if len(distinct) == 1 else _select(part.pixels, chosen)
        if kind != s.COPY:
            pixels = apply(pixels, Operations(own[chosen], program, pixels.dtype, pixels.device))
        yield _Part(part.members[chosen], pixels)


def _merged(parts: list[_Part]) -> list[_Part]:
    """One part for each shape, in the batch's order."""
    by_shape: dict[torch.Size, list[_Part]] = {}
    for part in parts:
        by_shape.setdefault(part.pixels.shape[1:], []).append(part)
    merged = []
    for alike in by_shape.values():
        if len(alike) > 1:
            members = np.concatenate([part.members for part in alike])
            pixels, order = torch.cat([part.pixels for part in alike]), np.argsort(members)
            alike = [_Part(members[order], _select(pixels, order))]
        merged += alike
    return merged


def _select(pixels: Tensor, places: np.ndarray) -> Tensor:
    return pixels.index_select(0, torch.from_numpy(places).to(pixels.device, non_blocking=True))
