"""Takes one sample as far through a pipeline as one kernel call can."""

import functools

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from torchpace.ops.loader import Kernels
from torchpace.vision import forms
from torchpace.vision.forms import kind_of
from torchpace.vision.lazy import LazyImage, transformed
from torchpace.vision.pipeline import Pipeline, Stage
from torchpace.vision.program import Rules, require

_LABELS = int, float, str, bool, type(None)


def advance(
    kernels: Kernels, pipeline: Pipeline, start: int, inputs: tuple[object, ...], rules: Rules
) -> tuple[Stage, object] | None:
    """The stage that it took from `start`, and the outputs. If none, it has drawn nothing."""
    is_alone, stop = len(inputs) == 1 and kind_of(type(inputs[0])), len(pipeline.transforms)
    if not is_alone:
        is_flat = len(inputs) > 1 and all(type(x) in _LABELS or kind_of(type(x)) for x in inputs)
        leaves, spec = (
            ([*inputs], None) if is_flat else tree_flatten(inputs if inputs[1:] else inputs[0])
        )
        places, rules = _places(tuple(map(type, leaves))), _in_company(rules)
    while stop > start:
        if is_alone:
            images = [LazyImage(inputs[0])]
            stage = pipeline.stage((images[0].form,), start, stop, rules)
        else:
            images = [LazyImage(leaves[place]) for place in places]
            require(len({(image.item.height, image.item.width) for image in images}) == 1)
            stage = pipeline.stage(tuple([image.form for image in images]), start, stop, rules)
        outputs = transformed(kernels, images, stage.programs) if stage.stop > start else 0
        if isinstance(outputs, int):
            stop = outputs
        elif is_alone:
            return stage, outputs[0]
        else:
            for place, output in zip(places, outputs):
                leaves[place] = output
            return stage, tuple(leaves) if spec is None else tree_unflatten(leaves, spec)
    return None


@functools.lru_cache(maxsize=64)
def _places(classes: tuple[type, ...]) -> list[int]:
    """Of what v2 transforms: its images, or else the first plain tensor; and then its masks."""
    kinds = [*map(kind_of, classes)]
    for cls, kind in zip(classes, kinds):
        if kind not in (forms.TENSOR, forms.IMAGE, forms.PIL, forms.MASK):
            require(not kind and not issubclass(cls, torch.Tensor))
    images = [place for place, kind in enumerate(kinds) if kind in (forms.IMAGE, forms.PIL)]
    require(images or forms.TENSOR in kinds)
    masks = [place for place, kind in enumerate(kinds) if kind == forms.MASK]
    return (images or [kinds.index(forms.TENSOR)]) + masks


@functools.cache
def _in_company(rules: Rules) -> Rules:
    return rules._replace(in_company=True)
