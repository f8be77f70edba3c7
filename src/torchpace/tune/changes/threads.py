"""From a plan: sets torch's thread count, in place of the script's own choice.

## What it does

Calls `torch.set_num_threads(count)` in each process, and turns the script's own calls into that.

## When it applies

With `[threads]` in a plan.

## Falls back

In loader workers, which keep their one thread.
"""

import traceback
from typing import Any

import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness

EXACTNESS = Exactness.ROUNDING
_LOADER_WORKERS = ("torch.utils.data._utils.worker", "torchpace.data.loading.worker")


def install(speedup: Speedup) -> None:
    if speedup.setting is None:
        return
    count, stock = speedup.setting["count"], torch.set_num_threads

    def set_planned(_theirs: Any) -> None:
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        if any(caller in _LOADER_WORKERS for caller in callers):
            raise Unsupported
        stock(count)

    stock(count)
    speedup.replace(torch, "set_num_threads", set_planned)
    speedup.applied(str(count))
