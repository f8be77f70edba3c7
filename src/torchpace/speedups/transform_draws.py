"""torchvision's transform classes draw and apply their parameters in compiled code.

## What it does

On a small image, drawing a transform's parameters and finding the image among its inputs take
longer than the pixels do. This makes the same draws from the same generator without creating
tensors for them. The steps of a `Compose` share one call of the kernel, with no images in between:
flips, crops, padding and erasing, and the steps of `image-conversion` and `image-kernels` if those
are on. An image's masks take the same call.

## When it applies

To the v1 and v2 transforms that [transforms.md](transforms.md) lists. Any other step, a subclass or
a transform with hooks runs as written, in its place.

## Falls back

For samples that hold boxes, key points or videos; when the default dtype is not float32 or a
default device is set; under autocast or `torch.func`; and while a transform is scripted, traced or
compiled.
"""

from types import ModuleType

import torch

from torchpace.boot.patching import Function
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.vision.pipeline import Pipeline, pipeline_of
from torchpace.vision.program import Untranslatable
from torchpace.vision.transforms import TABLE, Transform

Inputs = tuple[object, ...]
# On their own, v1's other classes are as fast, or gain as much through their functionals.
_V1_THAT_DRAW = (
    *("RandomApply", "RandomCrop", "RandomResizedCrop", "RandomRotation", "RandomAffine"),
    *("RandomPerspective", "GaussianBlur", "ColorJitter", "RandomErasing", "Normalize"),
)


def example() -> object:
    from torchvision import transforms as v1
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    image = torch.randint(256, (3, 20, 24), dtype=torch.uint8)
    first, second = (
        T.Compose(
            [T.RandomCrop(16, [1, 2, 3, 4]), T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
        )
        for T in (v1, v2)
    )
    sample = tv_tensors.Image(image), tv_tensors.Mask(image[0])
    return [[first(image), *second(*sample), v2.RandomErasing()(image)] for _ in range(8)]


@register("transform-draws", Exactness.IDENTICAL, example=example, library="torchvision")
def install(speedup: Speedup) -> None:
    from torchvision import transforms as v1

    from torchpace.speedups.engine.images import Offers, require_kernels
    from torchpace.vision import samples

    def fused(pipeline: Pipeline, start: int, inputs: Inputs) -> tuple[int, object]:
        if pipeline.names[start] not in TABLE:
            raise Unsupported
        try:
            stop, outputs, kinds = samples.advance(
                require_kernels(), pipeline, start, inputs, Offers.rules
            )
        except Untranslatable as reason:
            raise Unsupported(*reason.args) from None
        if kinds not in reported:
            reported.add(kinds)
            Offers.report(kinds)
        return stop, outputs

    def forward(self: Transform, /, *inputs: object, **named: object) -> object:
        if named or not inputs:
            raise Unsupported
        return fused(pipeline_of(self), 0, inputs)[1]

    def compose(stock: Function, self: Transform, /, *inputs: object, **named: object) -> object:
        steps, start, unpacks = self.transforms, 0, len(inputs) > 1
        pipeline = pipeline_of(steps) if type(steps) in (list, tuple) else None
        if named or not inputs or not pipeline or not pipeline.transforms:
            return stock(self, *inputs, **named)
        while True:
            before, (start, outputs) = start, advance(_as_written, pipeline, start, inputs)
            if pipeline.names[before] not in TABLE:  # it may have changed the others' settings
                pipeline = pipeline_of(steps)
            if start >= len(pipeline.transforms):
                return outputs
            inputs = outputs if unpacks else (outputs,)

    def install_v2(v2: ModuleType) -> None:
        speedup.around(v2.Compose, "forward", compose)
        for name in TABLE.keys() - {"RandomChoice", "Identity", "ToPureTensor", "ToImage"}:
            speedup.replace(getattr(v2, name), "forward", forward)

    advance, reported = speedup.attempt(fused), set()
    speedup.around(v1.Compose, "__call__", compose)
    for name in _V1_THAT_DRAW:
        speedup.replace(getattr(v1, name), "forward", forward)
    speedup.when_imported("torchvision.transforms.v2", install_v2)


def _as_written(pipeline: Pipeline, start: int, inputs: Inputs) -> tuple[int, object]:
    return start + 1, pipeline.transforms[start](*inputs)
