"""From a plan: sets a loader's workers, their persistence, prefetching and pinning.

## What it does

Makes the loader with the plan's `count`, `persistent`, `prefetch` and `pin_memory`. Each worker has
its own random stream, so augmentation draws change. Persistent workers keep the copy of the dataset
that they started with, and do not see what the script changes in it between epochs.

## When it applies

With `[workers]` in a plan, to loaders over the dataset class that it names.

## Falls back

For an `IterableDataset`, whose samples would be repeated by each new worker.
"""

from typing import Any

from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.loaders import edit_arguments, require_planned_dataset

EXACTNESS = Exactness.CHANGES_TRAINING


def install(speedup: Speedup) -> None:
    plan = speedup.setting

    def edit(given: dict[str, Any]) -> dict[str, Any]:
        require_planned_dataset(speedup, given["dataset"])
        speedup.applied(str(plan["count"]))
        changes = {"num_workers": plan["count"]}
        for key, argument in (
            ("persistent", "persistent_workers"),
            ("prefetch", "prefetch_factor"),
            ("pin_memory", "pin_memory"),
        ):
            if key in plan:
                changes[argument] = plan[key]
        if not plan["count"]:  # torch refuses these without workers
            changes |= {"persistent_workers": False, "prefetch_factor": None}
            changes |= {"multiprocessing_context": None, "timeout": 0}
        return changes

    edit_arguments(speedup, edit)
