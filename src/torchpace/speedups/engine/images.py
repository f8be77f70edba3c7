"""How the speed-ups of torchvision attach to it. Imported only once torchvision is."""

import sys
import types
from collections.abc import Callable, Collection
from typing import Any

import torch

from torchpace.boot.patching import Function
from torchpace.ops.cache import KernelsUnavailable
from torchpace.ops.loader import Kernels, load_kernels
from torchpace.speedups.engine.checks import require_eager
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.vision.forms import UNMARKED
from torchpace.vision.kernels import structs as s
from torchpace.vision.lazy import LazyImage, Picture, transformed
from torchpace.vision.pipeline import BAD_SETTINGS
from torchpace.vision.program import Program, Rules, Untranslatable, require

_STRICT = Rules(strict=True)
_OPTIONAL = s.ROUNDED | {s.SCALE}


class Offers:
    """Which speed-ups lend their kinds of steps to `transform-draws`."""

    speedups: dict[Speedup, frozenset[int]] = {}
    rules = _STRICT._replace(forbidden=_OPTIONAL)

    @classmethod
    def add(cls, speedup: Speedup, kinds: Collection[int]) -> None:
        cls._set({**cls.speedups, speedup: frozenset(kinds)})
        speedup.undo.callback(lambda: cls._set({**cls.speedups, speedup: frozenset()}))

    @classmethod
    def report(cls, kinds: frozenset[int]) -> None:
        for speedup, own in cls.speedups.items():
            if own & kinds:
                speedup.applied()

    @classmethod
    def _set(cls, speedups: dict[Speedup, frozenset[int]]) -> None:
        cls.speedups = {speedup: kinds for speedup, kinds in speedups.items() if kinds}
        cls.rules = _STRICT._replace(forbidden=_OPTIONAL.difference(*speedups.values()))


def require_kernels() -> Kernels:
    """Raises `Unsupported` where stock code would compute or draw some other way."""
    require_eager()
    if torch.get_default_dtype() is not torch.float32 or torch._C._get_default_device() != "cpu":
        raise Unsupported("the default tensor is not a float32 on the CPU")
    try:
        return load_kernels(s.KERNELS, must_be_kept=True)
    except KernelsUnavailable as reason:
        raise Unsupported(str(reason)) from None


def functional(add: Callable[..., None], is_v2: bool = False) -> Callable[..., Picture]:
    """A method of `Program`, as a fast path for the functional that has its arguments."""

    def fast(image: Picture, /, *arguments: Any, **named: Any) -> Picture:
        kernels = require_kernels()
        try:
            lazy = LazyImage(image)
            require(lazy.layout.form.kind in UNMARKED)
            program = Program(lazy.layout.form, _STRICT)
            program.is_v2 = is_v2
            add(program, *arguments, **named)
            program.finish()
            return transformed(kernels, [lazy], [program])[0]
        except Untranslatable as reason:
            raise Unsupported(*reason.args) from None
        except BAD_SETTINGS:
            raise Unsupported from None

    return fast


def replace_v2_kernel(
    speedup: Speedup, name: str, fast: Function, image_type: type | None = None
) -> None:
    """Register `fast` as v2's kernel for one type, or for tensors, plain or `tv_tensors.Image`."""
    module = sys.modules["torchvision.transforms.v2.functional"]
    registry = module._utils._KERNEL_REGISTRY[getattr(module, name)]
    speedup.undo.callback(registry.update, dict(registry))
    entry = types.SimpleNamespace(kernel=registry[image_type or torch.Tensor])
    speedup.replace(entry, "kernel", fast)
    registry[image_type or torch.Tensor] = entry.kernel
    if image_type is None:
        wrapped = module._utils._kernel_tv_tensor_wrapper(entry.kernel)
        registry[sys.modules["torchvision.tv_tensors"].Image] = wrapped
