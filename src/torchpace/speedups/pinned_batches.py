"""Pin a loader's batches in the background, so that they reach the GPU sooner.

## What it does

Acts as `pin_memory=True` does: torch's own thread copies each batch into page-locked memory while
the step runs, and the GPU then reads it without a second copy on the training thread. The loader's
attributes do not change.

## When it applies

To a loader with workers and the default `collate_fn`, in a process that is already using CUDA,
when the script did not pass `pin_memory` at all.

## Falls back

Without workers, where pinning would only move the copy. A tensor that cannot be pinned stays as
it is, and pinning stops while 1 GB or 512 of them are alive, as when a script keeps them all.

Also wherever a copy might be asynchronous, because from pinned memory it would race with a later
edit of the batch: if the script or any library that it has imported mentions `non_blocking`, if its
source cannot be read, or if one process sees several GPUs, as `DataParallel` needs.
"""

import functools
import re
import sys
import weakref
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils import pin_memory as pinning
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchpace.speedups.engine.checks import require_known_torch
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register

_MOST_PINNED_BYTES = 1 << 30
_MOST_PINNED_TENSORS = 512
_PIN_MEMORY_POSITION = 7
_NEVER_SEE_BATCHES = {
    "torch",
    "torchvision",
    "torchpace",
    "numpy",
    "sympy",
    *sys.stdlib_module_names,
}


class _Unasked(str):
    """The device of an iterator that pins because we said so."""


@register("pinned-batches", Exactness.IDENTICAL, example=None)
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
            if _copies_may_be_asynchronous():
                speedup.fell_back("the script may copy batches with non_blocking")
            else:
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

    speedup.assign(DataLoader, "__init__", note_loader)
    speedup.assign(_BaseDataLoaderIter, "__init__", start_pinning)
    speedup.assign(pinning, "pin_memory", pin)


def _copies_may_be_asynchronous() -> bool:
    is_a_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
    if torch.cuda.device_count() > 1 and not is_a_rank:
        return True
    return any(map(_asks_for_asynchrony, _source_files()))


def _source_files() -> list[str]:
    """Of all the code that may touch a batch. A notebook's is named by an empty string."""
    paths = [
        getattr(module, "__dict__", {}).get("__file__")
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in _NEVER_SEE_BATCHES
    ]
    main = getattr(sys.modules["__main__"], "__file__", "")
    return [main, *(path for path in paths if isinstance(path, str) and path.endswith(".py"))]


@functools.cache
def _asks_for_asynchrony(path: str) -> bool:
    try:
        source = Path(path).read_bytes()
    except OSError:
        return True
    by_position = rb"\.(to|cuda|copy_|type)\([^\n=]*, *True\b"
    return b"non_blocking" in source or bool(b"torch" in source and re.search(by_position, source))
