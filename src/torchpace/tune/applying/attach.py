"""Applies the plan in one process of the job, on top of `run`'s speed-ups."""

import importlib

from torchpace.boot.patching import Order
from torchpace.boot.settings import Settings
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.engine.registry import Exactness


def attach(settings: Settings) -> None:
    ledger = SpeedupLog(settings.folder)
    for name, setting in settings.plan.items():
        module = importlib.import_module(f"torchpace.tune.changes.{name.replace('-', '_')}")
        is_allowed = not settings.exact or module.EXACTNESS is Exactness.IDENTICAL
        if is_allowed and name not in settings.off:
            speedup = Speedup(name, ledger, settings.exact, Order.PLAN)
            speedup.setting = setting
            speedup.guarded(module.install)(speedup)
