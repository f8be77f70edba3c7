"""Proves that a small tensor meets a distribution's constraint. False means "not proven"."""

from typing import Any

from torchpace.ops.handles import doubles, dtype_of, is_ordinary, tensor_at
from torchpace.ops.native import Int64s, Pointer, export, kernel
from torchpace.ops.tensors import (
    FLOAT32,
    FLOAT64,
    INT64,
    dim,
    floats,
    int64s,
    is_contiguous,
    numel,
    sizes,
    strides,
)

_MOST_ELEMENTS = 1 << 14  # from here stock's vectors and threads make up for its overhead
_SIMPLEX_TOLERANCE, _FLOAT32_ROUNDING = 1e-6, 6e-8


@kernel
def _all_between(values: Pointer[Any], count: int, low: float, high: float, whole: bool) -> bool:
    for index in range(count):
        value = float(values[index])
        if not low <= value <= high or (whole and value != int(value)):
            return False
    return True


@export
def is_between(handles: Int64s, low: float, high: float, whole: bool) -> bool:
    """It reads all the memory that the tensor spans, which serves for expanded tensors too."""
    tensor = tensor_at(handles, 0)
    if not is_ordinary(tensor) or numel(tensor) == 0:
        return False
    span, dtype = 1, dtype_of(tensor)
    for axis in range(dim(tensor)):
        span += (sizes(tensor)[axis] - 1) * strides(tensor)[axis]
    if span > _MOST_ELEMENTS:
        return False
    if dtype == FLOAT32:
        return _all_between(floats(tensor), span, low, high, whole)
    if dtype == FLOAT64:
        return _all_between(doubles(tensor), span, low, high, whole)
    return dtype == INT64 and _all_between(int64s(tensor), span, low, high, whole)


@export
def is_simplex(handles: Int64s) -> bool:
    """Each row sums to 1 within stock's tolerance, in whichever order stock adds it up."""
    tensor = tensor_at(handles, 0)
    if not (is_between(handles, 0.0, 1.0, False) and dtype_of(tensor) == FLOAT32):
        return False
    if dim(tensor) == 0 or not is_contiguous(tensor):
        return False
    values, columns = floats(tensor), sizes(tensor)[dim(tensor) - 1]
    for start in range(0, numel(tensor), columns):
        total = 0.0
        for index in range(start, start + columns):
            total += values[index]
        if abs(total - 1) + columns * _FLOAT32_ROUNDING >= _SIMPLEX_TOLERANCE:
            return False
    return True
