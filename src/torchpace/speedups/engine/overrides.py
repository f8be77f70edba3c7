"""Puts compiled kernels in place of torch's own functions."""

import platform
import sys

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported

_LIBRARY = "libtorch_cpu.so"


def install_overrides(speedup: Speedup, module: str) -> None:
    """Each `@override` of the module is tried first wherever torch calls the function it names.

    That is below autograd and the dispatcher, so graphs, saved tensors and errors stay stock.
    """
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unsupported
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        raise Unsupported("needs a CPU with AVX2")
    from torchpace.ops.cache import KernelsUnavailable
    from torchpace.ops.linkage import linkage_table, redirect
    from torchpace.ops.loader import load_kernels
    from torchpace.ops.symbols import find_symbol

    try:
        kernels = load_kernels(module, must_be_kept=True)
    except KernelsUnavailable as reason:
        raise Unsupported(str(reason)) from None
    for symbol in kernels.missing_symbols:
        raise Unsupported(f"torch {torch.__version__} has no {symbol}")
    counts = []
    for override in kernels.overrides:
        # A C++ name spells out its parameters, so a torch in which they differ has no such slot.
        if (slot := linkage_table(_LIBRARY).slot(override.symbol)) is not None:
            kernels.variables[override.stock_variable].value = find_symbol(override.symbol)
            speedup.undo.callback(redirect(slot, kernels.addresses[override.name]))
            counts.append(kernels.variables[override.calls_variable])
    before = sum(count.value for count in counts)
    speedup.applied_when(lambda: sum(count.value for count in counts) > before)
