"""Takes one sample as far through a pipeline as one kernel call can."""

import functools
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from torchpace.ops.loader import Kernels
from torchpace.vision import forms
from torchpace.vision.forms import kind_of
from torchpace.vision.lazy import Declined, LazyImage, Picture, transformed
from torchpace.vision.pipeline import Pipeline
from torchpace.vision.program import Rules, require

_LABELS = int, float, str, bool, type(None)


class Progress(NamedTuple):
    stop: int  # the first transform that is still to do
    outputs: object
    kinds: frozenset[int] = frozenset()  # of the steps that the kernel took


def advance(
    kernels: Kernels, pipeline: Pipeline, start: int, inputs: tuple[object, ...], rules: Rules
) -> Progress:
    """Raises `Untranslatable`, having drawn nothing, if it cannot take the transform at `start`."""
    if len(inputs) == 1 and kind_of(type(inputs[0])):
        stop, outputs, kinds = _advance(kernels, pipeline, start, [LazyImage(inputs[0])], rules)
        return Progress(stop, outputs[0], kinds)
    is_flat = len(inputs) > 1 and all(type(x) in _LABELS or kind_of(type(x)) for x in inputs)
    sample = inputs if len(inputs) > 1 else inputs[0]
    leaves, spec = ([*inputs], None) if is_flat else tree_flatten(sample)
    places = _places(tuple(map(type, leaves)))
    images = [LazyImage(leaves[place]) for place in places]
    stop, outputs, kinds = _advance(kernels, pipeline, start, images, _in_company(rules))
    for place, output in zip(places, outputs):
        leaves[place] = output
    return Progress(stop, tuple(leaves) if spec is None else tree_unflatten(leaves, spec), kinds)


def _advance(
    kernels: Kernels, pipeline: Pipeline, start: int, images: list[LazyImage], rules: Rules
) -> tuple[int, list[Picture], frozenset[int]]:
    stop = len(pipeline.transforms)
    while True:
        stages = pipeline.stages([image.layout.form for image in images], start, stop, rules)
        first = stages[0]
        require(first.stop > start)
        try:
            outputs = transformed(kernels, images, [stage.program for stage in stages])
            return first.stop, outputs, first.program.kinds
        except Declined as declined:
            owners = stages[declined.image].owners
            stop = owners[declined.step] if owners else start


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
