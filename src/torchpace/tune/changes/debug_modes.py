"""From a plan: turns off debugging aids that a script leaves on.

## What it does

`"anomaly"` keeps anomaly detection off. `"tracemalloc"` makes `tracemalloc.start` do nothing, so
its figures are zero and its snapshots empty. `"profiler"` lets each profiler record its first five
steps, and no operator after them.

## When it applies

With `[debug-modes]` in a plan, to those that its `off` lists.

## Falls back

For tracing that `python -X tracemalloc` or `PYTHONTRACEMALLOC` started.
"""

import sys
from typing import Any

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness

EXACTNESS = Exactness.IDENTICAL
_STEPS_PROFILED = 5


def install(speedup: Speedup) -> None:
    if speedup.setting is not None:
        ways = {"anomaly": _no_anomaly, "tracemalloc": _no_tracemalloc, "profiler": _no_profiler}
        for mode in speedup.setting["off"]:
            ways[mode](speedup)


def _no_anomaly(speedup: Speedup) -> None:
    stock = torch.set_anomaly_enabled
    speedup.replace(torch, "set_anomaly_enabled", lambda *_, **__: stock(False))


def _no_tracemalloc(speedup: Speedup) -> None:
    import tracemalloc

    def empty_snapshot() -> tracemalloc.Snapshot:
        if tracemalloc.is_tracing():
            raise Unsupported
        return tracemalloc.Snapshot((), 1)

    speedup.replace(tracemalloc, "start", lambda *_: None)
    speedup.replace(tracemalloc, "take_snapshot", empty_snapshot)


def _no_profiler(speedup: Speedup) -> None:
    steps = 0

    def stepped(*_: Any) -> None:
        nonlocal steps
        steps += torch.autograd._profiler_enabled()
        if steps == _STEPS_PROFILED:
            torch._C._autograd._enable_record_function(False)
            speedup.applied()

    def before_stop(*_: Any) -> None:
        nonlocal steps
        steps = 0
        torch._C._autograd._enable_record_function(True)
        raise Unsupported

    hook = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
    speedup.undo.callback(hook(speedup.guarded(stepped)).remove)
    speedup.replace(torch.autograd.profiler.profile, "__exit__", before_stop)
