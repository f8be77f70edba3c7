"""Values of one form from a batch, taken through a program together."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchpace.ops.loader import load_kernels
from torchpace.vision import forms, on_device, points
from torchpace.vision.columns import Column, Stack, rows
from torchpace.vision.forms import Form, kind_of
from torchpace.vision.kernels import structs as s
from torchpace.vision.program import Program, Unfit

_PROBLEMS = {
    s.CROP_TOO_LARGE: "the crop is larger than the image",
    s.BLUR_TOO_WIDE: "the kernel must be less than twice as large as the image",
    s.NOTHING_LEFT: "no pixel would be left",
}
_ITEM, _OPERATION = np.dtype(s.Item), np.dtype(s.Operation)
_HUGE_PAGE_BYTES = 4 << 20
_SHARED_BYTES = 1 << 20  # a smaller batch is done before other threads have woken


class Group(NamedTuple):
    form: Form
    samples: Sequence[int]
    values: Tensor | list[Tensor]  # [N, C, H, W] or each [C, H, W]; or each sample's points
    is_flat: bool = False  # masks that came without a dimension of channels

    def sizes(self) -> list[tuple[int, ...]]:
        if isinstance(self.values, Tensor):
            return [tuple(self.values.shape[2:])] * len(self.values)
        return [*map(forms.size_of, self.values)]


def groups_of(column: Column) -> list[Group] | None:
    """None if it holds something that only torchvision can take."""
    if isinstance(column, Stack):
        tensor, kind = column
        if not (found := _form(kind, tensor, tensor.shape[1:])):
            return None
        form, is_flat = found
        return [Group(form, range(len(tensor)), tensor[:, None] if is_flat else tensor, is_flat)]
    groups: dict[tuple[Form, bool], tuple[list[int], list[Tensor]]] = {}
    for sample, value in enumerate(column):
        kind = kind_of(type(value)) or forms.TENSOR
        is_known = value.mode in forms.PIL_CHANNELS if kind == forms.PIL else torch.is_tensor(value)
        if not is_known:
            return None
        tensor = value if kind in forms.POINTS else forms.pixels_of(value)
        if not (found := _form(kind, tensor, tensor.shape)):
            return None
        samples, values = groups.setdefault(found, ([], []))
        samples.append(sample)
        values.append(tensor[None] if found[1] else tensor)
    return [Group(form, *members, is_flat) for (form, is_flat), members in groups.items()]


def _form(kind: str, tensor: Tensor, shape: Sequence[int]) -> tuple[Form, bool] | None:
    if kind in forms.POINTS:
        return Form(kind, tensor.dtype, 1), False
    if kind == forms.MASK and len(shape) in (2, 3):
        return Form(kind, tensor.dtype, math.prod(shape[:-2])), len(shape) == 2
    if kind not in (forms.TENSOR, forms.IMAGE, forms.PIL) or len(shape) != 3:
        return None
    if not all(shape):
        raise ValueError(f"an image of shape {list(shape)} has no pixels")
    is_known = tensor.dtype is torch.uint8 or tensor.is_floating_point()
    return (Form(kind, tensor.dtype, shape[0]), False) if is_known else None


class Drawn(NamedTuple):
    items: np.ndarray
    operations: np.ndarray  # a row for each item, of which it uses the first `count`


def draw(group: Group, program: Program, seed: int) -> Drawn:
    """Raises `Unfit`, with its cause and the step, for an image that a step cannot take."""
    values = group.values
    if isinstance(values, Tensor):
        items = np.frombuffer(bytearray(_item(values)) * len(values), _ITEM)
        items["sample"] = samples = np.arange(len(values))
        items["address"] += samples * (values.stride(0) * values.element_size())
    else:
        items = np.frombuffer(bytearray().join(map(_item, values)), _ITEM)
        items["sample"] = group.samples
    operations = np.empty((len(items), program.most_operations), _OPERATION)
    steps = ctypes.addressof(program.packed), len(program.steps)
    room = operations.ctypes.data, program.most_operations
    done = load_kernels(s.KERNELS).draw(*steps, items.ctypes.data, len(items), *room, seed)
    if done < len(items):
        raise Unfit(_PROBLEMS[items["problem"][done]], items["failed_step"][done], done)
    return Drawn(items, operations)


def _item(tensor: Tensor) -> bytes:
    if kind_of(type(tensor)) in forms.POINTS:
        return bytes(s.Item(0, 0, 1, *forms.size_of(tensor)))
    address = tensor.data_ptr() if tensor.is_cpu else 0
    return bytes(s.Item(address, tensor.element_size(), *tensor.shape[-3:], *tensor.stride()[-3:]))


def transformed(group: Group, program: Program, seed: int) -> Column:
    kind, dtype, _ = program.form
    is_mask = kind == forms.MASK
    if is_mask and group.form.dtype not in (torch.uint8, torch.int64):
        group = group._replace(values=_widened(group.values))
    drawn, values = draw(group, program, seed), group.values
    if kind in forms.POINTS:
        return [
            points.moved(*each, dtype) for each in zip(values, _operations_of(drawn), strict=True)
        ]
    distinct = [values] if isinstance(values, Tensor) else values
    outputs = None
    if torch.float64 not in program.dtypes and all(map(_suits_kernel, distinct)):
        outputs = _executed(drawn.items, program.form)
    if outputs is None:
        outputs = on_device.execute(program, drawn.items, drawn.operations, values)
    if isinstance(outputs, Tensor):
        return Stack((outputs[:, 0] if group.is_flat else outputs).to(dtype), kind)
    each = (Stack((x if group.is_flat else x[None]).to(dtype), kind) for x in outputs)
    return [rows(stack)[0] for stack in each]


def _operations_of(drawn: Drawn) -> list[list[s.Operation]]:
    each = zip(drawn.operations, drawn.items["count"].tolist())
    return [[*(s.Operation * count).from_buffer(row)] for row, count in each]


def _widened(masks: Any) -> Any:
    if isinstance(masks, list):
        return [*map(_widened, masks)]
    return masks if masks.is_floating_point() else masks.long()


def _suits_kernel(tensor: Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.dtype in (torch.uint8, torch.float32, torch.int64)
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not tensor.is_neg()
    )


def _executed(items: np.ndarray, form: Form) -> Tensor | list[Tensor] | None:
    """None if a pixel is out of the kernel's range."""
    dtype = form.dtype if form.dtype in (torch.uint8, torch.int64) else torch.float32
    heights, widths = items["new_height"], items["new_width"]
    lengths = heights * widths * form.channels
    ends = lengths.cumsum()
    output = _empty(int(ends[-1]), dtype)
    items["output"] = output.data_ptr() + (ends - lengths) * dtype.itemsize
    items["output_item_bytes"], items["interleaved"] = dtype.itemsize, False
    threads = torch.get_num_threads() if output.nbytes >= _SHARED_BYTES else 1
    if failure := load_kernels(s.KERNELS).execute(items.ctypes.data, len(items), threads):
        if failure == s.OUT_OF_MEMORY:
            raise MemoryError
        return None
    if len({*heights.tolist()}) == len({*widths.tolist()}) == 1:
        return output.view(len(items), form.channels, int(heights[0]), int(widths[0]))
    each = zip(output.split(lengths.tolist()), heights.tolist(), widths.tolist())
    return [part.view(form.channels, height, width) for part, height, width in each]


def _empty(length: int, dtype: torch.dtype) -> Tensor:
    if length * dtype.itemsize < _HUGE_PAGE_BYTES:
        return torch.empty(length, dtype=dtype, device="cpu")
    # NumPy asks the system for huge pages. Faulting in small ones takes as long as the transforms.
    return torch.from_numpy(np.empty(length * dtype.itemsize, np.uint8)).view(dtype)
