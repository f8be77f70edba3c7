"""softmax and log_softmax over the last axis, forward and backward."""

import math
from collections.abc import Callable

import numpy as np

from torchpace.ops.activations import exp
from torchpace.ops.native import Floats, Int32, inline, kernel, override
from torchpace.ops.parallel import parallel, share
from torchpace.ops.rows import WIDTH, no_row, read, row_dot, row_max, scale_row, sum_of_exps, write
from torchpace.ops.tensors import (
    NO_TENSOR,
    Tensor,
    dim,
    floats,
    have_same_shape,
    is_contiguous_float32,
    numel,
    sizes,
    threads_for,
)

_LEAST_SHARED = 1 << 14  # elements
RowFunction = Callable[[Floats, Floats, Floats, int], None]


def _operator(of_row: RowFunction) -> Callable[[Tensor, Tensor, int, Tensor], bool]:
    @kernel
    def apply(
        thread_id: int, team_size: int, tensors: tuple[Floats, ...], rows: int, count: int
    ) -> None:
        values, gradient, out = tensors
        for row in range(*share(rows, thread_id, team_size)):
            of_row(values + row * count, gradient + row * count, out + row * count, count)

    @kernel
    def run(values: Tensor, gradient: Tensor, axis: int, out: Tensor) -> bool:
        if not (is_contiguous_float32(values) and is_contiguous_float32(out)):
            return False
        if gradient and not (is_contiguous_float32(gradient) and have_same_shape(gradient, values)):
            return False
        if dim(out) == 0 or axis not in (-1, dim(out) - 1):
            return False
        count, tensors = sizes(out)[dim(out) - 1], (floats(values), floats(gradient), floats(out))
        parallel(
            threads_for(numel(out), _LEAST_SHARED), apply, (tensors, numel(out) // count, count)
        )
        return True

    return run


@_operator
@inline
def _softmax(x: Floats, _: Floats, out: Floats, count: int) -> None:
    scale_row(out, count, 1 / sum_of_exps(x, count, row_max(x, count), out))


@_operator
@inline
def _log_softmax(x: Floats, _: Floats, out: Floats, count: int) -> None:
    greatest = row_max(x, count)
    log_sum = np.float32(math.log(sum_of_exps(x, count, greatest, no_row())))
    for at in range(0, count, WIDTH):
        write(out, at, count, read(x, at, count) - greatest - log_sum)


@_operator
@inline
def _softmax_backward(y: Floats, gradient: Floats, out: Floats, count: int) -> None:
    expected = np.float32(row_dot(gradient, y, count))
    for at in range(0, count, WIDTH):
        write(out, at, count, (read(gradient, at, count) - expected) * read(y, at, count))


@_operator
@inline
def _log_softmax_backward(y: Floats, gradient: Floats, out: Floats, count: int) -> None:
    total = np.float32(row_dot(gradient, no_row(), count))
    for at in range(0, count, WIDTH):
        write(out, at, count, read(gradient, at, count) - exp(read(y, at, count)) * total)


_FORWARD = "_cpu_out4implERKNS_6TensorElbS4_"
_BACKWARD = "_backward_cpu_out4implERKNS_6TensorES4_lN3c1010ScalarTypeES4_"


@override(f"_ZN2at6native26structured_softmax{_FORWARD}")
def softmax(this: int, input: Tensor, axis: int, half_to_float: bool, out: Tensor) -> bool:
    return not half_to_float and _softmax(input, NO_TENSOR, axis, out)


@override(f"_ZN2at6native30structured_log_softmax{_FORWARD}")
def log_softmax(this: int, input: Tensor, axis: int, half_to_float: bool, out: Tensor) -> bool:
    return not half_to_float and _log_softmax(input, NO_TENSOR, axis, out)


@override(f"_ZN2at6native35structured_softmax{_BACKWARD}")
def softmax_backward(
    this: int, gradient: Tensor, output: Tensor, axis: int, dtype: Int32, out: Tensor
) -> bool:
    return _softmax_backward(output, gradient, axis, out)


@override(f"_ZN2at6native39structured_log_softmax{_BACKWARD}")
def log_softmax_backward(
    this: int, gradient: Tensor, output: Tensor, axis: int, dtype: Int32, out: Tensor
) -> bool:
    return _log_softmax_backward(output, gradient, axis, out)
