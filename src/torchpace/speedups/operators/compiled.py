"""The way from an operator's speed-up to the compiled layer kernels."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import torch

from torchpace.kernels.loading import LazyKernels
from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup, Unsupported

KERNELS = LazyKernels("torchpace.kernels.layers.entry")
WIDEST_REGISTER = 16  # the kernels need at least this many elements in an image
_CALL_US = 15  # what it costs an operator to have a kernel in Python, even one that declines


class Account:
    """What the overrides have saved, by fixed estimates. Where they only cost, they withdraw."""

    def __init__(self) -> None:
        self.balance_us = 100_000.0
        self.called: set[str] = set()
        self.callers: set[int] = set()
        self.withdrawals: list[tuple[Speedup, Callable[[], None]]] = []

    def charging(self, name: str, fast: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*args: Any, **kwargs: Any) -> Any:
            self.balance_us -= _CALL_US
            self.called.add(name)
            self.callers.add(threading.get_ident())
            # torch's table of kernels must not change while another thread reads it.
            while self.balance_us < 0 and len(self.callers) == 1 and self.withdrawals:
                speedup, withdraw = self.withdrawals.pop()
                withdraw()
                if speedup.name in self.called:
                    speedup.fell_back("calls too small to gain")
            return fast(*args, **kwargs)

        return charged


ACCOUNT = Account()


def override(speedup: Speedup, **kernels: Callable[..., Any]) -> None:
    """Give each aten operator, by name, its fast path."""
    require_known_torch()
    register_width()
    for operator, fast in kernels.items():
        withdraw = speedup.override(operator, ACCOUNT.charging(speedup.name, fast))
        ACCOUNT.withdrawals.append((speedup, withdraw))


def kernels_saving(saved_us: float) -> Any:
    """The kernels, once stock code has done enough of their work to pay for loading them."""
    ACCOUNT.balance_us += saved_us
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
