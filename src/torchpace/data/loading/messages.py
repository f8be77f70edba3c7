"""Carry a worker's batches to its parent: small ones in the pipe, large ones in reused blocks.

A block is written again only when the parent has dropped every tensor that lies in it.
"""

import io
import os
import pickle
import sys
import weakref
from collections import deque
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchpace.data.transfer.blocks import Block, aligned

_LARGEST_IN_PIPE = 4 << 10  # a fuller pipe would stop the worker until the parent next reads
_SMALLEST_MAPPED = 16 << 10  # less is copied out, so that kept labels do not hold a block


class Outbox:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._blocks: list[Block] = []
        self.free: list[int] = []

    def prepare(self, value: Any) -> tuple[Any, ...]:
        """All of sending that can fail because of `value`."""
        buffers: list[Any] = []
        stream = _pickled(value, buffers)
        if not buffers and len(stream) <= _LARGEST_IN_PIPE:
            return stream, None, None
        places, end = [], 0
        for buffer in (buffers := [memoryview(stream), *buffers]):
            places.append((end, end + buffer.nbytes))
            end += aligned(buffer.nbytes)
        slot = self.free[-1] if self.free else len(self._blocks)
        is_new = not self.free or len(self._blocks[slot]) < end + 64
        block = Block.create(end + end // 4) if is_new else self._blocks[slot]
        for (start, _), buffer in zip(places, buffers):
            block.put(start, buffer)
        self._blocks[slot : slot + 1] = [block]
        del self.free[-1:]
        return places, slot, (block.token, len(block)) if is_new else None

    def send(self, prepared: tuple[Any, ...], note: Any) -> None:
        self._connection.send_bytes(pickle.dumps((*prepared, note)))
        _, slot, new_block = prepared
        if new_block and sys.platform != "win32":
            reduction.send_handle(self._connection, self._blocks[slot].descriptor, os.getppid())


class Inbox:
    def __init__(self, connection: Any, most_lent: int) -> None:
        self._connection, self._most_lent = connection, most_lent
        self._blocks: dict[int, Block] = {}
        self._lent: set[int] = set()
        self._dropped: deque[int] = deque()

    def receive(self) -> tuple[list[Any], Any]:
        """The parts of a message, for `opened`, and its note."""
        content, slot, new_block, note = pickle.loads(self._connection.recv_bytes())
        if slot is None:
            return [content], note
        if new_block:
            descriptor = -1 if sys.platform == "win32" else reduction.recv_handle(self._connection)
            token, length = new_block
            self._blocks[slot] = Block.open(token, length, descriptor, private=False)
        region = np.frombuffer(self._blocks[slot], np.uint8, content[-1][1])
        weakref.finalize(region, self._dropped.append, slot).atexit = False
        self._lent.add(slot)
        if len(self._lent) > self._most_lent:  # the script keeps its batches
            region = torch.from_numpy(region).clone().numpy()
        return [region[start:end] for start, end in content], note

    def take_freed(self) -> list[int]:
        freed = [self._dropped.popleft() for _ in range(len(self._dropped))]
        self._lent.difference_update(freed)
        return freed


def opened(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _pickled(value: Any, buffers: list[Any]) -> bytes:
    def keep_in_stream(buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if data.nbytes >= _SMALLEST_MAPPED:
            buffers.append(data)
        return data.nbytes < _SMALLEST_MAPPED

    stream = io.BytesIO()
    _BatchPickler(stream, 5, buffer_callback=keep_in_stream).dump(value)
    return stream.getvalue()


class _BatchPickler(pickle.Pickler):
    def reducer_override(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor) or not _is_only_numbers(tensor):
            return NotImplemented
        if type(tensor) is not Tensor:
            return _subclass, (tensor.as_subclass(Tensor), type(tensor), vars(tensor))
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
        if span != tensor.numel():
            tensor = tensor.contiguous()
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
        dtype = str(tensor.dtype).removeprefix("torch.")
        return _tensor, (pickle.PickleBuffer(data), dtype, tuple(tensor.shape), tensor.stride())


def _is_only_numbers(tensor: Tensor) -> bool:
    kind = type(tensor)
    return (
        (kind is Tensor or kind.__module__.startswith("torchvision.tv_tensors"))
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)
        and not (tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
    )


def _tensor(data: Any, dtype: str, shape: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    flat = torch.frombuffer(data, dtype=getattr(torch, dtype))
    if len(data) < _SMALLEST_MAPPED:
        flat = flat.clone()  # for torch's alignment
    return flat.as_strided_(shape, stride)


def _subclass(plain: Tensor, kind: type, attributes: dict[str, Any]) -> Tensor:
    tensor: Tensor = plain.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor
