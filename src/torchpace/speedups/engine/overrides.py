"""Puts compiled kernels in place of torch's own functions."""

import ctypes
import platform
import sys
from collections.abc import Callable

import torch

from torchpace.ops.linkage import linkage_table, redirect
from torchpace.ops.loader import Kernels
from torchpace.ops.symbols import find_symbol
from torchpace.ops.target import is_amd_cpu
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.kernels import load_for_speedup
from torchpace.speedups.engine.registry import Exactness, Example, register

_LIBRARY = "libtorch_cpu.so"


def register_overrides(
    name: str,
    exactness: Exactness,
    *modules: str,
    example: Example,
    applies: Callable[[], bool] = lambda: True,
) -> None:
    """A speed-up by which each `@override` of the modules is tried where torch calls its function.

    That is below autograd and the dispatcher, so graphs, saved tensors and errors stay stock.
    """

    def is_possible() -> bool:
        is_linux_x86 = (sys.platform, platform.machine()) == ("linux", "x86_64")
        has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return is_linux_x86 and has_avx2 and applies()

    is_needed = is_possible()

    # Where it cannot run, there is nothing to compile or to compare with stock.
    @register(
        name,
        exactness,
        example=example if is_needed else None,
        kernels=modules if is_needed else (),
    )
    def install(speedup: Speedup) -> None:
        if not is_possible():
            raise Unsupported
        loaded = [load_for_speedup(module) for module in modules]
        counts = [count for kernels in loaded for count in _redirect_all(speedup, kernels)]
        before = sum(count.value for count in counts)
        speedup.applied_when(lambda: sum(count.value for count in counts) > before)


def on_amd() -> bool:
    """For kernels that have not been timed beside MKL on its maker's CPUs."""
    return is_amd_cpu()


def _redirect_all(speedup: Speedup, kernels: Kernels) -> list[ctypes.c_int64]:
    """Gives each override's count of the calls that it took."""
    for override in kernels.overrides:
        # A C++ name spells out its parameters, so a torch in which they differ has no such slot.
        if (slot := linkage_table(_LIBRARY).slot(override.symbol)) is not None:
            kernels.variables[override.stock_variable].value = find_symbol(override.symbol)
            speedup.undo.callback(redirect(slot, kernels.addresses[override.name]))
    return [kernels.variables[override.calls_variable] for override in kernels.overrides]


def with_gradients(
    function: Callable[..., torch.Tensor], *inputs: torch.Tensor
) -> list[torch.Tensor]:
    """For an operator's example: its result, and then the gradient of each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    return [result.detach(), *torch.autograd.grad(result, leaves, torch.randn(result.shape))]
