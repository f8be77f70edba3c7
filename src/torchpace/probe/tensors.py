"""Looks at tensors by reading their memory, so that no operator runs and no mode can see us."""

from __future__ import annotations

import ctypes
from collections import UserDict
from itertools import islice
from typing import Any, Iterator

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_DIGEST_BYTES = 128
_DENORMAL_VALUES = 128
_PADDED_ROWS = 16
_SHORTEST_SEQUENCE = 16
_MOST_ROW_BYTES = 1 << 20


def tensors_in(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    """The first few ordinary tensors in nested lists, tuples and dicts."""
    if type(value) in _PLAIN:
        if value.layout == torch.strided and not value.is_nested:
            yield value
    elif depth:
        if isinstance(value, UserDict):
            value = value.data
        if isinstance(value, dict):
            members = islice(dict.values(value), 8)
        elif isinstance(value, (list, tuple)):
            members = islice(value, 8)
        else:
            return
        for member in members:
            yield from tensors_in(member, depth - 1)


def _address(tensor: torch.Tensor) -> int:
    """0 unless its elements are one readable run of bytes."""
    dense = tensor.is_contiguous() or (
        tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    )
    if dense and tensor.device.type == "cpu" and torch._C._has_storage(tensor):
        return 0 if torch._is_functional_tensor(tensor) else tensor.data_ptr()
    return 0


def digest(tensor: torch.Tensor) -> bytes | None:
    """Its first and last few values."""
    address, size = _address(tensor), tensor.numel() * tensor.element_size()
    if not address:
        return None
    part = min(size, _DIGEST_BYTES)
    return ctypes.string_at(address, part) + ctypes.string_at(address + size - part, part)


def denormal_share(tensor: torch.Tensor) -> float | None:
    address = _address(tensor) if tensor.dtype == torch.float32 else 0
    if not address or not tensor.numel():
        return None
    values = memoryview((ctypes.c_char * (4 * tensor.numel())).from_address(address))
    spread = values.cast("B").cast("I")[:: tensor.numel() // _DENORMAL_VALUES | 1].tolist()
    return sum(0 < bits & 0x7FFFFFFF < 0x00800000 for bits in spread) / len(spread)


def padded_share(tensor: torch.Tensor) -> float | None:
    """Of a batch of token ids [B, T] or features [B, T, F]: the share that is filler at one end."""
    is_tokens = tensor.dim() == 2 and tensor.dtype in (torch.int64, torch.int32)
    is_features = tensor.dim() == 3 and tensor.is_floating_point()
    if not (is_tokens or is_features) or len(tensor) < 2 or tensor.shape[1] < _SHORTEST_SEQUENCE:
        return None
    address, length = _address(tensor), tensor.shape[1]
    width = tensor.element_size() * (tensor.shape[2] if is_features else 1)
    if not address or not 0 < length * width <= _MOST_ROW_BYTES:
        return None
    rows = []
    for row in range(min(len(tensor), _PADDED_ROWS)):
        data = ctypes.string_at(address + row * length * width, length * width)
        rows.append([data[at : at + width] for at in range(0, len(data), width)])
    return max(_trailing_filler(rows), _trailing_filler([row[::-1] for row in rows]))


def _trailing_filler(rows: list[list[bytes]]) -> float:
    ends = [row[-1] for row in rows]
    filler, length = max(ends, key=ends.count), len(rows[0])
    runs = [next((n for n, v in enumerate(reversed(row)) if v != filler), length) for row in rows]
    elsewhere = sum(row.count(filler) for row in rows) - sum(runs)
    # Sparse features and blank margins hold that value all over, or at both ends.
    starts_with_it = sum(row[0] == filler for row in rows) > len(rows) / 2
    if starts_with_it or elsewhere > 0.1 * (len(rows) * length - sum(runs)):
        return 0.0
    return sum(runs) / (len(rows) * length)
