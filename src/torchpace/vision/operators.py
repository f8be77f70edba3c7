"""Each operation of the table in torch's operators, with its own parameters for each image.

Bytes are held as floats. Images that stand for PIL ones are rounded as uint8 tensors are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchpace.vision.kernels import table as t

_PAD_MODES = {t.EDGE: "edge", t.REFLECT: "reflect", t.SYMMETRIC: "symmetric"}


@dataclass
class Rows:
    """One operation's row for each image of a batch."""

    rows: np.ndarray
    table: np.ndarray
    dtype: torch.dtype
    device: torch.device

    @property
    def is_float(self) -> bool:
        return bool(self.rows[0, t.DEPTH] == t.FLOAT)

    def shared(self, argument: int) -> int:
        return int(self.rows[0, t.ARGUMENTS + argument])

    def column(self, argument: int) -> np.ndarray:
        return self.rows[:, t.ARGUMENTS + argument]

    def each(self, argument: int) -> Tensor:
        """An argument as [N, 1, 1, 1]."""
        return self.send(self.column(argument)).view(-1, 1, 1, 1)

    def constant(self, argument: int, default: float) -> Tensor:
        """A constant as [C, 1, 1]."""
        place = self.shared(argument)
        values = self.table[place + 1 : place + 1 + int(self.table[place])]
        return self.send(values if len(values) else np.array([default])).view(-1, 1, 1)

    def send(self, array: np.ndarray) -> Tensor:
        dtype = self.dtype if array.dtype.kind == "f" else torch.int64
        return torch.tensor(array, dtype=dtype, device="cpu").to(self.device, non_blocking=True)

    def count(self, length: int) -> Tensor:
        return torch.arange(length, dtype=self.dtype, device=self.device)

    def rounded(self, x: Tensor) -> Tensor:
        return x if self.is_float else x.round().clamp(0, 255)

    def clamped(self, x: Tensor) -> Tensor:
        return x.clamp(0, 1) if self.is_float else x.clamp(0, 255).floor()


def apply(images: Tensor, rows: Rows) -> Tensor:
    return _OPERATORS[int(rows.rows[0, t.OPERATION])](images, rows)


def _take(images: Tensor, dimension: int, indices: Tensor) -> Tensor:
    """The rows or columns [N, length] of each image."""
    indices = indices[:, None, :, None] if dimension == 2 else indices[:, None, None, :]
    shape = list(images.shape)
    shape[dimension] = indices.shape[dimension]
    return images.gather(dimension, indices.expand(shape))


def _crop(images: Tensor, rows: Rows) -> Tensor:
    for axis in range(2):
        indices = rows.column(axis).astype(np.int64)[:, None] + np.arange(rows.shared(2 + axis))
        images = _take(images, 2 + axis, rows.send(indices))
    return images


def _pad(images: Tensor, rows: Rows) -> Tensor:
    left, top, right, bottom, border = map(rows.shared, range(5))
    height, width = images.shape[2:]
    if border == t.CONSTANT:
        shape = *images.shape[:2], top + height + bottom, left + width + right
        padded = rows.constant(5, 0.0).expand(shape).clone()
        padded[:, :, top : top + height, left : left + width] = images
        return padded
    for dimension, margins in ((2, (top, bottom)), (3, (left, right))):
        places = np.arange(images.shape[dimension])
        places = np.pad(places, margins, _PAD_MODES[border])  # type: ignore[call-overload]
        images = images.index_select(dimension, rows.send(places))
    return images


def _resize(images: Tensor, rows: Rows) -> Tensor:
    interpolation, antialias = rows.shared(6), rows.shared(7)
    radius, sharpness = (2 if interpolation == t.BICUBIC else 1), (-0.5 if antialias else -0.75)
    for axis in (1, 0):
        first, size = (rows.send(rows.column(at))[:, None] for at in (axis, 2 + axis))
        new_size = rows.shared(4 + axis)
        scale, places = size / torch.full_like(size, new_size), rows.count(new_size)
        if interpolation < t.BILINEAR:
            nearest = ((places + (interpolation == t.NEAREST_EXACT) / 2) * scale).floor()
            images = _take(images, 2 + axis, (first + nearest.minimum(size - 1)).long())
            continue
        most = max(rows.column(2 + axis).max() / new_size, 1) if antialias else 1
        stretch = scale.clamp(min=1) if antialias else 1
        centre = (places + 0.5) * scale
        low = (centre - radius * stretch + 0.5).floor()
        mixed, mass = images.new_zeros(()), images.new_zeros(())
        for tap in range(int(np.ceil(2 * radius * most))):
            x = (low + tap + 0.5 - centre).abs() / stretch
            weight = (1 - x).clamp(min=0)
            if interpolation == t.BICUBIC:
                near = (x - 1) * ((sharpness + 2) * x * x - x - 1)
                weight = torch.where(x < 1, near, sharpness * (x - 1) * (x - 2).clamp(max=0) ** 2)
            pixel = (low + tap).clamp(min=0).minimum(size - 1)
            weight = weight * (pixel == low + tap) if antialias else weight
            weight = weight[:, None, None, :] if axis else weight[:, None, :, None]
            mixed = mixed.addcmul(_take(images, 2 + axis, (first + pixel).long()), weight)
            mass = mass + weight
        images = mixed / mass
        if axis == 0 or rows.rows[0, t.IS_V2] or rows.rows[0, t.DEPTH] == t.PIL:
            images = rows.rounded(images)
    return images


def _warp(images: Tensor, rows: Rows) -> Tensor:
    height, width = images.shape[2:]
    perspective, smooth = rows.shared(8), rows.shared(9) == t.BILINEAR
    x = rows.count(width)[:, None] + (0.5 if perspective else 0.5 - width / 2)
    y = rows.count(height)[:, None, None] + (0.5 if perspective else 0.5 - height / 2)
    # Each of these is [N, 1, 1, 2]: a coefficient for the place across, and one for that down.
    matrix = np.stack([rows.column(at) for at in range(6)], 1).reshape(-1, 1, 1, 2, 3)
    by_x, by_y, start = rows.send(matrix / [[width / 2], [height / 2]]).unbind(-1)
    grid = x * by_x + y * by_y + start
    if perspective:
        grid = (grid / (x * rows.each(6) + y * rows.each(7) + 1) - 1).nan_to_num(-3).clamp(-3, 3)
    marked = torch.cat([images, torch.ones_like(images[:, :1])], 1)
    sampled = F.grid_sample(marked, grid, "bilinear" if smooth else "nearest", align_corners=False)
    images, cover = sampled[:, :-1], sampled[:, -1:]
    if rows.shared(10) != t.NO_VALUES:
        images = images * cover + (1 - cover) * rows.constant(10, 0.0)
    return rows.rounded(images)


def _blur(images: Tensor, rows: Rows) -> Tensor:
    across, down = rows.shared(0) // 2, rows.shared(1) // 2
    images = F.pad(images, [across, across, down, down], "reflect")
    # Sums of shifted images, since a GPU would run a convolution in reduced precision.
    for dimension, reach, sigma in ((3, across, rows.each(2)), (2, down, rows.each(3))):
        weights = (-0.5 * ((rows.count(2 * reach + 1) - reach) / sigma) ** 2).softmax(-1)
        size, mixed = images.shape[dimension] - 2 * reach, images.new_zeros(())
        for tap, weight in enumerate(weights.split(1, -1)):
            mixed = mixed.addcmul(images.narrow(dimension, tap, size), weight)
        images = mixed
    return rows.rounded(images)


def _erase(images: Tensor, rows: Rows) -> Tensor:
    y = rows.count(images.shape[2])[:, None] - rows.each(0)
    x = rows.count(images.shape[3]) - rows.each(1)
    fill = rows.constant(4, 0.0)
    if rows.shared(4) == t.NO_VALUES:
        generator = torch.Generator(rows.device).manual_seed(rows.shared(5))
        fill = torch.empty_like(images).normal_(generator=generator)
    fill = fill if rows.is_float else fill.trunc() % 256
    return torch.where((y >= 0) & (y < rows.each(2)) & (x >= 0) & (x < rows.each(3)), fill, images)


def _luma(images: Tensor, rows: Rows) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    luma = 0.2989 * red + 0.587 * green + 0.114 * blue
    return luma if rows.is_float else luma.floor()


def _blend(images: Tensor, other: Tensor, rows: Rows) -> Tensor:
    return rows.clamped(images * rows.each(0) + other * (1 - rows.each(0)))


def _hue(images: Tensor, rows: Rows) -> Tensor:
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    spread = chroma.where(chroma > 0, 1)
    sixths = torch.where(green == value, 2 + (blue - red) / spread, 4 + (red - green) / spread)
    sixths = torch.where(red == value, (green - blue) / spread, sixths) + 6 * rows.each(0)
    lack = ((sixths - 2 * rows.count(3)[:, None, None] + 3) % 6 - 3).abs() - 1
    images = value - chroma * lack.clamp(0, 1)
    if rows.is_float:
        return images.clamp(0, 1).where(lack > 0, value)
    return (images * (255.999 / 255)).floor()


_OPERATORS: dict[int, Callable[[Tensor, Rows], Tensor]] = {
    t.CROP: _crop,
    t.FLIP: lambda x, rows: x.flip(3 if rows.shared(0) else 2),
    t.PAD: _pad,
    t.RESIZE: _resize,
    t.WARP: _warp,
    t.BLUR: _blur,
    t.SCALE: lambda x, rows: (x * rows.each(0) - rows.constant(1, 0.0)) / rows.constant(2, 1.0),
    t.GRAY: lambda x, rows: _luma(x, rows).expand(-1, rows.shared(0), -1, -1),
    t.ERASE: _erase,
    t.BRIGHTNESS: lambda x, rows: rows.clamped(x * rows.each(0)),
    t.CONTRAST: lambda x, rows: _blend(x, _luma(x, rows).mean((1, 2, 3), keepdim=True), rows),
    t.SATURATION: lambda x, rows: _blend(x, _luma(x, rows), rows),
    t.HUE: _hue,
}
