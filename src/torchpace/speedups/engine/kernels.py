"""Loads a speed-up's kernels, and hands tensors to those that Python calls."""

import ctypes
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from torchpace.boot import torch_private
from torchpace.speedups.engine.checks import PLAIN_TYPES
from torchpace.speedups.engine.fallback import Unsupported

if TYPE_CHECKING:
    from torchpace.ops.loader import Kernels

_PLAIN_TYPES = frozenset(PLAIN_TYPES)
_MOST_IMPL_WORDS = 32


def load_for_speedup(module: str) -> "Kernels":
    """Raises `Unsupported` where they cannot be had."""
    from torchpace.ops.cache import KernelsUnavailable
    from torchpace.ops.loader import load_kernels

    try:
        kernels = load_kernels(module, must_be_kept=True)
    except KernelsUnavailable as reason:
        raise Unsupported(str(reason)) from None
    for symbol in kernels.missing_symbols:
        raise Unsupported(f"torch {torch.__version__} has no {symbol}")
    if "keys_index" in kernels.variables:
        index, keys = _find_ordinary_keys()
        kernels.variables["keys_index"].value = index
        kernels.variables["ordinary_keys"].value = keys
    return kernels


def handles(tensors: Sequence[object]) -> bytes:
    """For a kernel that uses `ops.handles`. The caller keeps the tensors alive."""
    if not _PLAIN_TYPES.issuperset(map(type, tensors)):
        raise Unsupported("tensor subclasses")
    return struct.pack(f"{len(tensors)}Q", *torch_private.impl_addresses(tensors))


def _find_ordinary_keys() -> tuple[int, int]:
    """A plain tensor's dispatch keys, and where it keeps them: no C function gives them."""
    with torch.inference_mode(False):
        tensor = torch.empty(1, device="cpu")
    if type(tensor) is not torch.Tensor:
        raise Unsupported("under a torch function or dispatch mode")
    keys = torch_private.dispatch_keys(tensor).raw_repr()
    [address] = torch_private.impl_addresses([tensor])
    for index in range(_MOST_IMPL_WORDS):
        if ctypes.c_uint64.from_address(address + 8 * index).value == keys:
            return index, keys
    raise Unsupported(f"not yet proven on torch {torch.__version__}")
