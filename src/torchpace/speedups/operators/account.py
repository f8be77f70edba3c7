"""Keeps an operator's override in place only while it pays, by counts and never by a clock."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_post_hook

from torchpace.speedups.engine.fallback import Speedup

CALL_US = 45  # what it costs an operator to have a kernel in Python, even one that declines
MOST_CREDIT_US = 20_000
FIRST_REST_STEPS = 64
_MOST_MODELS = 32  # that each give resting overrides a new chance
_TRUSTED_SHARE = 0.75  # of an estimated saving


class Account:
    """One operator's. Overdrawn, it puts the stock kernel back for some optimizer steps.

    Old gains soon expire, so a loop of tiny inferences between epochs runs on stock code. An
    override that has gained on the whole returns at the next step, and others ever more rarely.
    """

    _credited_us = 0.0
    _callers: set[int] = set()
    _resting: list["Account"] = []

    def __init__(self, speedup: Speedup, operator: str, fast: Callable[..., Any]) -> None:
        self._speedup, self._operator, self._fast = speedup, operator, fast
        self._withdraw: Callable[[], None] | None = None
        self._balance_us = self._gained_us = 0.0
        self._rest_steps, self._steps_left = FIRST_REST_STEPS, 0

    @classmethod
    def credit(cls, saved_us: float) -> None:
        """To the override that is running."""
        cls._credited_us += saved_us

    def open(self) -> None:
        self._install()
        self._speedup.undo.callback(self._close)
        if not _STEP_HOOKS:  # now: adding one while torch goes through them would raise
            _STEP_HOOKS.append(register_optimizer_step_post_hook(_after_step))

    def _install(self) -> None:
        self._balance_us, self._gained_us = MOST_CREDIT_US, 0.0
        self._withdraw = self._speedup.override(self._operator, self._charged)

    def _close(self) -> None:
        if self._withdraw:
            self._withdraw()
        elif self in self._resting:
            self._resting.remove(self)
        self._withdraw = None

    def _charged(self, *args: Any, **kwargs: Any) -> Any:
        self._callers.add(threading.get_ident())
        before_us = Account._credited_us
        try:
            return self._fast(*args, **kwargs)
        finally:
            gain_us = _TRUSTED_SHARE * (Account._credited_us - before_us) - CALL_US
            self._gained_us += gain_us
            self._balance_us = min(self._balance_us + gain_us, MOST_CREDIT_US)
            if self._balance_us < 0 and self._withdraw and _is_alone():
                self._rest()

    def _rest(self) -> None:
        self._close()
        self._resting.append(self)
        if self._gained_us > 0:
            self._steps_left, self._rest_steps = 1, FIRST_REST_STEPS
        else:
            self._steps_left, self._rest_steps = self._rest_steps, 8 * self._rest_steps
            self._speedup.fell_back("calls too small to gain")

    def _count_step(self, is_new_model: bool) -> None:
        if is_new_model:
            self._steps_left, self._rest_steps = 1, FIRST_REST_STEPS
        self._steps_left -= 1
        if self._steps_left <= 0 and _is_alone():
            self._resting.remove(self)
            self._speedup.guarded(self._install)()


_STEP_HOOKS: list[Any] = []
_OPTIMIZERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_MODEL_SIZES: set[int] = set()


def _is_alone() -> bool:
    """torch's table of kernels must not change while another thread reads it."""
    return Account._callers == {threading.get_ident()}


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        is_new_model = _trains_a_new_model(optimizer)
        for account in Account._resting[:]:
            account._count_step(is_new_model)


def _trains_a_new_model(optimizer: torch.optim.Optimizer) -> bool:
    """By its size, since some scripts make an optimizer for every task or sample."""
    if _OPTIMIZERS.get(id(optimizer)) is optimizer or len(_MODEL_SIZES) >= _MOST_MODELS:
        return False
    _OPTIMIZERS[id(optimizer)], known = optimizer, len(_MODEL_SIZES)
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    _MODEL_SIZES.add(sum(weight.numel() for weight in weights if not is_lazy(weight)))
    return 0 < known < len(_MODEL_SIZES)
