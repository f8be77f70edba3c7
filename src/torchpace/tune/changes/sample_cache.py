"""From a plan: keeps a dataset's deterministic work in memory, so later epochs skip it.

## What it does

Keeps each sample as it is first made, up to the plan's `megabytes`; forked workers share one store.
For an `ImageFolder` with random transforms it keeps the decoded image, after any leading `Resize`,
`CenterCrop` or `Grayscale`, and the rest runs as usual. The first 32 kept samples, and then one in
64, are made again and compared. The store is emptied when the dataset changes between epochs.

## When it applies

With `[sample-cache]` in a plan, to the map-style datasets that it names, and to `Subset`s of them.

## Falls back

When making a sample draws a random number, the dataset holds a generator of its own, or a
comparison fails; for samples of other types than tensors, arrays, PIL images and built-ins; and in
spawned workers.
"""

import functools
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness

EXACTNESS = Exactness.IDENTICAL


def install(speedup: Speedup) -> None:
    if speedup.setting is None:
        return
    from torchpace.tune.applying.cached_samples import Caches

    caches = Caches(speedup)
    begin_pass = speedup.guarded(caches.begin_pass)
    stock_iter, stock_fetcher = DataLoader.__iter__, _MapDatasetFetcher.__init__

    @functools.wraps(stock_iter)
    def new_pass(loader: DataLoader) -> Any:
        begin_pass(loader)
        return stock_iter(loader)

    def new_fetcher(fetcher: Any, dataset: Any, *args: Any) -> None:
        if (cached := caches.of(dataset)) is None:
            raise Unsupported
        stock_fetcher(fetcher, cached, *args)

    speedup.assign(DataLoader, "__iter__", new_pass)
    speedup.replace(_MapDatasetFetcher, "__init__", new_fetcher)
