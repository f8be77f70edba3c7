"""Wraps the calls of a script's models, leaving the models themselves as they are."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from torchpace.speedups.engine.fallback import Speedup

Call = Callable[..., Any]
Wrap = Callable[[nn.Module, Call], Call | None]
_STEPS_LOOKED_AT = 8  # a GAN's generator may be trained only every few steps
_wraps: list[Wrap] = []


def wrap_models(speedup: Speedup, wrap: Wrap, innermost: bool = False) -> None:
    """Each module with weights that is called at the top level gets `wrap(model, call)`."""
    if not _wraps:
        speedup.undo.callback(_Finder().stop)
    guarded = speedup.guarded(wrap)
    _wraps.insert(0 if innermost else len(_wraps), guarded)
    speedup.undo.callback(_wraps.remove, guarded)


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if type(value) is torch.Tensor:
        return change(value)
    return tree_map_only(torch.Tensor, change, value)


class _Finder:
    """Looks at calls during the first steps only. Models that it found keep their wrappers."""

    def __init__(self) -> None:
        self._seen: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._steps, self._is_looking = 0, True
        hooks = sys.modules["torch.optim.optimizer"]
        self._handle = hooks.register_optimizer_step_post_hook(self._stepped)
        self._stock = stock = nn.Module._call_impl
        finder = self

        @functools.wraps(stock)
        def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                return stock(self, *args, **kwargs)
            return finder._call(self, args, kwargs)

        self._patched: Any = call
        self._step_in()

    def stop(self) -> None:
        self._is_looking = False
        self._handle.remove()
        self._step_aside()

    def _step_in(self) -> None:
        nn.Module._call_impl = self._patched  # type: ignore[method-assign]

    def _step_aside(self) -> None:
        if nn.Module._call_impl is self._patched:
            nn.Module._call_impl = self._stock  # type: ignore[method-assign]

    def _stepped(self, *_: Any) -> None:
        if self._is_looking:
            self._steps += 1
            if self._steps >= _STEPS_LOOKED_AT:
                self._is_looking = False
                self._step_aside()

    def _call(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        call = self._stock.__get__(module)
        is_new = self._is_looking and id(module) not in self._seen
        # In backward, checkpointing calls a model's parts again.
        if is_new and torch._C._current_graph_task_id() < 0:
            self._seen[id(module)] = module
            if _is_model(module):
                self._seen.update((id(part), part) for part in module.modules())
                call = self._wrapped(module, call)
        return call(*args, **kwargs)

    def _wrapped(self, model: nn.Module, stock_call: Call) -> Call:
        inner = stock_call
        for wrap in _wraps:
            inner = wrap(model, inner) or inner
        if inner is stock_call:
            return inner

        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or torch.jit.is_tracing():  # an export stays stock
                return stock_call(*args, **kwargs)
            if not self._is_looking:
                return inner(*args, **kwargs)
            self._step_aside()  # Dynamo must not guard on a method that will change
            try:
                return inner(*args, **kwargs)
            finally:
                self._step_in()

        # torch's own place for this, which copies and pickles of the model leave out.
        model._compiled_call_impl = call
        return call


def _is_model(module: nn.Module) -> bool:
    is_special = isinstance(module, torch.jit.ScriptModule) or hasattr(module, "_orig_mod")
    return not is_special and next(module.parameters(), None) is not None
