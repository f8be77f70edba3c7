"""Read a whole batch of an in-memory dataset at once, not sample by sample.

## What it does

Takes a batch's rows with one indexing call, and runs `ToTensor` and `Normalize` once on the batch.
No PIL image is made. Values, dtypes and strides are the same.

## When it applies

To a loader with the default `collate_fn` over a `TensorDataset`; over torchvision's MNIST family,
CIFAR, SVHN, STL10 or USPS when the transform only converts and normalises; and over any `Subset`,
`random_split` or `ConcatDataset` of them.

## Falls back

For a subclass with its own `__getitem__`, any random or unknown transform, a `target_transform`,
tensors that are sparse or need gradients, and samples over 64 kB, where there is nothing to gain.
"""

from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from torchpace.speedups.engine.catalog import Exactness
from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup, Unsupported

EXACTNESS = Exactness.IDENTICAL
_FEWEST_SAMPLES = 8


def install(speedup: Speedup) -> None:
    require_known_torch()

    def fetch(fetcher: Any, keys: Any) -> Any:
        if getattr(fetcher, "_torchpace_read", True) is None:
            raise Unsupported
        if not fetcher.auto_collation or fetcher.collate_fn is not default_collate:
            raise Unsupported
        if type(keys) is not list or len(keys) < _FEWEST_SAMPLES:
            raise Unsupported
        return _gathered(fetcher, keys)

    speedup.replace(_MapDatasetFetcher, "fetch", fetch)


def _gathered(fetcher: Any, keys: list[Any]) -> Any:
    from torchpace.data.fetching.collate import collation_is_stock
    from torchpace.data.fetching.exact import ExactReader
    from torchpace.data.fetching.gather import NotGatherable, gather

    if not collation_is_stock():
        raise Unsupported
    if not hasattr(fetcher, "_torchpace_read"):
        fetcher._torchpace_read = ExactReader()
    try:
        return gather(fetcher.dataset, keys, fetcher._torchpace_read)
    except NotGatherable:
        fetcher._torchpace_read = None  # for the rest of this epoch, so that trying costs nothing
        raise Unsupported from None
