"""Boxes and key points take their image's operations through torchvision's own functionals."""

import torch
from torch import Tensor

from torchpace.vision.kernels import structs as s


def moved(points: Tensor, item: s.Item, dtype: torch.dtype) -> Tensor:
    from torchvision.transforms.v2 import functional as F

    points = points.clone()
    for op in (s.Operation * item.count).from_address(item.operations):
        step = s.Step.from_address(op.step)
        if op.kind == s.FLIP:
            points = F.horizontal_flip(points) if step.is_horizontal else F.vertical_flip(points)
        elif op.kind == s.PAD:
            right, bottom = op.new_width - op.width - op.left, op.new_height - op.height - op.top
            points = F.pad(points, [op.left, op.top, right, bottom])
        elif op.kind == s.WARP:
            points = F.perspective(points, None, None, coefficients=_from_the_corner(op, step))
        elif op.kind == s.COPY:
            points = points.to(dtype)
        elif step.kind != s.RESIZE or (op.height, op.width) != (op.old_height, op.old_width):
            points = F.crop(points, op.top, op.left, op.height, op.width)
        if op.kind == s.RESIZE:
            points = F.resize(points, [op.new_height, op.new_width])
    return points


def _from_the_corner(operation: s.Operation, step: s.Step) -> list[float]:
    m = operation.matrix
    x, y = (0, 0) if step.is_perspective else (operation.width / 2, operation.height / 2)
    x0, y0 = m.x0 + x - m.xx * x - m.xy * y, m.y0 + y - m.yx * x - m.yy * y
    return [m.xx, m.xy, x0, m.yx, m.yy, y0, m.zx, m.zy]
