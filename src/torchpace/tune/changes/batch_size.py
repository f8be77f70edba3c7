"""From a plan: changes the batch size of a script's loaders.

## What it does

Makes each loader whose `batch_size` is the plan's `from` with its `to` instead, evaluation loaders
too, as an edit of the script's constant would. Under DDP that is the size for each rank. An epoch
then has fewer steps. The learning rate is left alone, and so is any count of steps in the script.

## When it applies

With `[batch-size]` in a plan.

## Falls back

For a loader with a `batch_sampler`, and for one with `drop_last=True` that would drop more than a
tenth of its samples.
"""

from collections.abc import Sized
from typing import Any

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.loaders import edit_arguments

EXACTNESS = Exactness.CHANGES_TRAINING
_MOST_DROPPED = 0.1


def install(speedup: Speedup) -> None:
    old, new = speedup.setting["from"], speedup.setting["to"]

    def edit(given: dict[str, Any]) -> dict[str, Any]:
        if given["batch_size"] != old or given["batch_sampler"] is not None:
            raise Unsupported
        samples = given["dataset"] if given["sampler"] is None else given["sampler"]
        count = len(samples) if given["drop_last"] and isinstance(samples, Sized) else 0
        if count % new > _MOST_DROPPED * count:
            raise Unsupported(f"drop_last would lose {count % new} of {count} samples")
        speedup.applied(f"{old} to {new}")
        return {"batch_size": new}

    edit_arguments(speedup, edit)
