"""A batch as columns, each one field of every sample, and which of them a transform acts on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpace.boot import torch_private
from torchpace.vision import forms
from torchpace.vision.forms import kind_of

Tree = Any  # tensors, images and labels, in any nesting of tuples, lists and dicts
Spec = Any  # a tree without its leaves

_HOW_TO_MARK = (
    "Mark it with torchvision.tv_tensors.Mask, BoundingBoxes or KeyPoints, and the image with "
    "tv_tensors.Image. Once the image is marked, other plain tensors pass through unchanged."
)


class Stack(NamedTuple):
    """A column as one plain tensor, with a row for each sample."""

    tensor: Tensor
    kind: str


Column = Stack | list[Any]


def rows(column: Column) -> list[Any]:
    """Each sample's value as torchvision would see it."""
    if not isinstance(column, Stack):
        return column
    if column.kind == forms.PIL:
        from torchvision.transforms.functional import to_pil_image

        return [*map(to_pil_image, column.tensor)]
    return [forms.marked(row, column.kind) for row in column.tensor]


def stacked(column: Column) -> Tensor:
    if isinstance(column, Stack):
        return column.tensor.contiguous()
    tensors = [forms.pixels_of(value) for value in column]
    kinds = {(tuple(tensor.shape), tensor.dtype): None for tensor in tensors}
    if len(kinds) > 1:
        first, second = (f"{list(shape)} {dtype}" for shape, dtype in list(kinds)[:2])
        raise ValueError(
            f"the pipeline gives values that cannot share a batch: {first} and {second}. "
            "End it with a step that fixes their size."
        )
    return torch.stack(tensors).contiguous()


def holds_arrays(tree: Tree) -> bool:
    return any(hasattr(x, "ndim") or kind_of(type(x)) for x in torch_private.tree_leaves(tree))


def fields_of(sample: Tree) -> tuple[list[Any], Spec]:
    """A list of plain labels stays one field, since its length may differ between samples."""
    return torch_private.tree_flatten(sample, lambda x: type(x) is list and not holds_arrays(x))


def columns_of(samples: Sequence[Tree]) -> tuple[list[Column], Spec]:
    fields, specs = zip(*map(fields_of, samples))
    if any(len(each) != len(fields[0]) for each in fields):
        raise ValueError("the samples of a batch must all have the same fields")
    return [*map(list, zip(*fields))], specs[0]


def samples_of(columns: Sequence[Column], spec: Spec) -> list[Tree]:
    return [torch_private.tree_unflatten(fields, spec) for fields in zip(*map(rows, columns))]


def has_marks_to_keep(sample: Tree) -> bool:
    """A lone image's mark says nothing, but beside other tensors it says which is the image."""
    arrays = [x for x in fields_of(sample)[0] if getattr(x, "ndim", 0) or kind_of(type(x))]
    return len(arrays) > 1 and any(kind_of(type(x)) not in forms.UNMARKED for x in arrays)


def is_image(value: object, ndim: int = 3) -> bool:
    kind = kind_of(type(value))
    if isinstance(value, Tensor):
        is_plain = kind in (forms.TENSOR, "") and (
            value.dtype is torch.uint8 or value.is_floating_point()
        )
        return (is_plain or kind == forms.IMAGE) and value.ndim == ndim
    return kind == forms.PIL and ndim == 3


def is_image_column(value: object) -> bool:
    """One [N, C, H, W] tensor, or a list of images."""
    if isinstance(value, (list, tuple)):
        return bool(value) and all(map(is_image, value))
    return is_image(value, ndim=4)


def places_to_transform(sample: Tree, moves_pixels: bool) -> list[int]:
    """Of the sample's fields. Raises where a plain tensor leaves that in doubt."""
    fields = fields_of(sample)[0]
    kinds = [kind_of(type(field)) for field in fields]
    places = [place for place, kind in enumerate(kinds) if kind not in (*forms.PLAIN, "")]
    images = [place for place in places if kinds[place] in (forms.IMAGE, forms.PIL, "Video")]
    is_marked = bool(images)
    if not is_marked:
        images = [place for place, field in enumerate(fields) if is_image(field)]
        if isinstance(sample, Mapping) and len(images) > 1:
            images = [place for place in images if fields[place] is sample.get("image")]
            if not images:
                raise ValueError(f"cannot tell which of {[*sample]} is the image. {_HOW_TO_MARK}")
        places += images[:1]
    if not places:
        raise TypeError("found no image: a batch is [N, C, H, W], or a list of [C, H, W] images")
    size = forms.size_of(fields[(images or places)[0]])
    for place, field in enumerate(fields):
        shape = tuple(getattr(field, "shape", ()))
        may_move = shape[-2:] == size or (not is_marked and (len(shape) > 1 or shape == (4,)))
        if moves_pixels and place not in places and may_move:
            raise ValueError(
                f"the transform moves pixels, and each sample has a plain tensor of shape "
                f"{list(shape)}, which might be a mask or boxes that must move too. {_HOW_TO_MARK}"
            )
    return sorted(places)
