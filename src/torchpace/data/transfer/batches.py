"""Pickle a worker's batch. torch would give each of its tensors a file in /dev/shm, and a
connection to pass it over; here small ones go in the pickle, and large ones in nameless memory."""

import ctypes
import io
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import get_sharing_strategy, reductions

from torchpace.boot import torch_private
from torchpace.data.transfer.blocks import memory_at, nameless_storage, write_to

_LARGEST_INLINE_BYTES = 1 << 20
_SMALL_STORAGE_BYTES = 16 << 10


def pickle_batch(batch: object) -> bytes:
    stream = io.BytesIO()
    _BatchPickler(stream).dump(batch)
    return stream.getvalue()


class _BatchPickler(ForkingPickler):
    def reducer_override(self, value: object) -> Any:
        """Only storages are ours, so tensors keep their types, strides and aliases as in torch."""
        if isinstance(value, torch.Tensor) and _is_a_slice_of_much_more(value):
            value.share_memory_()  # once, and not a copy of it all for every batch
        if type(value) is not torch.UntypedStorage or value.device.type != "cpu":
            return NotImplemented
        size = value.nbytes()
        if not size or value.is_shared():
            return NotImplemented
        if size <= _LARGEST_INLINE_BYTES:
            return _storage_of, (ctypes.string_at(value.data_ptr(), size),)
        if get_sharing_strategy() != "file_descriptor":
            return NotImplemented
        copy = nameless_storage(size)
        write_to(
            torch_private.storage_descriptor(copy), 0, memory_at(value.data_ptr(), (size,), (1,))
        )
        return reductions.reduce_storage(copy)


def _is_a_slice_of_much_more(tensor: torch.Tensor) -> bool:
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        return False
    return tensor.untyped_storage().nbytes() > max(_SMALL_STORAGE_BYTES, 4 * tensor.nbytes)


def _storage_of(contents: bytes) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(len(contents), device="cpu")
    ctypes.memmove(storage.data_ptr(), contents, len(contents))
    return storage
