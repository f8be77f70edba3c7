"""Samples in one block of memory, which a process and its forked workers fill together."""

import contextlib
import io
import mmap
import multiprocessing
import os
import pickle
from numbers import Integral
from typing import Any

import torch

_PLAIN_MODULES = ("builtins", "collections", "numpy", "PIL")


class NotStorable(Exception):
    pass


class SampleStore:
    """Each read gives a new copy, so the script may change a sample in place."""

    def __init__(self, samples: int, capacity_bytes: int) -> None:
        self._samples = samples
        self._memory = mmap.mmap(-1, max(capacity_bytes, 1))  # taken up only as it fills
        # The start and end of each sample; then the end of all, and whether the store is closed.
        self._table = memoryview(mmap.mmap(-1, 16 * (samples + 1))).cast("q")
        # The default context would fix the start method, before the script has chosen one.
        self._lock = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn").Lock()

    @property
    def used_bytes(self) -> int:
        return self._table[-2]

    def takes(self, key: object) -> bool:
        """Whether it holds that sample, or has room for it."""
        if self._table[-1] or not (isinstance(key, Integral) and 0 <= int(key) < self._samples):
            return False
        return bool(self._table[2 * int(key) + 1]) or self.used_bytes < len(self._memory)

    def close(self) -> None:
        """For every process."""
        self._table[-1] = 1

    def get(self, index: int) -> bytes | None:
        end = self._table[2 * index + 1]
        return self._memory[self._table[2 * index] : end] if end else None

    def put(self, index: int, packed: bytes) -> None:
        if not self._lock.acquire(timeout=0.001):  # its holder may have been killed
            return
        try:
            start = self.used_bytes
            end = self._table[-2] = start + len(packed)
            if end <= len(self._memory) and not self._table[2 * index + 1]:
                self._memory[start:end] = packed
                self._table[2 * index], self._table[2 * index + 1] = start, end
        finally:
            self._lock.release()


def pack(sample: object) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # equal samples give equal bytes, whatever objects they share
    pickler.dump(sample)
    return file.getvalue()


unpack = pickle.loads


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """torch's own way takes 100 us a tensor, and all of a view's storage."""
        if type(value) is torch.Tensor and value.is_cpu and not value.requires_grad:
            with contextlib.suppress(TypeError):  # a dtype or layout that NumPy lacks
                return torch.from_numpy, (value.numpy(force=True).copy(),)
        elif callable(value) or type(value).__module__.partition(".")[0] in _PLAIN_MODULES:
            return NotImplemented
        raise NotStorable(f"samples hold a {type(value).__name__}")
