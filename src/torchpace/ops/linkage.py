"""Redirects the calls that a loaded library makes to a function. Linux on x86-64 only.

A shared library calls each public function, even its own, through a slot of its linkage table.
"""

import ctypes
import functools
import mmap
import os
from collections.abc import Callable

import numpy as np

_DT_PLTRELSZ, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_JMPREL = 2, 5, 6, 10, 23
_RELOCATION = np.dtype([("offset", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])
_SYMBOL = np.dtype([("name", "u4"), ("rest", "V20")])
_TAG = np.dtype([("tag", "i8"), ("value", "u8")])
_MOST_TAGS = 256


class _LinkMap(ctypes.Structure):
    """What a handle from `dlopen` points to."""

    _fields_ = [("base", ctypes.c_size_t), ("name", ctypes.c_char_p), ("tags", ctypes.c_size_t)]


class LinkageTable:
    def __init__(self, library: str) -> None:
        link_map = _LinkMap.from_address(ctypes.CDLL(library, os.RTLD_NOLOAD)._handle)
        self._base, tags = link_map.base, {}
        for tag, value in _view(link_map.tags, _MOST_TAGS, _TAG):
            if not tag:
                break
            tags[int(tag)] = int(value)
        count = tags[_DT_PLTRELSZ] // _RELOCATION.itemsize
        self._relocations = _view(tags[_DT_JMPREL], count, _RELOCATION)
        indices = self._relocations["symbol"]
        self._name_starts = _view(tags[_DT_SYMTAB], indices.max() + 1, _SYMBOL)["name"][indices]
        self._names = _view(tags[_DT_STRTAB], tags[_DT_STRSZ], np.dtype("u1"))

    def slot(self, symbol: str) -> ctypes.c_size_t | None:
        name = symbol.encode() + b"\0"
        matches = np.arange(len(self._name_starts))
        # From the end, where few names agree: then only a handful of slots are left.
        for place in reversed(range(len(name))):
            starts = self._name_starts[matches]
            matches = matches[self._names.take(starts + place, mode="clip") == name[place]]
        if not len(matches):
            return None
        return ctypes.c_size_t.from_address(
            self._base + int(self._relocations[matches[0]]["offset"])
        )


linkage_table = functools.cache(LinkageTable)


def redirect(slot: ctypes.c_size_t, address: int) -> Callable[[], None]:
    """Point the slot at `address`, until the result is called."""
    page = ctypes.c_size_t(ctypes.addressof(slot) & -mmap.PAGESIZE)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
        raise OSError(ctypes.get_errno(), "cannot write to the linkage table")
    before, slot.value = slot.value, address
    return lambda: setattr(slot, "value", before)


def _view(address: int, count: int, dtype: np.dtype) -> np.ndarray:
    memory = (ctypes.c_char * (int(count) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype)
