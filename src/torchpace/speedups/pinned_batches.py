"""Pin a loader's batches in the background, so that they reach the GPU sooner.

## What it does

Acts as `pin_memory=True` does: torch's own thread copies each batch into page-locked memory while
the step runs, and the GPU then reads it without a second copy on the training thread. The loader's
attributes do not change. It has not run on a GPU.

## When it applies

To a loader with workers and the default `collate_fn`, in a process that is already using CUDA,
when the script did not pass `pin_memory` at all.

## Falls back

Without workers, where pinning would only move the copy. A tensor that cannot be pinned stays as
it is, and pinning stops while 1 GB or 512 of them are alive, as when a script keeps them all.
A script that edits a batch on the CPU straight after `.to(device, non_blocking=True)` relies on
that copy being synchronous: pass `pin_memory=False`.
"""

import functools
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import pin_memory as pinning
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchpace.speedups.engine.catalog import Exactness
from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup

EXACTNESS = Exactness.IDENTICAL
_MOST_PINNED_BYTES = 1 << 30
_MOST_PINNED_TENSORS = 512
_PIN_MEMORY_POSITION = 7


class _Unasked(str):
    """The device of an iterator that pins because we said so."""


def install(speedup: Speedup) -> None:
    require_known_torch()
    if not torch.backends.cuda.is_built():
        return
    left_unsaid: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
    pinned: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
    new_loader, new_iterator = DataLoader.__init__, _BaseDataLoaderIter.__init__
    stock_pin = pinning.pin_memory

    @functools.wraps(new_loader)
    def note_loader(self: DataLoader, *args: Any, **kwargs: Any) -> None:
        new_loader(self, *args, **kwargs)
        if "pin_memory" not in kwargs and len(args) <= _PIN_MEMORY_POSITION:
            left_unsaid[id(self)] = self

    @functools.wraps(new_iterator)
    def start_pinning(self: Any, loader: DataLoader) -> None:
        new_iterator(self, loader)
        if (
            id(loader) in left_unsaid
            and loader.num_workers > 0
            and loader.collate_fn is default_collate
            and not loader.pin_memory
            and torch.cuda.is_initialized()
        ):
            self._pin_memory, self._pin_memory_device = True, _Unasked("cuda")

    @speedup.guarded
    def pinned_copy(data: torch.Tensor) -> torch.Tensor | None:
        if type(data) is not torch.Tensor or not data.is_cpu or data.layout is not torch.strided:
            return None
        alive = list(pinned.values())
        held_bytes = sum(storage.nbytes() for storage in alive)
        if len(alive) >= _MOST_PINNED_TENSORS or held_bytes + data.nbytes > _MOST_PINNED_BYTES:
            return None
        copy = data.pin_memory()
        pinned[copy.data_ptr()] = copy.untyped_storage()
        speedup.applied()
        return copy

    def pin(data: Any, device: Any = None) -> Any:
        if not isinstance(device, _Unasked):
            return stock_pin(data, device)
        # Not torch's own walk, which turns a tuple of strings into a list on some versions.
        if type(data) is list:
            return [pin(part, device) for part in data]
        if type(data) is dict:
            return {key: pin(part, device) for key, part in data.items()}
        copy = pinned_copy(data)
        return data if copy is None else copy

    for owner, name, patched in [
        (DataLoader, "__init__", note_loader),
        (_BaseDataLoaderIter, "__init__", start_pinning),
        (pinning, "pin_memory", pin),
    ]:
        speedup.undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, patched)
