"""A few rows times a weight matrix that is laid out once for all time steps.

The matrix is cut into panels of WIDTH columns. Each is stored row by row, so a product reads it
from start to end, and keeps its sums in registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.kernels.jit import helper
from torchpace.kernels.lanes import (
    FLOATS,
    REGISTER_WIDTH,
    emit_call,
    emit_place,
    emit_splat,
    llvm_vector,
    load_part,
    shifted,
    splat,
    store,
)

WIDTH = max(2 * REGISTER_WIDTH, 16)
_TILE_ROWS = 6  # with two registers a row, that leaves AVX2 four for the operands
_DEPTH = 256  # so much of a panel stays in the L1 cache; short sums also round less


@helper
def pack(panel: Any, matrix: Any, strides: tuple[int, int], depth: int, columns: int) -> None:
    for k in range(depth):
        if strides[1] == 1:
            store(panel, k * WIDTH, load_part(matrix, k * strides[0], WIDTH, columns))
        else:
            store(panel, k * WIDTH, splat(0, WIDTH))
            for column in range(min(columns, WIDTH)):
                panel[k * WIDTH + column] = matrix[k * strides[0] + column * strides[1]]


@helper
def add_product(out: Any, out_stride: int, left: Any, rows: int, depth: int, panel: Any) -> None:
    """out[:rows, :WIDTH] += left[:rows, :depth] @ panel"""
    for k in range(0, depth, _DEPTH):
        row, part = 0, shifted(panel, k * WIDTH)
        while row < rows:
            # Under four rows leave the multipliers waiting, so 8 is 4 + 4 and not 6 + 2.
            tile = 4 if _TILE_ROWS < rows - row <= 9 else min(rows - row, _TILE_ROWS)
            target, source = shifted(out, row * out_stride), shifted(left, row * depth + k)
            _add_tile(tile, target, out_stride, source, depth, part, min(depth - k, _DEPTH))
            row += tile


@intrinsic
def _add_tile(
    typing: Any,
    rows: Any,
    out: Any,
    out_stride: Any,
    left: Any,
    stride: Any,
    panel: Any,
    depth: Any,
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        done = builder.append_basic_block()
        cases = builder.switch(values[0], done)
        for count in range(1, _TILE_ROWS + 1):
            builder.position_at_end(builder.append_basic_block())
            cases.add_case(cgutils.intp_t(count), builder.block)
            _emit_tile(builder, count, *values[1:])
            builder.branch(done)
        builder.position_at_end(done)

    size = types.intp
    return types.void(size, FLOATS, size, FLOATS, size, FLOATS, size), generate


def _emit_tile(
    builder: Any,
    rows: int,
    out: Any,
    out_stride: Any,
    left: Any,
    stride: Any,
    panel: Any,
    depth: Any,
) -> None:
    number = cgutils.intp_t
    # A lone row takes its terms in turn into several sums, so that no sum waits for itself.
    turns = {1: 4, 2: 2, 3: 2}.get(rows, 1)
    zero = llvm_vector(WIDTH)(None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(rows)] for _ in range(turns)]
    lines = [builder.gep(left, [builder.mul(stride, number(row))]) for row in range(rows)]

    def add_terms(k: Any, into: list[Any]) -> None:
        place = emit_place(builder, panel, builder.mul(k, number(WIDTH)), WIDTH)
        weights = builder.load(place, align=4)
        for line, total in zip(lines, into):
            factor = emit_splat(builder, builder.load(builder.gep(line, [k])), WIDTH)
            builder.store(
                emit_call(builder, "fmuladd", factor, weights, builder.load(total)), total
            )

    whole = builder.and_(depth, number(-4))
    with cgutils.for_range_slice(builder, number(0), whole, number(4)) as (k, _):
        for turn in range(4):
            add_terms(builder.add(k, number(turn)), sums[turn % turns])
    with cgutils.for_range_slice(builder, whole, depth, number(1)) as (k, _):
        add_terms(k, sums[0])
    for row in range(rows):
        total = builder.load(sums[0][row])
        for others in sums[1:]:
            total = builder.fadd(total, builder.load(others[row]))
        place = emit_place(builder, out, builder.mul(out_stride, number(row)), WIDTH)
        builder.store(builder.fadd(builder.load(place, align=4), total), place, align=4)
