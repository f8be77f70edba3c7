"""torch's tensors and other C++ arguments, as a kernel that overrides an operator sees them.

Tensors are read and made through torch's stable C interface, whose handle is a `const Tensor&`.
"""

from typing import Any, NamedTuple, NewType

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops.native import (
    Bytes,
    Floats,
    Int32,
    Int32s,
    Int64s,
    external,
    imported,
    inline,
    kernel,
    numba_type,
    pointer,
    stack_array,
)

Tensor = NewType("Tensor", int)  # const Tensor&; 0 stands for none
OptionalTensor = NewType("OptionalTensor", int)  # const std::optional<Tensor>&; see `unwrap`
Scalar = NewType("Scalar", int)  # const Scalar&
Result = NewType("Result", int)  # where a Tensor or a std::tuple of them is returned; comes first
NO_TENSOR = Tensor(0)


class IntArrayRef(NamedTuple):
    values: Int64s
    length: int


class StringView(NamedTuple):
    length: int
    text: Bytes


class OptionalDouble(NamedTuple):
    value: float
    is_given: bool


INT64, FLOAT32, FLOAT64, BOOL = 4, 6, 7, 11  # c10::ScalarType
_CPU = _STRIDED = 0
_MOST_DIMS = 64

_get_dim = external("aoti_torch_get_dim", Int32, int, Int64s)
_get_numel = external("aoti_torch_get_numel", Int32, int, Int64s)
_get_sizes = external("aoti_torch_get_sizes", Int32, int, Int64s)
_get_strides = external("aoti_torch_get_strides", Int32, int, Int64s)
_get_data = external("aoti_torch_get_data_ptr", Int32, int, Int64s)
_get_dtype = external("aoti_torch_get_dtype", Int32, int, Int32s)
_get_device = external("aoti_torch_get_device_type", Int32, int, Int32s)
_get_layout = external("aoti_torch_get_layout", Int32, int, Int32s)
_empty = external(
    "aoti_torch_empty_strided", Int32, int, Int64s, Int64s, Int32, Int32, Int32, Int64s
)
_delete = external("aoti_torch_delete_tensor_object", Int32, int)
_undefined = imported("_ZN3c1019UndefinedTensorImpl10_singletonE")
_get_num_threads = external("_ZN2at15get_num_threadsEv", Int32)
_in_parallel_region = external("_ZN2at18in_parallel_regionEv", bool)


@inline
def _read(getter: object, tensor: Tensor, dtype: type) -> int:
    answer = stack_array(1, dtype)
    getter(tensor, answer)  # type: ignore[operator]
    return int(answer[0])


@kernel
def dim(tensor: Tensor) -> int:
    return _read(_get_dim, tensor, np.int64)


@kernel
def numel(tensor: Tensor) -> int:
    return _read(_get_numel, tensor, np.int64)


@kernel
def sizes(tensor: Tensor) -> Int64s:
    return pointer(_read(_get_sizes, tensor, np.int64), np.int64)


@kernel
def strides(tensor: Tensor) -> Int64s:
    return pointer(_read(_get_strides, tensor, np.int64), np.int64)


@kernel
def data_address(tensor: Tensor) -> int:
    """0 for no tensor."""
    return _read(_get_data, tensor, np.int64) if tensor else 0


@inline
def floats(tensor: Tensor) -> Floats:
    return pointer(data_address(tensor), np.float32)


@inline
def int64s(tensor: Tensor) -> Int64s:
    return pointer(data_address(tensor), np.int64)


@kernel
def is_defined(tensor: Tensor) -> bool:
    return tensor != 0 and pointer(tensor, np.int64)[0] != _undefined()


@kernel
def unwrap(optional: OptionalTensor) -> Tensor:
    is_given = pointer(optional, np.uint8)[8] != 0
    return optional if is_given and is_defined(optional) else 0  # type: ignore[return-value,arg-type]


@kernel
def has_dtype(tensor: Tensor, dtype: int) -> bool:
    """Whether it is an ordinary CPU tensor of that type, with at least one element."""
    return (
        is_defined(tensor)
        and _read(_get_dtype, tensor, np.int32) == dtype
        and _read(_get_device, tensor, np.int32) == _CPU
        and _read(_get_layout, tensor, np.int32) == _STRIDED
        and numel(tensor) > 0
    )


@kernel
def is_row_major(tensor: Tensor) -> bool:
    """Stricter than `is_contiguous`: stock reads a layout even from the stride of a size of 1."""
    size, stride, expected = sizes(tensor), strides(tensor), 1
    for axis in range(dim(tensor) - 1, -1, -1):
        if stride[axis] != expected:
            return False
        expected *= size[axis]
    return True


@kernel
def is_contiguous(tensor: Tensor) -> bool:
    size, stride, expected = sizes(tensor), strides(tensor), 1
    for axis in range(dim(tensor) - 1, -1, -1):
        if stride[axis] != expected and size[axis] != 1:
            return False
        expected *= size[axis]
    return True


@kernel
def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill a block of memory, in any order."""
    size, stride, covered = sizes(tensor), strides(tensor), 1
    for _ in range(dim(tensor)):
        for axis in range(dim(tensor)):
            if stride[axis] == covered:
                covered *= size[axis]
    return covered == numel(tensor)


@kernel
def is_contiguous_float32(tensor: Tensor) -> bool:
    return has_dtype(tensor, FLOAT32) and is_contiguous(tensor)


@kernel
def has_shape(tensor: Tensor, shape: Int64s, dims: int) -> bool:
    if dim(tensor) != dims:
        return False
    size = sizes(tensor)
    for axis in range(dims):  # noqa: SIM110 - numba has no generators
        if size[axis] != shape[axis]:
            return False
    return True


@kernel
def have_same_shape(tensor: Tensor, other: Tensor) -> bool:
    return has_shape(tensor, sizes(other), dim(other))


@kernel
def empty_strided(dims: int, shape: Int64s, stride: Int64s, dtype: int) -> Tensor:
    """A new tensor, to `release` or to `give`; 0 if memory has run out."""
    made = stack_array(1, np.int64)
    made[0] = 0
    _empty(dims, shape, stride, dtype, _CPU, 0, made)
    return made[0]


@kernel
def empty(dims: int, shape: Int64s, dtype: int) -> Tensor:
    """`empty_strided`, contiguous."""
    stride, step = stack_array(_MOST_DIMS, np.int64), 1
    if dims > _MOST_DIMS:
        return NO_TENSOR
    for axis in range(dims - 1, -1, -1):
        stride[axis], step = step, step * max(shape[axis], 1)
    return empty_strided(dims, shape, stride, dtype)


@intrinsic
def shape_of(typing: Any, lengths: Any) -> Any:
    """A tuple of ints as memory, for `empty` and `has_shape`, until the calling kernel returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(
            cgutils.alloca_once_value(builder, values[0]), cgutils.intp_t.as_pointer()
        )

    return numba_type(Int64s)(types.UniTuple(types.int64, len(lengths))), generate


@kernel
def release(tensors: tuple[Tensor, ...]) -> None:
    for tensor in tensors:
        if tensor:
            _delete(tensor)


@kernel
def give(result: Result, tensors: tuple[Tensor, ...]) -> None:
    """Move new tensors into the result, with an undefined one for each 0."""
    places = pointer(result, np.int64) + len(tensors)
    for tensor in tensors:
        places += -1  # libstdc++ lays a tuple out backwards
        places[0] = _undefined()
        if tensor:
            owner = pointer(tensor, np.int64)
            places[0], owner[0] = owner[0], places[0]
    release(tensors)


@kernel
def real_value(scalar: Scalar) -> float:
    """NaN unless it holds a float or a signed integer."""
    tag = pointer(scalar, np.int32)[0]
    if tag == 0:
        return pointer(scalar, np.float64)[2]
    return float(pointer(scalar, np.int64)[2]) if tag == 1 else np.nan


@kernel
def threads_for(work: int, least_shared: int) -> int:
    """torch's thread count, but 1 for work below `least_shared` and inside a parallel region."""
    return 1 if work < least_shared or _in_parallel_region() else int(_get_num_threads())


@inline
def is_wanted(output_mask: int, index: int) -> bool:
    """Reads a std::array<bool, N>, which is passed as one word."""
    return output_mask >> 8 * index & 1 == 1
