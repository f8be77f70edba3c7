"""A Python function in the place of an aten kernel, unnoticed by torch's compilers."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from torchpace.boot.imports import when_imported

Function = Callable[..., Any]
_kernels: dict[str, object] = {}  # each operator's latest, which may be withdrawn while it runs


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
