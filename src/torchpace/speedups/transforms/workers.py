"""When a loader's workers load the image kernels.

Workers live for one epoch, so each would pay for loading again and again. A parent that forks
them loads once instead; a spawned one loads at once if its share of the epoch will repay that.
"""

import multiprocessing
from collections.abc import Sized
from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset, get_worker_info

from torchpace.ops.loading import LOAD_AFTER_US, LazyKernels
from torchpace.speedups.engine.fallback import Speedup, Unsupported


class _ImageKernels(LazyKernels):
    def prepare(self, module: Any) -> None:
        module.execute(b"", 0, 0, b"", 0, 0)


KERNELS = _ImageKernels("torchpace.vision.kernels.execute")
_LEAST_SAVED_PER_ITEM_US = 40
_CAUTION = 8  # a worker that is not sure to gain waits this much longer


def has_earned_kernels(saved_us: float) -> bool:
    """Count a call that the kernels would have sped up, and load them if it is time."""
    worker: Any = get_worker_info()
    if worker is not None:
        items = len(worker.dataset) / worker.num_workers if _has_length(worker.dataset) else 0
        saved_us = LOAD_AFTER_US if items * saved_us >= 2 * LOAD_AFTER_US else saved_us / _CAUTION
    return KERNELS.after(saved_us) is not None


def load_before_forking(speedup: Speedup) -> None:
    def load(iterator: Any, loader: Any) -> None:
        context = loader.multiprocessing_context or multiprocessing
        wanted = KERNELS.module is None and _holds_transform(loader.dataset)
        if wanted and context.get_start_method() == "fork":
            has_earned_kernels(len(loader.dataset) * _LEAST_SAVED_PER_ITEM_US)
        raise Unsupported

    speedup.replace(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "__init__", load)


def _has_length(dataset: Any) -> bool:
    return isinstance(dataset, Sized) and not isinstance(dataset, torch.utils.data.IterableDataset)


def _holds_transform(dataset: Any) -> bool:
    if isinstance(dataset, Subset):
        return _holds_transform(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return any(map(_holds_transform, dataset.datasets))
    modules = (type(value).__module__ for value in getattr(dataset, "__dict__", {}).values())
    return any(name.startswith("torchvision.transforms") for name in modules) and _has_length(
        dataset
    )
