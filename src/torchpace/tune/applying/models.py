"""Wraps the calls of a script's models, leaving the models themselves as they are."""

from collections.abc import Callable

import torch
from torch import nn
from torch.fx import Proxy
from torch.utils.weak import WeakIdKeyDictionary

from torchpace.boot import torch_private
from torchpace.speedups.engine.fallback import Speedup

Call = Callable[..., object]  # takes the model, and then its arguments
Wrap = Callable[[nn.Module, Call], Call | None]
# Where `Module.compile` puts its result. Unless it is None, torch calls it in place of the module.
_, _SLOT = torch_private.place("module_compiled_call")
_, _STOCK_CALL = torch_private.place("module_call")
_wraps: list[Wrap] = []  # innermost first
_calls = WeakIdKeyDictionary()  # not on the models, where a copy would get the original's


def wrap_models(speedup: Speedup, wrap: Wrap, detail: str, innermost: bool) -> None:
    """Each module with weights that is called at the top level gets `wrap(model, call)`."""

    def wrap_and_report(model: nn.Module, call: Call) -> Call | None:
        wrapped = wrap(model, call)
        speedup.applied(detail)
        return wrapped

    guarded = speedup.guarded(wrap_and_report)
    _wraps.insert(0 if innermost else len(_wraps), guarded)
    speedup.undo.callback(_wraps.remove, guarded)
    speedup.assign(nn.Module, _SLOT, _call)


def _call(module: nn.Module, /, *args: object, **kwargs: object) -> object:
    call: Call = getattr(type(module), _STOCK_CALL)
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_traced or any(isinstance(each, Proxy) for each in (*args, *kwargs.values())):
        return call(module, *args, **kwargs)  # an export stays stock
    if module not in _calls:
        is_scripted = isinstance(module, torch.jit.ScriptModule)
        has_weights = next(module.parameters(), None) is not None
        if has_weights and not is_scripted and not torch_private.is_compiled_module(module):
            for wrap in _wraps:
                call = wrap(module, call) or call
        _calls[module] = call
        for part in module.modules():
            if part not in _calls:  # its calls go straight to torch from now on
                vars(part).setdefault(_SLOT, None)
    return _calls[module](module, *args, **kwargs)
