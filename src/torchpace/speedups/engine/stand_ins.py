"""What takes the place of a stock function or kernel, unnoticed by torch's compilers."""

import contextlib
import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from torchpace.boot.imports import when_imported

Function = Callable[..., Any]
_kept_alive: list[object] = []  # TorchScript knows a built-in by its id
_kernels: dict[str, object] = {}  # each operator's latest, which may be withdrawn while it runs


def function_for(stock: Function, attempt: Function) -> Function:
    """A function that calls `attempt`, but is `stock` to whatever traces, scripts or pickles it."""
    is_compiling, is_tracing = torch.compiler.is_compiling, torch._C._is_tracing

    def choose(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or is_tracing():
            return stock(*args, **kwargs)
        return attempt(*args, **kwargs)

    # TorchScript reads a method's source through __wrapped__, but its names from our globals.
    # Dynamo counts recompilations by code object, so each stand-in has its own.
    stand_in = types.FunctionType(
        choose.__code__.replace(co_name=getattr(stock, "__name__", "choose")),
        getattr(stock, "__globals__", globals()),
        closure=choose.__closure__,
    )
    functools.update_wrapper(stand_in, stock)
    stand_in.__prepare_scriptable__ = lambda: stock  # type: ignore[attr-defined]
    if operator := torch.jit._builtins._find_builtin(stock):
        torch.jit._builtins._register_builtin(stand_in, operator)
        _kept_alive.append(stand_in)
    return stand_in


def set_kernel(operator: str, attempt_before: Callable[[Function], Function]) -> Function:
    """Make `attempt_before(stock_kernel)` aten's CPU kernel, until the result is called."""
    stock = torch.library.get_kernel(f"aten::{operator}", "CPU")
    cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    attempt = attempt_before(functools.partial(stock.call_boxed, cpu))
    no_overrides = torch._C.DisableTorchFunction

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Like a C++ kernel, this is out of sight of Dynamo and of __torch_function__.
        dynamo = set_eval_frame(None)
        try:
            with no_overrides():
                return attempt(*args, **kwargs)
        finally:
            set_eval_frame(dynamo)

    if not _kernels:
        code = kernel.__code__
        when_imported("torch._dynamo.eval_frame", lambda module: module.skip_code(code))
    library = torch.library.Library("aten", "IMPL")
    with contextlib.ExitStack() as quiet:
        # torch warns once. Each change of filters has Python show the script's warnings anew.
        if not _kernels or torch.is_warn_always_enabled():
            quiet.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library.impl(operator, kernel, "CPU")
    _kernels[operator] = torch.library.get_kernel(f"aten::{operator}", "CPU")
    return library._destroy
