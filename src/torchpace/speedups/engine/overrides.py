"""Puts compiled kernels in place of torch's own functions."""

import platform
import sys

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.kernels import load_for_speedup

_LIBRARY = "libtorch_cpu.so"


def install_overrides(speedup: Speedup, module: str) -> None:
    """Each `@override` of the module is tried first wherever torch calls the function it names.

    That is below autograd and the dispatcher, so graphs, saved tensors and errors stay stock.
    """
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unsupported
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        raise Unsupported("needs a CPU with AVX2")
    from torchpace.ops.linkage import linkage_table, redirect
    from torchpace.ops.symbols import find_symbol

    kernels = load_for_speedup(module)
    counts = []
    for override in kernels.overrides:
        # A C++ name spells out its parameters, so a torch in which they differ has no such slot.
        if (slot := linkage_table(_LIBRARY).slot(override.symbol)) is not None:
            kernels.variables[override.stock_variable].value = find_symbol(override.symbol)
            speedup.undo.callback(redirect(slot, kernels.addresses[override.name]))
            counts.append(kernels.variables[override.calls_variable])
    before = sum(count.value for count in counts)
    speedup.applied_when(lambda: sum(count.value for count in counts) > before)
