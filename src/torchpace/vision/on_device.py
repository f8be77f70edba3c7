"""Run a table of operations with torch's own operators: on a GPU, in other dtypes, or for autograd.

The table is on the host, so nothing here waits for the device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from torchpace.vision.kernels import table as t
from torchpace.vision.operators import Rows, apply

# The arguments that images must share to go through an operation together.
_SHARED = {t.CROP: [2, 3], t.RESIZE: [4, 5, 6, 7], t.PAD: [0, 1, 2, 3], t.GRAY: [0]}


class _Group(NamedTuple):
    members: np.ndarray  # places in the batch
    pixels: torch.Tensor


def execute(
    table: np.ndarray, first_row: int, images: torch.Tensor | list[torch.Tensor], converts: bool
) -> torch.Tensor | list[torch.Tensor]:
    """Floats keep their dtype, unless the pipeline `converts` them."""
    rows, sample = table[first_row:].reshape(-1, t.ROW), images[0]
    floats = sample.dtype if sample.is_floating_point() and not converts else torch.float32
    working = torch.promote_types(floats, torch.float32)
    if isinstance(images, torch.Tensor):
        groups = [_Group(np.arange(len(images)), images.to(working, copy=True))]
    else:
        groups = [
            _Group(np.array([at]), image[None].to(working)) for at, image in enumerate(images)
        ]
    owners = np.cumsum(rows[:, t.OPERATION] == t.SOURCE) - 1
    is_operation = rows[:, t.OPERATION] > t.TARGET
    for order in np.unique(rows[is_operation, t.ORDER]):
        found = np.flatnonzero(is_operation & (rows[:, t.ORDER] == order))
        row_of = np.full(len(images), -1)
        row_of[owners[found]] = found
        groups = [
            part for group in _merged(groups) for part in _advance(group, row_of, rows, table)
        ]
    depths = rows[rows[:, t.OPERATION] == t.TARGET, t.DEPTH]
    groups, is_float = _merged(groups), depths == t.FLOAT
    if len(groups) == 1 and (depths == depths[0]).all():
        return groups[0].pixels.to(floats if is_float[0] else torch.uint8)
    placed = {at: image for group in groups for at, image in zip(group.members, group.pixels)}
    return [placed[at].to(floats if is_float[at] else torch.uint8) for at in range(len(images))]


def _advance(
    group: _Group, row_of: np.ndarray, rows: np.ndarray, table: np.ndarray
) -> Iterator[_Group]:
    """Split a group by what its members do next, and do it."""
    own = rows[row_of[group.members]]
    keys = np.zeros((len(own), 6))
    keys[:, 0], keys[:, 1] = own[:, t.OPERATION], own[:, t.DEPTH]
    for operation, shared in _SHARED.items():
        these = own[:, t.OPERATION] == operation
        keys[these, 2 : 2 + len(shared)] = own[these][:, t.ARGUMENTS + np.array(shared)]
    keys[row_of[group.members] < 0] = -1
    distinct, kinds = np.unique(keys, axis=0, return_inverse=True)
    for kind, key in enumerate(distinct):
        chosen = np.flatnonzero(kinds.ravel() == kind)
        pixels = group.pixels if len(distinct) == 1 else _select(group.pixels, chosen)
        if key[0] >= 0:
            pixels = apply(pixels, Rows(own[chosen], table, pixels.dtype, pixels.device))
        yield _Group(group.members[chosen], pixels)


def _merged(groups: list[_Group]) -> list[_Group]:
    """One group for each shape, in the batch's order."""
    by_shape: dict[torch.Size, list[_Group]] = {}
    for group in groups:
        by_shape.setdefault(group.pixels.shape[1:], []).append(group)
    merged = []
    for alike in by_shape.values():
        if len(alike) > 1:
            members = np.concatenate([group.members for group in alike])
            pixels, order = torch.cat([group.pixels for group in alike]), np.argsort(members)
            alike = [_Group(members[order], _select(pixels, order))]
        merged += alike
    return merged


def _select(pixels: torch.Tensor, places: np.ndarray) -> torch.Tensor:
    return pixels.index_select(0, torch.from_numpy(places).to(pixels.device, non_blocking=True))
