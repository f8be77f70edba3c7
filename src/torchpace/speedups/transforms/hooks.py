"""Where the speed-ups attach to torchvision. This module alone is imported before it is."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from torchpace.speedups.engine.fallback import Speedup, Unsupported

OLDEST_TORCHVISION, NEWEST_TORCHVISION = (0, 21), (0, 29)


def install_with_torchvision(speedup: Speedup, module: str) -> None:
    """Call `module`'s `install_v1` and `install_v2`, each once that API has been imported."""

    def install(function: str) -> None:
        version = importlib.import_module("torchvision.version").__version__
        if not OLDEST_TORCHVISION <= tuple(map(int, version.split(".")[:2])) <= NEWEST_TORCHVISION:
            raise Unsupported(f"not yet proven on torchvision {version}")
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(speedup)

    speedup.when_imported("torchvision.transforms", lambda _: install("install_v1"))
    speedup.when_imported("torchvision.transforms.v2", lambda _: install("install_v2"))


def replace_v2_kernel(
    speedup: Speedup, name: str, fast: Callable[..., Any], image_type: type | None = None
) -> None:
    """Register `fast` as v2's kernel for one type, or for tensors, plain or `tv_tensors.Image`."""
    functional = sys.modules["torchvision.transforms.v2.functional"]
    registry = functional._utils._KERNEL_REGISTRY[getattr(functional, name)]
    speedup.undo.callback(registry.update, dict(registry))
    key = image_type or sys.modules["torch"].Tensor
    entry = types.SimpleNamespace(kernel=registry[key])
    speedup.replace(entry, "kernel", fast)
    registry[key] = entry.kernel
    if image_type is None:
        wrapped = functional._utils._kernel_tv_tensor_wrapper(entry.kernel)
        registry[sys.modules["torchvision.tv_tensors"].Image] = wrapped
