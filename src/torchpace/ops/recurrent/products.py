"""A few rows times a weight matrix that is laid out once for all time steps.

The matrix is cut into panels of WIDTH columns. Each is stored row by row, so a product reads it
from start to end, and keeps its sums in registers.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops import simd
from torchpace.ops.jit import helper
from torchpace.ops.simd import FLOATS, load_part, prefetch, shifted, splat, store

WIDTH = max(2 * simd.REGISTER_WIDTH, 16)
_TILE_ROWS = 6  # with two registers a row, that leaves AVX2 four for the operands
_ABREAST = 2  # panels that a lone row reads at once, since it waits only for memory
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
def add_product(
    out: Any,
    stride: int,
    left: Any,
    rows: int,
    depth: int,
    panels: Any,
    columns: tuple[int, int],
    step: int,
    coming: Any,
) -> None:
    """out[:rows, low:high] += left[:rows, :depth] @ matrix[:, low:high], for those `columns`.

    Odd steps take the panels backwards, and so begin with those that are still in the cache.
    For a lone row, it also fetches what is `coming`: some rows, and their floats for each column.
    """
    low, high = columns
    done = 0
    while done < high - low:
        abreast = _ABREAST if rows == 1 and high - low - done >= _ABREAST * WIDTH else 1
        column = high - done - abreast * WIDTH if step % 2 else low + done
        if rows == 1:
            for line in range(column * coming[1], (column + abreast * WIDTH) * coming[1], 16):
                for wanted in coming[0]:
                    prefetch(wanted, line)
        for k in range(0, depth, _DEPTH):
            row, panel = 0, shifted(panels, column * depth + k * WIDTH)
            while row < rows:
                # Under four rows leave the multipliers waiting, so 8 is 4 + 4 and not 6 + 2.
                tile = 4 if _TILE_ROWS < rows - row <= 9 else min(rows - row, _TILE_ROWS)
                target, source = shifted(out, row * stride + column), shifted(left, row * depth + k)
                shape = tile if abreast == 1 else 0
                _add_tile(shape, (target, stride, source, depth, panel, min(depth - k, _DEPTH)))
                row += tile
        done += abreast * WIDTH


@intrinsic
def _add_tile(typing: Any, shape: Any, operands: Any) -> Any:
    """`shape` is a count of rows to take with one panel, or 0 for one row with several."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        operands, done = cgutils.unpack_tuple(builder, values[1]), builder.append_basic_block()
        cases = builder.switch(values[0], done)
        for rows in range(_TILE_ROWS + 1):
            builder.position_at_end(builder.append_basic_block())
            cases.add_case(cgutils.intp_t(rows), builder.block)
            _emit_tile(builder, rows or 1, 1 if rows else _ABREAST, *operands)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.intp, types.Tuple([FLOATS, types.intp] * 3)), generate


def _emit_tile(builder: Any, rows: int, panels: int, *operands: Any) -> None:
    out, out_stride, left, depth, weights, terms = operands
    number, zero = cgutils.intp_t, simd.llvm_vector(WIDTH)(None)
    cells = [(row, panel) for row in range(rows) for panel in range(panels)]
    # A small tile takes its terms in turn into several sums, so that no sum waits for itself.
    turns = {1: 4, 2: 2, 3: 2}.get(len(cells), 1)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in cells] for _ in range(turns)]

    def place(start: Any, stride: Any, count: int, offset: Any) -> Any:
        return builder.gep(builder.gep(start, [builder.mul(stride, number(count))]), [offset])

    def add_terms(k: Any, into: list[Any]) -> None:
        panel_size, at = (builder.mul(index, number(WIDTH)) for index in (depth, k))
        for (row, panel), total in zip(cells, into):
            factor = simd.emit_splat(builder, builder.load(place(left, depth, row, k)), WIDTH)
            line = builder.bitcast(place(weights, panel_size, panel, at), total.type)
            factors = factor, builder.load(line, align=4)
            builder.store(simd.emit_call(builder, "fmuladd", *factors, builder.load(total)), total)

    whole = builder.and_(terms, number(-4))
    with cgutils.for_range_slice(builder, number(0), whole, number(4)) as (k, _):
        for turn in range(4):
            add_terms(builder.add(k, number(turn)), sums[turn % turns])
    with cgutils.for_range_slice(builder, whole, terms, number(1)) as (k, _):
        add_terms(k, sums[0])
    for (row, panel), first, *others in zip(cells, *sums):
        total = builder.load(first)
        for other in others:
            total = builder.fadd(total, builder.load(other))
        target = builder.bitcast(place(out, out_stride, row, number(panel * WIDTH)), first.type)
        builder.store(builder.fadd(builder.load(target, align=4), total), target, align=4)
