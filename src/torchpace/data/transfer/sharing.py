"""Make torch treat a storage inside a shared block as the shared memory that it is.

Otherwise `share_memory_()`, or a trip through a queue, would copy it out of the block, and
in-place edits would no longer reach the other processes.
"""

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchpace.data.transfer.blocks import Block, tensor_blocks


@functools.cache
def recognise_shared_blocks() -> None:
    storage_type: Any = torch.UntypedStorage
    is_shared, share_memory = storage_type.is_shared, storage_type.share_memory_
    reduce = ForkingPickler._extra_reducers[storage_type]  # type: ignore[attr-defined]

    def is_shared_or_packed(storage: torch.UntypedStorage) -> bool:
        return is_shared(storage) or _block_of(storage) is not None

    def share_unless_packed(storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        return share_memory(storage, *args, **kwargs) if _block_of(storage) is None else storage

    def reduce_in_place(storage: torch.UntypedStorage) -> Any:
        block = _block_of(storage)
        if block is None:
            return reduce(storage)
        return _storage_in, (block, storage.data_ptr() - block.address, storage.nbytes())

    storage_type.is_shared, storage_type.share_memory_ = is_shared_or_packed, share_unless_packed
    ForkingPickler.register(storage_type, reduce_in_place)


def _block_of(storage: torch.UntypedStorage) -> Block | None:
    if storage.device.type == "cpu":
        address = storage.data_ptr()
        for block in tensor_blocks():
            if not block.private and 0 <= address - block.address < len(block):
                return block
    return None


def _storage_in(block: Block, offset: int, size: int) -> torch.UntypedStorage:
    recognise_shared_blocks()
    return block.holding_tensors().storage()[offset : offset + size]
