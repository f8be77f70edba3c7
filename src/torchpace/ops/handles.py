"""Tensors that Python hands to an exported kernel, as an array of pointers to their TensorImpls.

They have not been through the dispatcher, so a kernel asks `is_ordinary` before anything else.
"""

import numpy as np

from torchpace.ops.native import (
    Doubles,
    Int32,
    Int32s,
    Int64s,
    address_of,
    external,
    free,
    inline,
    kernel,
    malloc,
    pointer,
    stack_array,
    variable,
)
from torchpace.ops.tensors import FLOAT32, FLOAT64, Tensor, data_address, dim, numel, sizes, strides

# Set when the module is loaded: which word of a TensorImpl holds its dispatch keys, and what they
# are for a plain CPU tensor.
_keys_index = variable("keys_index")
_ordinary_keys = variable("ordinary_keys")
_get_dtype = external("aoti_torch_get_dtype", Int32, int, Int32s)


@inline
def tensor_at(handles: Int64s, index: int) -> Tensor:
    return address_of(handles + index)


@kernel
def dtype_of(tensor: Tensor) -> int:
    answer = stack_array(1, np.int32)
    _get_dtype(tensor, answer)
    return int(answer[0])


@inline
def doubles(tensor: Tensor) -> Doubles:
    return pointer(data_address(tensor), np.float64)


@inline
def _keys(tensor: Tensor) -> int:
    return int(pointer(pointer(tensor, np.int64)[0], np.int64)[_keys_index()[0]])


@kernel
def is_ordinary(tensor: Tensor) -> bool:
    """Dense, on the CPU, and with its values in its memory: not nested, negated or wrapped."""
    return _keys(tensor) & ~_ordinary_keys()[0] == 0 and (
        numel(tensor) == 0 or data_address(tensor) != 0
    )


@kernel
def is_writable_float(tensor: Tensor) -> bool:
    """Ordinary, float32 or float64, and not made in inference mode, which leaves out some keys."""
    return (
        _keys(tensor) == _ordinary_keys()[0]
        and is_ordinary(tensor)
        and dtype_of(tensor) in (FLOAT32, FLOAT64)
    )


@kernel
def are_laid_out_alike(tensor: Tensor, other: Tensor) -> bool:
    if dtype_of(tensor) != dtype_of(other) or dim(tensor) != dim(other):
        return False
    size, stride = sizes(tensor), strides(tensor)
    other_size, other_stride = sizes(other), strides(other)
    for axis in range(dim(tensor)):
        if size[axis] != other_size[axis] or (
            size[axis] > 1 and stride[axis] != other_stride[axis]
        ):
            return False
    return True


@kernel
def are_disjoint(handles: Int64s, count: int) -> bool:
    """No two of these dense float tensors share memory."""
    block = malloc(16 * count)
    if not block:
        return False
    starts, ends = pointer(block, np.int64), pointer(block, np.int64) + count
    for index in range(count):
        tensor = tensor_at(handles, index)
        starts[index] = data_address(tensor)
        ends[index] = starts[index] + numel(tensor) * (4 if dtype_of(tensor) == FLOAT32 else 8)
    _sort(starts, count)
    _sort(ends, count)
    index = 1
    while index < count and ends[index - 1] <= starts[index]:
        index += 1
    free(block)
    return index >= count


@kernel
def _sort(values: Int64s, count: int) -> None:
    """Shell's sort."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for index in range(gap, count):
            value, place = values[index], index
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
