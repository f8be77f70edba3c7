"""Shared memory that has no file name, so the system frees it however its processes end."""

import mmap
import os
import sys
import tempfile
import weakref
from functools import cached_property
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

ALIGNMENT = 64  # torch's own; some kernels round differently on other addresses
_TOKEN_BYTES = 16

_mapped: "weakref.WeakValueDictionary[tuple[bytes, bool], Block]" = weakref.WeakValueDictionary()


class Block(mmap.mmap):
    """A mapping of one block. Writes to a `private` one stay in the process that makes them.

    Tensors and arrays made on it keep it alive. It can be pickled for another process.
    """

    token: bytes
    private: bool
    descriptor: int  # -1 on Windows, where the token names the block

    @classmethod
    def create(cls, size: int) -> "Block":
        token = os.urandom(_TOKEN_BYTES)
        descriptor = -1 if sys.platform == "win32" else _nameless_file(size + _TOKEN_BYTES)
        block = cls._map(token, size + _TOKEN_BYTES, descriptor, private=False)
        block.put(size, token)
        return block

    @classmethod
    def open(cls, token: bytes, length: int, descriptor: int, private: bool) -> "Block":
        """Map another process's block, taking over `descriptor`."""
        block = cls._map(token, length, descriptor, private)
        # Asked for a mapping that is gone, Windows silently makes an empty one.
        if block[-_TOKEN_BYTES:] != token:
            raise OSError("shared memory was freed before this process could open it")
        return block

    @classmethod
    def _map(cls, token: bytes, length: int, descriptor: int, private: bool) -> "Block":
        access = mmap.ACCESS_COPY if private else mmap.ACCESS_WRITE
        if sys.platform == "win32":
            block = cls(-1, length, f"torchpace-{token.hex()}", access)
        else:
            block = cls(descriptor, length, access=access)
            weakref.finalize(block, os.close, descriptor).atexit = False
        block.token, block.private, block.descriptor = token, private, descriptor
        return block

    def private_view(self) -> "Block":
        """What the block's other processes see of it, mapped afresh."""
        descriptor = self.descriptor if self.descriptor < 0 else os.dup(self.descriptor)
        return self.open(self.token, len(self), descriptor, private=True)

    def put(self, offset: int, data: Any) -> None:
        """Fill pages for the first time: twice as fast as faulting them in, and never SIGBUS."""
        remaining = memoryview(data).cast("B")
        if sys.platform == "win32":
            self[offset : offset + len(remaining)] = remaining
            return
        while remaining:
            written = os.pwrite(self.descriptor, remaining, offset)
            remaining, offset = remaining[written:], offset + written

    @cached_property
    def address(self) -> int:
        return np.frombuffer(self, np.uint8).ctypes.data

    def storage(self) -> torch.UntypedStorage:
        return torch.frombuffer(self, dtype=torch.uint8).untyped_storage()

    def holding_tensors(self) -> "Block":
        """List this block among those that `tensor_blocks` gives."""
        return _mapped.setdefault((self.token, self.private), self)

    def __reduce__(self) -> tuple[Any, ...]:
        if popen := get_spawning_popen():
            # The child opens it only later, and the caller may let go at once.
            vars(popen).setdefault("_torchpace_blocks", []).append(self)
        handle = None if sys.platform == "win32" else reduction.DupFd(self.descriptor)
        return _receive, (self.token, len(self), handle, self.private)


def tensor_blocks() -> list[Block]:
    """The blocks in which tensors of this process live, by address."""
    return sorted(_mapped.values(), key=lambda block: block.address)


def aligned(size: Any) -> Any:
    return -(-size // ALIGNMENT) * ALIGNMENT


def memory_at(address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """A read-only view of bytes that the caller keeps alive."""
    interface = {"data": (address, True), "shape": shape, "strides": strides, "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}))


def _receive(token: bytes, length: int, handle: Any, private: bool) -> Block:
    block = Block.open(token, length, handle.detach() if handle else -1, private)
    return _mapped.get((token, private), block)


def _nameless_file(size: int) -> int:
    # A memfd does not count against /dev/shm, which containers limit to 64 MB.
    try:
        descriptor = os.memfd_create("torchpace")
    except (AttributeError, OSError):  # macOS, and sandboxes that refuse the call
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor
