"""How a fast path is put in place, and how it gives way to stock code."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

from torchpace.boot.guard import describe, guarded, raised_by_signal_handler
from torchpace.boot.imports import when_imported
from torchpace.speedups.engine import stand_ins
from torchpace.speedups.engine.log import SpeedupLog


class Unsupported(Exception):
    """Raised by a fast path, before any side effect or random draw, to have stock code run.

    Its reason reaches the closing summary. Without one it is silent, for "stock is as fast".
    """


@dataclass
class Speedup:
    """What a speed-up's `install` is handed."""

    name: str
    log: SpeedupLog
    exact: bool = False  # only bit-identical paths may run
    setting: Any = None  # from a plan; None without one
    undo: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # close() uninstalls

    def applied(self, detail: str = "") -> None:
        self.log.note(self.name, "applied", detail)

    def fell_back(self, reason: str) -> None:
        if reason:
            self.log.note(self.name, "fell back", reason)

    def guarded(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """`hook`, safe to call from the user's code: a fault turns it off and is reported."""

        def attempt(*args: Any, **kwargs: Any) -> Any:
            try:
                return hook(*args, **kwargs)
            except Unsupported as reason:
                return self.fell_back(str(reason))

        return guarded(attempt, self._turned_off)

    def when_imported(self, module: str, callback: Callable[[ModuleType], None]) -> None:
        wanted = [self.guarded(callback)]
        self.undo.callback(wanted.clear)
        when_imported(module, lambda imported: wanted[0](imported) if wanted else None)

    def replace(
        self, owner: Any, attribute: str, fast: Callable[..., Any], *, runs_user_code: bool = False
    ) -> None:
        """Patch `owner.attribute` in place to try `fast`, which takes the same arguments.

        Any other exception from `fast` reruns the call on stock code: if that raises too, the
        error is the user's; if not, the fault is ours and the path turns off. A path that
        `runs_user_code` cannot be rerun, so its exceptions pass through.

        Not for the public functions of `torch` and `torch.nn.functional`: `__torch_function__`
        knows them by identity. Patch the method that calls one, or `override` its operator.
        """
        stock = getattr(owner, attribute)
        patched = stand_ins.function_for(stock, self._attempt(fast, stock, runs_user_code))
        is_static = isinstance(inspect.getattr_static(owner, attribute, None), staticmethod)
        self.assign(owner, attribute, staticmethod(patched) if is_static else patched)

    def assign(self, owner: Any, attribute: str, value: Any) -> None:
        """Set `owner.attribute` until the speed-up is taken out, with no fallback."""
        if attribute in vars(owner):
            self.undo.callback(setattr, owner, attribute, vars(owner)[attribute])
        else:
            self.undo.callback(delattr, owner, attribute)
        setattr(owner, attribute, value)

    def override(self, operator: str, fast: Callable[..., Any]) -> Callable[[], None]:
        """Try `fast` as the CPU kernel of an aten operator, falling back as `replace` does.

        It runs below autograd, so graphs, saved tensors and transforms stay stock. Trailing
        arguments at their defaults are not passed. Each call costs tens of microseconds more,
        until the function that is returned puts the stock kernel back.
        """
        if not hasattr(torch.library, "get_kernel"):
            raise Unsupported("needs torch 2.9")
        return stand_ins.set_kernel(operator, lambda stock: self._attempt(fast, stock, False))

    def _attempt(
        self, fast: Callable[..., Any], stock: Callable[..., Any], runs_user_code: bool
    ) -> Callable[..., Any]:
        working, reported = True, False

        def attempt(*args: Any, **kwargs: Any) -> Any:
            nonlocal working, reported
            if not working:
                return stock(*args, **kwargs)
            fault = None
            try:
                result = fast(*args, **kwargs)
            except Unsupported as reason:
                if reason.args:
                    self.fell_back(str(reason))
            except Exception as error:
                if runs_user_code or raised_by_signal_handler(error):
                    raise
                fault = describe(error)
            else:
                if not reported:
                    reported = True
                    self.applied()
                return result
            result = stock(*args, **kwargs)
            if fault:
                working = False
                self._turned_off(fault)
            return result

        return attempt

    def _turned_off(self, fault: str) -> None:
        self.log.note(self.name, "turned off", fault)
