"""Keeps optimizers from importing torch's compiler in a script that never compiles.

## What it does

The first optimizer imports `torch._dynamo`, and with it sympy and much of `torch.distributed`, only
to tell the compiler which methods to skip. That is a second or more of start-up.

## When it applies

Until something imports the compiler, as `torch.compile`, torchvision and transformers do. From then
on optimizers are stock.

## Falls back

We make the import after all wherever the script could miss it: when it uses a module of torch that
it has not imported, when it loads a checkpoint with more than tensors and plain values in it, and
before it forks, so that its children need not each make it. It is off on a release of torch that we
have not tested.
"""

import functools
import importlib
import inspect
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import torch
from torch.optim import Optimizer

from torchpace.boot import torch_private
from torchpace.boot.imports import before_import
from torchpace.boot.patching import Function, Order
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.engine.releases import TESTED, release

_SKIPPED_METHODS = ("add_param_group", "load_state_dict", "state_dict", "zero_grad")
_PACKAGES_THAT_GROW = ("torch.", "ctypes")  # those that the import adds modules to


# Innermost, since it goes round stock's wrappers and would go round any other patch.
@register("lazy-dynamo", Exactness.IDENTICAL, example=None, order=Order.RUNTIME)
def install(speedup: Speedup) -> None:
    if torch_private.DYNAMO in sys.modules:
        return
    if release("torch") != TESTED["torch"]:  # no example can tell: its run on stock would import
        raise Unsupported(f"not yet proven on torch {torch.__version__}")
    before_import(torch_private.DYNAMO, speedup.undo.close)
    for name in _SKIPPED_METHODS:
        method = inspect.unwrap(getattr(Optimizer, name))
        speedup.assign(method, torch_private.SKIPPED_BY_DYNAMO, method)
    for kind in vars(torch.optim).values():
        if isinstance(kind, type) and torch_private.sets_grad_mode(vars(kind).get("step")):
            speedup.around(kind, "step", _step)

    def on_first_optimizer(*_args: object, **_kwargs: object) -> None:
        first.remove()
        _import_where_missed(speedup)
        speedup.applied()

    first = speedup.before(Optimizer, "__init__", on_first_optimizer)


def _step(stock: Function, self: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    with torch.set_grad_enabled(self.defaults["differentiable"]):
        return stock.__wrapped__(self, *args, **kwargs)  # type: ignore[attr-defined]


def _import_where_missed(speedup: Speedup) -> None:
    speedup.before(*torch_private.place("user_safe_globals"), _import_dynamo)
    if hasattr(os, "fork"):
        speedup.before(os, "fork", _import_dynamo)
    for name, module in list(sys.modules.items()):
        is_package = type(module) is ModuleType and "__path__" in vars(module)
        if (
            is_package
            and name.startswith(_PACKAGES_THAT_GROW)
            and "__getattr__" not in vars(module)
        ):
            speedup.assign(module, "__getattr__", functools.partial(_missing_attribute, module))


def _import_dynamo() -> None:
    importlib.import_module(torch_private.DYNAMO)


def _missing_attribute(package: ModuleType, name: str) -> object:
    """Stock's answer, given the compiler's import. An import statement finds its own way."""
    full_name = f"{package.__name__}.{name}"
    is_import = sys._getframe(1).f_code.co_name == "_handle_fromlist" or full_name in sys.modules
    if not is_import and PathFinder.find_spec(full_name, package.__path__):
        _import_dynamo()
    if name in vars(package):
        return vars(package)[name]
    raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
