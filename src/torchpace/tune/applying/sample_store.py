"""Samples in one block of memory, which a process and its forked workers fill together."""

import io
import mmap
import multiprocessing
import os
import pickle
from typing import Any

import numpy as np
import torch

_HELD_DTYPES = (torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.int16)
_HELD_DTYPES += (torch.uint8, torch.int8, torch.bool)  # type: ignore[assignment]
_PLAIN_MODULES = ("builtins", "collections", "numpy", "PIL")


class NotStorable(Exception):
    pass


class SampleStore:
    """Each read gives a new copy, so the script may change a sample in place."""

    def __init__(self, samples: int, capacity_bytes: int) -> None:
        table_bytes = 16 * (samples + 2)
        self._memory = mmap.mmap(-1, table_bytes + capacity_bytes)  # taken up only as it fills
        # The start and end of each sample; then a count of hits; then the end of all, and is_open.
        self._table = np.frombuffer(self._memory, np.int64, 2 * (samples + 2)).reshape(-1, 2)
        self._table[-1] = table_bytes, 1
        # The default context would fix the start method, before the script has chosen one.
        self._lock = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn").Lock()

    @property
    def is_open(self) -> bool:
        return bool(self._table[-1, 1])

    @property
    def used_bytes(self) -> int:
        return int(self._table[-1, 0])

    @property
    def has_room(self) -> bool:
        return self.used_bytes < len(self._memory)

    def count_hit(self) -> int:
        self._table[-2, 0] += 1  # a count lost in a race does no harm
        return int(self._table[-2, 0])

    def close(self) -> None:
        """For every process."""
        self._table[-1, 1] = 0

    def get(self, index: int) -> bytes | None:
        end = self._table[index, 1]
        return self._memory[self._table[index, 0] : end] if end else None

    def put(self, index: int, packed: bytes) -> None:
        if not self._lock.acquire(timeout=0.001):  # its holder may have been killed
            return
        try:
            start = self.used_bytes
            end = self._table[-1, 0] = start + len(packed)
            if end <= len(self._memory) and not self._table[index, 1]:
                self._memory[start:end] = packed
                self._table[index, 0] = start
                self._table[index, 1] = end
        finally:
            self._lock.release()


def pack(sample: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # equal samples give equal bytes, whatever objects they share
    pickler.dump(sample)
    return file.getvalue()


unpack = pickle.loads


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """torch's own way takes 100 us a tensor, and all of a view's storage."""
        if type(value) is torch.Tensor and value.is_cpu and not value.requires_grad:
            if value.dtype in _HELD_DTYPES and value.layout is torch.strided:
                dense = value.clone()
                flat = dense.as_strided([dense.numel()], [1]).numpy()
                return _tensor, (
                    bytearray(flat.data),
                    flat.dtype.char,
                    tuple(dense.shape),
                    dense.stride(),
                )
        elif callable(value) or type(value).__module__.partition(".")[0] in _PLAIN_MODULES:
            return NotImplemented
        raise NotStorable(f"samples hold a {type(value).__name__}")


def _tensor(data: bytearray, dtype: str, shape: Any, strides: Any) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(data, dtype)).as_strided(shape, strides)
