"""Adds rows into a table by index: index_add, scatter_add and an embedding's gradient.

Each thread owns some of the table's rows, and adds to them in stock's order, so the bits agree.
"""

from typing import NamedTuple

from torchpace.ops.native import (
    Floats,
    Int64s,
    address_of,
    inline,
    kernel,
    memcpy,
    memset,
    override,
)
from torchpace.ops.parallel import parallel, share
from torchpace.ops.rows import WIDTH, no_row, read, write
from torchpace.ops.tensors import (
    FLOAT32,
    INT64,
    NO_TENSOR,
    Result,
    Scalar,
    Tensor,
    dim,
    empty,
    floats,
    give,
    has_dtype,
    have_same_shape,
    int64s,
    is_contiguous,
    is_contiguous_float32,
    numel,
    real_value,
    shape_of,
    sizes,
    strides,
    threads_for,
)

_LEAST_SHARED = 1 << 16  # elements


class _Rows(NamedTuple):
    data: Floats
    number: int
    length: int
    places: Int64s  # where each goes
    place_stride: int
    skipped: int  # an index whose rows are left out


@kernel
def _are_within(rows: _Rows, table_rows: int) -> bool:
    for row in range(rows.number):  # noqa: SIM110 - numba has no generators
        if not 0 <= rows.places[row * rows.place_stride] < table_rows:
            return False
    return True


@kernel
def _add_share(
    thread_id: int, team_size: int, rows: _Rows, table: Floats, table_rows: int, initial: Floats
) -> None:
    """The table starts as `initial`, or as zeros if that is null."""
    (first, last), length = share(table_rows, thread_id, team_size), rows.length
    own, own_bytes = address_of(table + first * length), 4 * (last - first) * length
    if not address_of(initial):
        memset(own, 0, own_bytes)
    elif address_of(initial) != address_of(table):
        memcpy(own, address_of(initial + first * length), own_bytes)
    for row in range(rows.number):
        index = rows.places[row * rows.place_stride]
        if first <= index < last and index != rows.skipped:
            source, total = rows.data + row * length, table + index * length
            for at in range(0, length, WIDTH):
                write(total, at, length, read(total, at, length) + read(source, at, length))


@inline
def _add(rows: _Rows, out: Tensor, initial: Floats) -> None:
    threads = threads_for(numel(out) + rows.number * rows.length, _LEAST_SHARED)
    parallel(threads, _add_share, (rows, floats(out), sizes(out)[0], initial))


@kernel
def _add_along_rows(table: Tensor, axis: int, index: Tensor, source: Tensor, out: Tensor) -> bool:
    for tensor in (table, source, out):
        if not is_contiguous_float32(tensor) or dim(tensor) != dim(out):
            return False
    if dim(out) < 2 or axis not in (0, -dim(out)) or not has_dtype(index, INT64):
        return False
    for other in range(1, dim(out)):
        if sizes(source)[other] != sizes(out)[other]:
            return False
    count = sizes(source)[0]
    rows = _Rows(
        floats(source), count, numel(source) // count, int64s(index), strides(index)[0], -1
    )
    if not _are_within(rows, sizes(out)[0]):
        return False
    _add(rows, out, floats(table))
    return True


@override("_ZN2at6native28structured_index_add_cpu_out4implERKNS_6TensorElS4_S4_RKN3c106ScalarES4_")
def index_add(
    this: int, table: Tensor, axis: int, index: Tensor, source: Tensor, alpha: Scalar, out: Tensor
) -> bool:
    is_plain = real_value(alpha) == 1 and dim(index) == 1
    return is_plain and _add_along_rows(table, axis, index, source, out)


@override("_ZN2at6native22structured_scatter_add4implERKNS_6TensorElS4_S4_S4_")
def scatter_add(
    this: int, table: Tensor, axis: int, index: Tensor, source: Tensor, out: Tensor
) -> bool:
    """Where the index is one column, expanded: how graph libraries sum their messages."""
    for other in range(1, dim(index)):
        if strides(index)[other] != 0 and sizes(index)[other] != 1:
            return False
    return have_same_shape(index, source) and _add_along_rows(table, axis, index, source, out)


@override("_ZN2at6native28embedding_dense_backward_cpuERKNS_6TensorES3_llb")
def embedding_backward(
    result: Result,
    gradient: Tensor,
    index: Tensor,
    table_rows: int,
    padding_index: int,
    scale_by_frequency: bool,
) -> bool:
    if not (is_contiguous_float32(gradient) and has_dtype(index, INT64) and is_contiguous(index)):
        return False
    length = sizes(gradient)[dim(gradient) - 1] if dim(gradient) else 0
    rows = _Rows(floats(gradient), numel(index), length, int64s(index), 1, padding_index)
    if scale_by_frequency or numel(gradient) != rows.number * length:
        return False
    out = (
        empty(2, shape_of((table_rows, length)), FLOAT32)
        if _are_within(rows, table_rows)
        else NO_TENSOR
    )
    if out:
        _add(rows, out, no_row())
        give(result, (out,))
    return out != 0
