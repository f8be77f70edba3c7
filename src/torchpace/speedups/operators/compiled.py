"""The way from an operator's speed-up to the compiled layer kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from torchpace.ops.loading import LazyKernels
from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.operators.account import Account

KERNELS = LazyKernels("torchpace.ops.layers.entry")
WIDEST_REGISTER = 16  # the kernels need at least this many elements in an image


def override(speedup: Speedup, **kernels: Callable[..., Any]) -> None:
    """Give each aten operator, by name, its fast path."""
    require_known_torch()
    register_width()
    for operator, fast in kernels.items():
        Account(speedup, operator, fast).open()


def kernels_saving(saved_us: float) -> Any:
    """The kernels, once stock code has done enough of their work to pay for loading them."""
    Account.credit(saved_us)
    kernels = KERNELS.module or KERNELS.after(saved_us)
    if kernels is None:
        raise Unsupported
    return kernels


@functools.cache
def register_width() -> int:
    """Floats in a SIMD register, on the CPUs for which we know how stock kernels compare."""
    widths = {"AVX2": 8, "AVX512": 16}
    if (capability := torch.backends.cpu.get_cpu_capability()) not in widths:
        raise Unsupported("needs an x86 CPU with AVX2")
    return widths[capability]


def require_float32(*tensors: torch.Tensor) -> None:
    for tensor in tensors:
        if tensor.dtype is not torch.float32:
            raise Unsupported(f"{tensor.dtype} tensors")


@functools.lru_cache(maxsize=1024)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A contiguous tensor may have other strides, for which stock gives channels-last results."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
