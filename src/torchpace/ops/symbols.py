"""Finds the C and C++ functions of torch, of its OpenMP runtime and of the C library."""

import contextlib
import ctypes
import functools
import sys

from torchpace.boot import torch_private


def find_symbol(name: str) -> int:
    """The address that torch itself would call; 0 if there is none."""
    for library in _libraries():
        with contextlib.suppress(AttributeError):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    return 0


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    if sys.platform == "win32":
        return [ctypes.CDLL(name) for name in ("ucrtbase", "libiomp5md", "torch_cpu")]
    # The global names first: another OpenMP runtime may have been loaded in place of torch's own.
    return [ctypes.CDLL(None), ctypes.CDLL(torch_private.extension_file)]
