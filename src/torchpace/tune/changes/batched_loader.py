"""From a plan: iterates over torch's loader as `torchpace.DataLoader` would.

## What it does

Reads whole batches, runs a torchvision pipeline as one kernel call on each, and chooses and keeps
its own workers; see [dataloader.md](dataloader.md). The order of samples stays, and random
transforms draw other numbers. The loader's type and attributes do not change.

## When it applies

With `[batched-loader]` in a plan, to loaders over the dataset class that it names.

## Falls back

For an `IterableDataset`.
"""

import copy
import weakref
from typing import Any

from torch.utils.data import DataLoader

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.applying.loaders import require_planned_dataset

EXACTNESS = Exactness.CHANGES_TRAINING


def install(speedup: Speedup) -> None:
    from torchpace.data.loading.collation import Collation
    from torchpace.data.loading.iterator import Epoch, Rest, Unset

    kept: weakref.WeakKeyDictionary[Any, tuple[Rest, Collation]] = weakref.WeakKeyDictionary()

    def begin_epoch(loader: DataLoader) -> Epoch:
        require_planned_dataset(speedup, loader.dataset)
        if isinstance(loader.collate_fn, Collation):  # it is ours already
            raise Unsupported
        if loader not in kept or kept[loader][1].collate_fn is not loader.collate_fn:
            kept[loader] = Rest(), Collation(loader.collate_fn, None, "auto")
        twin, (rest, collation) = copy.copy(loader), kept[loader]
        vars(twin).update(_torchpace_rest=rest, collate_fn=collation, num_workers=Unset(0))
        vars(twin).update(persistent_workers=False, timeout=0)
        return Epoch(twin)

    speedup.replace(DataLoader, "__iter__", begin_epoch, runs_user_code=True)
