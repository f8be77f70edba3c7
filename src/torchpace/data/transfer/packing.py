"""Copy tensors into blocks, and point the originals at the copies so that only one remains."""

import ctypes
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from torchpace.boot.collector import no_collection
from torchpace.data.transfer.blocks import Block, aligned, memory_at, tensor_blocks
from torchpace.data.transfer.metadata import TensorMetadata
from torchpace.data.transfer.sharing import recognise_shared_blocks
from torchpace.data.transfer.table import NOT_PACKED, ROW, Table, groups_of

_BLOCK_BYTES = 128 << 20  # the most that is ever held twice...
_MOST_BLOCKS = 32  # ...unless it would take more open files than this
_STAGE_BYTES = 256 << 10
_SMALL_BYTES = 16 << 10
_CAN_REPOINT_STORAGES = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def pack(tensors: list[Tensor], *, private: bool) -> Table:
    """Put `tensors` where other processes can map them.

    In-place edits reach every process, as with torch's own sharing; or, if `private`, none.
    """
    with no_collection():
        packing = _Packing(tensors, private)
        if private:
            packing.reuse([block for block in tensor_blocks() if _is_as_others_see_it(block)])
        else:
            packing.reuse([block for block in tensor_blocks() if not block.private])
        packing.add(np.flatnonzero(packing.block == NOT_PACKED))
        return packing.table()


def compact(tensors: list[Tensor]) -> None:
    """Move small tensors' data away from their reference counts, ahead of a fork.

    A forked worker writes to the counts of all that it reads, and so copies the pages around them.
    """
    with no_collection():
        packing = _Packing(tensors, private=True)
        packing.reuse(tensor_blocks())
        sizes = packing.metadata.sizes
        chosen = (packing.block == NOT_PACKED) & packing.may_move & (sizes <= _SMALL_BYTES)
        if sizes[chosen].sum() < psutil.virtual_memory().available / 2:  # they may be a file's
            packing.add(np.flatnonzero(chosen))


class _Packing:
    def __init__(self, given: list[Tensor], private: bool) -> None:
        self.given, self.private = given, private
        self.metadata = metadata = TensorMetadata(given)
        self.blocks: list[Block] = []
        self.block = np.full(len(metadata.sizes), NOT_PACKED)
        self.offset = np.zeros_like(metadata.sizes)
        self.may_move = metadata.allocated_by_torch() if private else np.full(len(self.block), True)

    def reuse(self, blocks: list[Block]) -> None:
        for block in blocks:
            offsets = self.metadata.addresses - block.address
            inside = (offsets >= 0) & (offsets < len(block))
            if inside.any():
                self.block[inside], self.offset[inside] = len(self.blocks), offsets[inside]
                self.blocks.append(block)

    def add(self, storages: np.ndarray) -> None:
        metadata = self.metadata
        storages = storages[np.lexsort((metadata.addresses[storages], metadata.sizes[storages]))]
        alone, named = metadata.holders(storages)
        if not self.private and not _CAN_REPOINT_STORAGES:
            movable = alone | np.isin(storages, list(named))
            storages, alone = storages[movable], alone[movable]
        spans = aligned(metadata.sizes[storages])
        starts = np.cumsum(spans) - spans
        # Another thread has its own malloc arena. Objects made in this one would fill the gaps
        # between the old tensors, and keep their pages from going back to the system.
        with ThreadPoolExecutor(1) as elsewhere:
            moving = None
            for part in groups_of(starts // max(_BLOCK_BYTES, spans.sum() // _MOST_BLOCKS)):
                self._fill_block(storages[part], starts[part] - starts[part[0]])
                if moving:
                    moving.result()
                moving = elsewhere.submit(self._move, storages[part], alone[part], named)
            if moving:
                moving.result()

    def table(self) -> Table:
        rows = np.zeros(len(self.given), ROW)
        rows["block"] = NOT_PACKED
        rows[self.metadata.positions] = self._rows(slice(None))
        left = np.flatnonzero(rows["block"] == NOT_PACKED).tolist()
        return Table(
            self.blocks, self.metadata.layouts, rows, {row: self.given[row] for row in left}
        )

    def _rows(self, tensors: Any) -> np.ndarray:
        storage = self.metadata.storage[tensors]
        rows = np.empty(len(storage), ROW)
        rows["block"], rows["offset"] = self.block[storage], self.offset[storage]
        rows["layout"], rows["start"] = self.metadata.layout[tensors], self.metadata.start[tensors]
        return rows

    def _fill_block(self, storages: np.ndarray, offsets: np.ndarray) -> None:
        addresses, sizes = self.metadata.addresses[storages], self.metadata.sizes[storages]
        block = Block.create(int(offsets[-1] + aligned(sizes[-1])))
        for alike in groups_of(sizes):
            _copy_alike(addresses[alike], sizes.item(alike[0]), block, offsets.item(alike[0]))
        if self.private:
            block = block.private_view()
        else:
            recognise_shared_blocks()
        self.block[storages], self.offset[storages] = len(self.blocks), offsets
        self.blocks.append(block.holding_tensors())

    def _move(self, storages: np.ndarray, alone: np.ndarray, named: dict[int, list]) -> None:
        metadata = self.metadata
        movable = self.may_move[storages]
        owners = metadata.first[storages[alone & movable]]
        table = Table(self.blocks, metadata.layouts, self._rows(owners), {}, lean=self.private)
        originals = map(metadata.tensors.__getitem__, owners.tolist())
        # Each Python object gets a new inside; the old one is freed whole, data and all.
        deque(map(torch._C._swap_tensor_impl, originals, table.tensors(np.arange(len(owners)))), 0)
        whole = self.blocks[self.block[storages[0]]].storage()
        for storage in storages[~alone & movable].tolist():
            offset = self.offset.item(storage)
            copy = whole[offset : offset + metadata.sizes.item(storage)]
            if storage in named:
                for tensor in named[storage]:
                    place = tensor.storage_offset(), tensor.shape, tensor.stride()
                    tensor.data = tensor.new().set_(copy, *place)
            elif not self.private:
                metadata.storages[storage]._swap_data_ptr_(copy)
        for storage in storages.tolist():
            metadata.storages[storage] = None
        if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)


def _copy_alike(addresses: np.ndarray, size: int, block: Block, offset: int) -> None:
    """Copy storages of one size, in rising order of address, to consecutive aligned places."""
    span = aligned(size)
    if size > _SMALL_BYTES:
        for number, address in enumerate(addresses.tolist()):
            block.put(offset + number * span, memory_at(address, (size,), (1,)))
        return
    # Seen as rows that start at every byte, the heap yields them all to one indexing call.
    rows = addresses - addresses[0]
    heap = memory_at(addresses.item(0), (rows.item(-1) + 1, size), (1, 1))
    at_once = _STAGE_BYTES // span
    for first in range(0, len(rows), at_once):
        stage = heap[rows[first : first + at_once]]
        if span > size:
            stage = np.pad(stage, ((0, 0), (0, span - size)))
        block.put(offset + first * span, np.ascontiguousarray(stage))


def _is_as_others_see_it(block: Block) -> bool:
    if not block.private:
        return True
    view, step = block.private_view(), _STAGE_BYTES
    return all(block[at : at + step] == view[at : at + step] for at in range(0, len(block), step))
