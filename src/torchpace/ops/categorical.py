"""`logsumexp` and `multinomial` over short rows, where stock's time goes on a dozen operators."""

import math

import numpy as np

from torchpace.ops.native import Bytes, Floats, external, kernel, override, stack_array
from torchpace.ops.tensors import (
    FLOAT32,
    INT64,
    IntArrayRef,
    Result,
    Tensor,
    dim,
    empty,
    floats,
    give,
    has_dtype,
    int64s,
    is_row_major,
    numel,
    release,
    sizes,
)

_MOST_ELEMENTS = 2048  # from here stock's vectors make up for its overhead
_MOST_DIMS = 8
_exponential = external(
    "_ZN2at6native12exponential_ERNS_6TensorEdSt8optionalINS_9GeneratorEE", int, int, float, Bytes
)


@kernel
def _columns(tensor: Tensor) -> int:
    """The length of its rows; 0 unless it is a small float32 tensor."""
    suits = has_dtype(tensor, FLOAT32) and 0 < dim(tensor) <= _MOST_DIMS and is_row_major(tensor)
    return sizes(tensor)[dim(tensor) - 1] if suits and numel(tensor) <= _MOST_ELEMENTS else 0


@kernel
def _one_for_each_row(tensor: Tensor, keeps_dim: bool, dtype: int) -> Tensor:
    shape, last = stack_array(_MOST_DIMS, np.int64), dim(tensor) - 1
    for axis in range(last):
        shape[axis] = sizes(tensor)[axis]
    shape[last] = 1
    return empty(last + keeps_dim, shape, dtype)


@kernel
def _log_sum_exp(row: Floats, columns: int) -> float:
    largest, total = -math.inf, 0.0
    for column in range(columns):
        largest = max(largest, row[column])
    shift = largest if math.isfinite(largest) else 0.0
    for column in range(columns):
        total += math.exp(row[column] - shift)
    return math.log(total) + shift


@override("_ZN2at6native9logsumexpERKNS_6TensorEN3c108ArrayRefIlEEb")
def logsumexp(result: Result, tensor: Tensor, dims: IntArrayRef, keepdim: bool) -> bool:
    columns = _columns(tensor)
    if not columns or dims.length != 1 or dims.values[0] not in (-1, dim(tensor) - 1):
        return False
    out = _one_for_each_row(tensor, keepdim, FLOAT32)
    if not out:
        return False
    values, sums = floats(tensor), floats(out)
    for row in range(numel(out)):
        sums[row] = _log_sum_exp(values + row * columns, columns)
    give(result, (out,))
    return True


@kernel
def _are_weights(row: Floats, columns: int) -> bool:
    has_positive = False
    for column in range(columns):
        if not 0 <= row[column] < math.inf:
            return False
        has_positive |= row[column] > 0
    return has_positive


@kernel
def _first_to_arrive(weights: Floats, waits: Floats, columns: int) -> int:
    """`argmax(weights / waits)`, to which the first NaN is the largest."""
    best = 0
    for column in range(columns):
        waits[column] = weights[column] / waits[column]
        if math.isnan(waits[column]):
            return column
        if waits[column] > waits[best]:
            best = column
    return best


@override("_ZN2at6native11multinomialERKNS_6TensorElbSt8optionalINS_9GeneratorEE")
def multinomial(
    result: Result, tensor: Tensor, samples: int, replacement: bool, generator: Bytes
) -> bool:
    """Stock draws one exponential for each weight. Another device's generator would throw."""
    columns, has_generator = _columns(tensor), generator[8] != 0
    if not columns or samples != 1 or dim(tensor) > 2 or has_generator:
        return False
    weights = floats(tensor)
    for start in range(0, numel(tensor), columns):
        if not _are_weights(weights + start, columns):
            return False
    out, waits = _one_for_each_row(tensor, True, INT64), empty(dim(tensor), sizes(tensor), FLOAT32)
    if not (out and waits):
        release((out, waits))
        return False
    _exponential(waits, 1.0, generator)
    for row in range(numel(out)):
        start = row * columns
        int64s(out)[row] = _first_to_arrive(weights + start, floats(waits) + start, columns)
    release((waits,))
    give(result, (out,))
    return True
