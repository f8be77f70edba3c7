"""Tell whether a dataset has changed, so that lasting workers never serve a stale copy of it."""

import gc
import mmap
import zlib
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch

from torchpace.data.loading.reach import Reach, blocks_of
from torchpace.data.transfer.blocks import memory_at

_FEW_TENSORS = 256
_SMALL_TENSOR_BYTES = 1 << 20
_LARGE_ARRAY_BYTES = 1 << 20
_WORDS_IN_A_SUM = 128


class Snapshot:
    """It keeps what it saw alive, so that comparing identities is enough."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        # What the user put in shared memory, or mapped from a file, every process sees anyway.
        tensors = [tensor for tensor in reach.tensors if not tensor.is_inference()]
        self._tensors = tensors if len(tensors) > _FEW_TENSORS else list(filter(_is_own, tensors))
        self._arrays = [array for array in reach.arrays if not is_mapped(array)]
        self._items, self._attributes = self._read_items(), self._read_attributes()
        self._contents = self._read_contents()

    def edited(self) -> bool:
        """Whether samples were changed in place. Filling a cache or opening a file is no edit."""
        return (
            not _same(self._items, self._read_items())
            or self._contents != self._read_contents()
            or any(packed.source.edited() for packed in self.reach.packed_lists)
        )

    def changed(self) -> bool:
        return not _same(self._attributes, self._read_attributes()) or self.edited()

    def _read_items(self) -> list[Any]:
        return gc.get_referents(*self.reach.containers)

    def _read_attributes(self) -> list[Any]:
        named = [space.get(name) for space, name in self.reach.globals]
        columns = [part for frame in self.reach.frames for part in (*blocks_of(frame), frame.index)]
        return gc.get_referents(*self.reach.holders) + named + columns

    def _read_contents(self) -> list[Any]:
        marks: list[Any] = [sum(map(attrgetter("_version"), self._tensors))]
        if len(self._tensors) <= _FEW_TENSORS:  # edits through `.data` or NumPy leave no version
            marks += map(_tensor_mark, self._tensors)
        return marks + list(map(_checksum, self._arrays))


def is_mapped(array: Any) -> bool:
    """Whether `array` lies in a file, or in memory that the user shares."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return type(array) is mmap.mmap or hasattr(array, "_wrapper")


def _is_own(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return is_dense and tensor.is_cpu and not tensor.is_shared()


def _same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))


def _tensor_mark(tensor: torch.Tensor) -> int:
    if tensor.is_quantized or not 0 < tensor.nbytes <= _SMALL_TENSOR_BYTES:
        return tensor.data_ptr()
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return _checksum(copy.view(-1).view(torch.uint8).numpy())


def _checksum(array: np.ndarray) -> int:
    if array.nbytes < _LARGE_ARRAY_BYTES:
        return zlib.crc32(np.ndarray.tobytes(array))
    # The memory that it spans, not its elements: sliding windows repeat them many times over.
    reaches = [(size - 1) * step for size, step in zip(array.shape, array.strides)]
    lowest = array.ctypes.data + sum(min(0, reach) for reach in reaches)
    data = memory_at(lowest, (sum(map(abs, reaches)) + array.itemsize,), (1,))
    # Sums of each kilobyte are several times faster than a CRC, and still notice a shuffle.
    whole = len(data) - len(data) % (8 * _WORDS_IN_A_SUM)
    sums = data[:whole].view(np.uint64).reshape(-1, _WORDS_IN_A_SUM).sum(axis=1)
    return zlib.crc32(data[whole:].tobytes(), zlib.crc32(sums.tobytes()))
