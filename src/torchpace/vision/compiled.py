"""A run of transforms that the kernels know: draw the parameters, then apply them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchpace.ops.loading import import_kernels
from torchpace.vision import on_device
from torchpace.vision.kernels import program as p
from torchpace.vision.kernels import table as t
from torchpace.vision.transforms import Translation

_PROBLEMS = {
    p.CROP_TOO_LARGE: "the crop is larger than the image",
    p.BLUR_TOO_WIDE: "the kernel must be less than twice as large as the image",
    p.NOTHING_LEFT: "no pixel would be left",
    p.WRONG_COUNT: "it needs one value, or one for each channel",
    p.NOT_FLOAT: "it needs floats; put ToDtype(torch.float32, scale=True) before it",
    p.NOT_RGB: "it needs 1 or 3 channels; are they the second dimension?",
}
_HUGE_PAGE_BYTES = 4 << 20
_SHARED_BYTES = 1 << 20  # a smaller batch is done before other threads have woken


class Images(NamedTuple):
    """One [N, C, H, W] tensor, or a list of [C, H, W] ones that need not be alike."""

    tensors: torch.Tensor | list[torch.Tensor]
    pil: bool | list[bool]  # do they stand for PIL images? A list if the tensors are one


class Drawn(NamedTuple):
    table: np.ndarray
    results: np.ndarray  # a row for each image, laid out as in `program`
    alike: bool
    output_bytes: int


@functools.cache
def _kernels(name: str) -> Any:
    return import_kernels(f"torchpace.vision.kernels.{name}")


class Compiled:
    def __init__(self, transforms: Sequence[Any]) -> None:
        translation = Translation()
        translation.add(list(transforms))
        self.transforms, self.origins = transforms, translation.origins
        self.steps = np.array(translation.steps, dtype=np.float64).reshape(-1, p.STEP)
        self.constants = np.array(translation.constants, dtype=np.float64)
        rows = {p.MAYBE: 0, p.FRAME: 2, p.JITTER: p.MOST_ROWS}
        self.most_rows = 2 + sum(rows.get(int(step[0]), 1) for step in translation.steps)
        self.converts = any(step[0] == p.CONVERT and step[3] for step in translation.steps)

    def __call__(self, images: Images, seed: int) -> Images:
        tensors = images.tensors
        distinct = [tensors] if isinstance(tensors, torch.Tensor) else tensors
        in_kernel = all(map(_suits_kernel, distinct))
        drawn = self.draw(images, seed, in_kernel)
        if in_kernel:
            tensors = self._execute(drawn)
        else:
            tensors = on_device.execute(drawn.table, len(self.constants), tensors, self.converts)
        depths = drawn.results[:, p.DEPTH]
        if isinstance(tensors, torch.Tensor):
            return Images(tensors, bool(depths[0] == t.PIL))
        return Images(tensors, (depths == t.PIL).tolist())

    def draw(self, images: Images, seed: int, with_addresses: bool = False) -> Drawn:
        tensors, pil = images
        if isinstance(tensors, torch.Tensor):
            described = np.empty((tensors.shape[0], p.IMAGE), np.int64)
            described[:] = _describe(tensors, pil, with_addresses)
            apart = tensors.stride(0) * tensors.element_size()
            described[:, p.ADDRESS] += np.arange(len(described)) * apart
        else:
            each = zip(tensors, pil if isinstance(pil, list) else [pil] * len(tensors))
            described = np.array([_describe(*image, with_addresses) for image in each], np.int64)
        table = np.empty(len(self.constants) + len(described) * self.most_rows * t.ROW)
        table[: len(self.constants)] = self.constants
        report = np.empty(p.REPORT, np.int64)
        _kernels("draw").draw(self.steps, described, table, len(self.constants), seed, report)
        found = report.tolist()
        if found[p.PROBLEM]:
            shape = described[found[p.PROBLEM_IMAGE], 1:4].tolist()
            raise ValueError(
                f"{self.origins[found[p.PROBLEM_STEP]]} cannot take an image of shape {shape}: "
                f"{_PROBLEMS[found[p.PROBLEM]]}"
            )
        table = table[: found[p.TABLE_LENGTH]]
        return Drawn(table, described, bool(found[p.ALIKE]), found[p.OUTPUT_BYTES])

    def _execute(self, drawn: Drawn) -> torch.Tensor | list[torch.Tensor]:
        depth, *shape = drawn.results[0, :4].tolist()
        if drawn.alike:
            output = _empty((len(drawn.results), *shape), depth)
        else:
            output = _empty((drawn.output_bytes,), t.BYTE)
        contents, first = drawn.table.tobytes(), len(self.constants)
        if drawn.output_bytes < _SHARED_BYTES or torch.get_num_threads() == 1:
            _kernels("execute").execute(
                contents, first, len(drawn.table), b"", 0, output.data_ptr()
            )
        else:
            _execute_on_team(contents, first, output)
        if drawn.alike:
            return output
        images = []
        for depth, channels, height, width, *_, start in drawn.results.tolist():
            dtype = torch.float32 if depth == t.FLOAT else torch.uint8
            end = start + channels * height * width * dtype.itemsize
            images.append(output[start:end].view(dtype).view(channels, height, width))
        return images


def _execute_on_team(contents: bytes, first: int, output: torch.Tensor) -> None:
    team = import_kernels("torchpace.ops.team").current_team()
    unfinished = np.zeros(team.size, np.bool_)
    _kernels("shared").execute_on_team(team, contents, first, b"", output.data_ptr(), unfinished)
    if unfinished.any():
        raise MemoryError


def _suits_kernel(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.dtype in (torch.uint8, torch.float32)
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not tensor.is_neg()
    )


def _describe(tensor: torch.Tensor, pil: Any, with_address: bool) -> tuple[int, ...]:
    if tensor.dtype is torch.uint8:
        depth = t.PIL if pil else t.BYTE
    elif tensor.is_floating_point():
        depth = t.FLOAT
    else:
        raise TypeError(f"batched takes uint8 or floating-point images, not {tensor.dtype}")
    shape = tensor.shape[-3:]
    if not all(shape):
        raise ValueError(f"an image of shape {list(shape)} has no pixels")
    return depth, *shape, *tensor.stride()[-3:], tensor.data_ptr() if with_address else 0


def _empty(shape: tuple[int, ...], depth: int) -> torch.Tensor:
    if math.prod(shape) * (4 if depth == t.FLOAT else 1) < _HUGE_PAGE_BYTES:
        dtype = torch.float32 if depth == t.FLOAT else torch.uint8
        return torch.empty(shape, dtype=dtype, device="cpu")
    # NumPy asks the system for huge pages. Faulting in small ones takes as long as the transforms.
    return torch.from_numpy(np.empty(shape, np.float32 if depth == t.FLOAT else np.uint8))
