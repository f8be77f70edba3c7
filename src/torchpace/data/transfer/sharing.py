"""Make torch treat a storage inside a shared block as the shared memory that it is.

Otherwise `share_memory_()`, or a trip through a queue, would copy it out of the block, and
in-place edits would no longer reach the other processes.
"""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from torch import UntypedStorage
from torch.multiprocessing.reductions import reduce_storage

from torchpace.boot import torch_private
from torchpace.boot.patching import Order, Patcher
from torchpace.data.transfer.blocks import SharedBlock, shared_blocks


@functools.cache
def recognise_shared_blocks() -> None:
    """For good, since the tensors stay in their blocks."""
    patcher = Patcher(Order.RUNTIME, on_fault=lambda _: None)  # `around` reports none
    patcher.around(UntypedStorage, "is_shared", _is_shared)
    patcher.around(UntypedStorage, "share_memory_", _share_memory)
    ForkingPickler.register(UntypedStorage, _reduce)


def _is_shared(stock: Callable[..., bool], storage: UntypedStorage) -> bool:
    return stock(storage) or _block_of(storage) is not None


def _share_memory(stock: Callable, storage: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    return stock(storage, *args, **kwargs) if _block_of(storage) is None else storage


def _reduce(storage: UntypedStorage) -> Any:
    block = _block_of(storage)
    if block is None or not block.can_be_sent:
        return reduce_storage(storage)
    return _storage_in, (block, storage.data_ptr() - block.address, storage.nbytes())


def _block_of(storage: UntypedStorage) -> SharedBlock | None:
    """None also for a block's own storage, which torch knows to be shared."""
    if storage.device.type != "cpu" or torch_private.StorageBase.is_shared(storage):
        return None
    address = storage.data_ptr()
    return next((one for one in shared_blocks() if 0 <= address - one.address < one.size), None)


def _storage_in(block: SharedBlock, offset: int, size: int) -> UntypedStorage:
    recognise_shared_blocks()
    return block.storage()[offset : offset + size]
