"""The matrix product, in float32 and float64: out = alpha * left @ right + beta * initial.

A block of `right` is packed into panels that stay in L2. A few rows of `left` stay in L1 while
they meet each panel, and a tile of the result stays in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops import simd
from torchpace.ops.native import (
    Pointer,
    address_of,
    aligned,
    ceil_div,
    free,
    inline,
    kernel,
    malloc,
    stack_array,
)
from torchpace.ops.parallel import parallel, share

TILE_ROWS = 6
TILE_VECTORS = 4 if simd.REGISTERS == 32 else 2
_DEPTH_BLOCK = 256
_PACKED_RIGHT_BYTES = 256 * 1024  # half of the smallest L2 of today's CPUs
_PACKED_ROWS = 16 * TILE_ROWS  # of a transposed `left` at a time: whole cache lines
_PACKED_PITCH = 8
_AHEAD = 8  # rows of an operand that are fetched before they are packed
_STACK_BYTES = 32 * 1024
_IN_PLACE_BYTES = 32 * 1024  # a block of an operand that spans no more is read where it is


class Matrix(NamedTuple):
    """Strides are in elements, and one of them is 1. A result's `column_stride` is."""

    data: Pointer[Any]
    row_stride: int
    column_stride: int


class Product(NamedTuple):
    rows: int
    columns: int
    depth: int
    left: Matrix
    right: Matrix
    out: Matrix
    initial: Matrix  # may be `out`, or a bias with a row stride of 0; not read if beta is 0
    alpha: float
    beta: float


@inline
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.column_stride, matrix.row_stride)


@inline
def starting_at(matrix: Matrix, row: int, column: int) -> Matrix:
    data = matrix.data + (row * matrix.row_stride + column * matrix.column_stride)
    return Matrix(data, matrix.row_stride, matrix.column_stride)


@inline
def row_major(data: Pointer[Any], row_stride: int) -> Matrix:
    return Matrix(data, np.int64(row_stride), np.int64(1))  # type: ignore[arg-type]


@intrinsic
def _lanes(typing: Any, data: Any) -> Any:
    """How many such elements a register holds, as a constant."""
    count = simd.REGISTER_WIDTH * 32 // data.dtype.bitwidth
    return types.literal(count)(data), lambda *_: cgutils.intp_t(count)


@inline
def _item_bytes(data: Pointer[Any]) -> int:
    return simd.REGISTER_WIDTH * 4 // _lanes(data)


@intrinsic
def like(typing: Any, data: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], values[0].type)

    return data(data, types.intp), generate


@intrinsic(prefer_literal=True)
def multiply_tile(typing: Any, product: Any, rows: Any, vectors: Any) -> Any:
    """A product of `rows` rows, in as many `vectors` as cover its columns.

    The rows of `right` must be contiguous, and readable to the end of the last vector.
    """
    element = product[3][0].dtype
    width = simd.REGISTER_WIDTH * 32 // element.bitwidth
    cells = [
        (row, part) for row in range(rows.literal_value) for part in range(vectors.literal_value)
    ]
    number = cgutils.intp_t

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        given = Product(*cgutils.unpack_tuple(builder, values[0]))
        left, right, out, initial = (Matrix(*cgutils.unpack_tuple(builder, m)) for m in given[3:7])

        def place(matrix: Matrix, row: Any, part: int) -> Any:
            return builder.add(builder.mul(row, matrix.row_stride), number(part * width))

        def spread(value: Any) -> Any:
            return simd.emit_splat(
                builder, context.cast(builder, value, types.float64, element), width
            )

        zero = simd.llvm_vector(width, element)(None)
        # A small tile takes its terms in turn into several sums, so that no sum waits for itself.
        turns = 4 if len(cells) <= 2 else 2 if len(cells) <= 6 else 1
        sums, *other_sums = (
            {cell: cgutils.alloca_once_value(builder, zero) for cell in cells} for _ in range(turns)
        )

        def add_terms(step: Any, into: Any) -> None:
            parts = [
                simd.emit_load(builder, right.data, place(right, step, part), width)
                for part in range(vectors.literal_value)
            ]
            column = builder.gep(left.data, [builder.mul(step, left.column_stride)])
            for row in range(rows.literal_value):
                value = builder.load(builder.gep(column, [place(left, number(row), 0)]))
                factor = simd.emit_splat(builder, value, width)
                for part, vector in enumerate(parts):
                    total = builder.load(into[row, part])
                    builder.store(
                        simd.emit_call(builder, "fmuladd", factor, vector, total), into[row, part]
                    )

        for row, part in cells:
            if part * simd.REGISTER_WIDTH % 16 == 0:  # once for each cache line
                for tiles_ahead in (0, 4):
                    at = place(out, number(row), part + tiles_ahead * TILE_VECTORS)
                    simd.emit_prefetch(builder, out.data, at, level=1)
        whole = builder.and_(given.depth, number(-turns))
        with cgutils.for_range_slice(builder, number(0), whole, number(turns)) as (step, _):
            for turn, into in enumerate([sums, *other_sums]):
                add_terms(builder.add(step, number(turn)), into)
        with cgutils.for_range_slice(builder, whole, given.depth, number(1)) as (step, _):
            add_terms(step, sums)
        for other in other_sums:
            for cell, total in sums.items():
                builder.store(builder.fadd(builder.load(total), builder.load(other[cell])), total)

        def count(part: int) -> Any:
            is_last = part == vectors.literal_value - 1
            return builder.sub(given.columns, number(part * width)) if is_last else None

        alpha, beta = spread(given.alpha), spread(given.beta)
        reads = builder.fcmp_ordered("!=", given.beta, given.beta.type(0))  # type: ignore[attr-defined]
        with builder.if_else(reads) as branches:
            for branch, adds in zip(branches, (True, False)):
                with branch:
                    for row, part in cells:
                        total = builder.fmul(builder.load(sums[row, part]), alpha)
                        if adds:
                            at = place(initial, number(row), part)
                            before = simd.emit_load(builder, initial.data, at, width, count(part))
                            total = simd.emit_call(builder, "fmuladd", before, beta, total)
                        simd.emit_store(
                            builder, out.data, place(out, number(row), part), total, count(part)
                        )

    return types.void(product, rows, vectors), generate


@inline
def _tile_at(strip: Product, start: int, columns: int, panel: Pointer[Any]) -> Product:
    rows, _, depth, left, right, out, initial, alpha, beta = strip
    right = Matrix(panel, right.row_stride, right.column_stride)
    out, initial = (
        row_major(out.data + start, out.row_stride),
        row_major(initial.data + start, initial.row_stride),
    )
    return Product(rows, columns, depth, left, right, out, initial, alpha, beta)


@inline
def _multiply_strip(strip: Product, rows: int, panel_stride: int) -> None:
    panel, width = strip.right.data, panel_width(strip.out.data)
    whole = strip.columns // width * width
    for start in range(0, whole, width):
        if start < rows * width and strip.left.column_stride == 1:
            next_row = (rows + start // width) * strip.left.row_stride
            _prefetch_run(strip.left.data, next_row, strip.depth)
        multiply_tile(_tile_at(strip, start, width, panel), rows, TILE_VECTORS)
        panel += panel_stride
    last = _tile_at(strip, whole, strip.columns - whole, panel)
    vectors = ceil_div(last.columns, _lanes(panel))
    if vectors == 1:
        multiply_tile(last, rows, 1)
    elif vectors == 2:
        multiply_tile(last, rows, 2)
    elif TILE_VECTORS > 2 and vectors == 3:
        multiply_tile(last, rows, 3)
    elif TILE_VECTORS > 2 and vectors == 4:
        multiply_tile(last, rows, 4)


@inline
def part_of(product: Product, top: int, left: int, rows: int, columns: int) -> Product:
    return Product(
        rows,
        columns,
        product.depth,
        starting_at(product.left, top, 0),
        starting_at(product.right, 0, left),
        starting_at(product.out, top, left),
        starting_at(product.initial, top, left),
        product.alpha,
        product.beta,
    )


@kernel
def multiply_panels(product: Product, panel_stride: int) -> None:
    """A product whose `right` is the first of panels one tile wide, `panel_stride` apart."""
    top = 0
    while top < product.rows:
        left_over = product.rows - top
        # Eight rows go as two tiles of four: a tile of two cannot keep the CPU busy.
        rows = 4 if left_over in (4, 5, 7, 8) else TILE_ROWS if left_over > 3 else left_over
        strip = part_of(product, top, 0, rows, product.columns)
        if rows == TILE_ROWS:
            _multiply_strip(strip, TILE_ROWS, panel_stride)
        elif rows == 4:
            _multiply_strip(strip, 4, panel_stride)
        elif rows == 3:
            _multiply_strip(strip, 3, panel_stride)
        elif rows == 2:
            _multiply_strip(strip, 2, panel_stride)
        else:
            _multiply_strip(strip, 1, panel_stride)
        top += rows


@inline
def panel_width(data: Pointer[Any]) -> int:
    return TILE_VECTORS * _lanes(data)


@kernel
def pack_panels(right: Matrix, depth: int, columns: int, panels: Pointer[Any]) -> None:
    """Each panel is `depth` contiguous rows of `panel_width`, with zeros beyond the last column."""
    lanes, width = _lanes(panels), panel_width(panels)
    whole = columns // width * width
    if right.column_stride == 1:
        for step in range(depth):
            row, target = right.data + step * right.row_stride, panels + step * width
            _prefetch_run(row, _AHEAD * right.row_stride, columns)
            for start in range(0, whole, width):
                for part in range(0, width, lanes):
                    simd.store(target, start * depth + part, simd.load(row, start + part, lanes))
            for part in range(0, columns - whole, lanes):
                vector = simd.load_part(row, whole + part, lanes, columns - whole - part)
                simd.store(target, whole * depth + part, vector)
        return
    for start in range(0, columns, lanes):
        source = right.data + start * right.column_stride
        target = panels + (start // width * width * depth + start % width)
        count, done = min(lanes, columns - start), 0
        if count == lanes:
            done = depth // lanes * lanes
            for step in range(0, done, lanes):
                simd.transpose_block(
                    source + step, right.column_stride, target + step * width, width, lanes
                )
        for step in range(done, depth):
            simd.store(target, step * width, simd.load_part(source, 0, lanes, 0))
            for column in range(count):
                target[step * width + column] = source[column * right.column_stride + step]


@inline
def _prefetch_run(data: Pointer[Any], start: int, count: int) -> None:
    for at in range(start, start + count + _lanes(data), 64 // _item_bytes(data)):
        simd.prefetch(data, at)


@kernel
def _pack_left(left: Matrix, rows: int, depth: int, packed: Pointer[Any]) -> None:
    """Strips of `TILE_ROWS` rows, each as `depth` columns that are `_PACKED_PITCH` apart."""
    for step in range(depth):
        source = left.data + step * left.column_stride
        _prefetch_run(source, _AHEAD * left.column_stride, rows)
        target = packed + step * _PACKED_PITCH
        for row in range(0, rows, TILE_ROWS):
            simd.store(target, 0, simd.load_part(source, row, _PACKED_PITCH, rows - row))
            target += _strip_stride(depth)


@inline
def _strip_stride(depth: int) -> int:
    """The extra lines keep strips from sharing a set of the cache."""
    return (depth + 2) * _PACKED_PITCH


@kernel
def _multiply_block(product: Product, panel_stride: int, packed_left: Pointer[Any]) -> None:
    """`multiply_panels`, first packing a `left` whose rows lie across many cache lines."""
    left, depth = product.left, product.depth
    is_near = left.column_stride * depth * _item_bytes(packed_left) <= _IN_PLACE_BYTES
    if is_near or product.columns <= panel_width(packed_left):
        multiply_panels(product, panel_stride)
        return
    for top in range(0, product.rows, _PACKED_ROWS):
        rows = min(_PACKED_ROWS, product.rows - top)
        _pack_left(starting_at(left, top, 0), rows, depth, packed_left)
        for row in range(0, rows, TILE_ROWS):
            strip = part_of(product, top + row, 0, min(TILE_ROWS, rows - row), product.columns)
            data = packed_left + row // TILE_ROWS * _strip_stride(depth)
            packed = transposed(row_major(data, _PACKED_PITCH))
            multiply_panels(_with_operands(strip, packed, strip.right), panel_stride)


@inline
def _with_operands(product: Product, left: Matrix, right: Matrix) -> Product:
    rows, columns, depth, _, _, out, initial, alpha, beta = product
    return Product(rows, columns, depth, left, right, out, initial, alpha, beta)


@inline
def _blocks(product: Product) -> tuple[int, int]:
    """The depth and the columns of a packed block of `right`."""
    item_bytes = _item_bytes(product.out.data)
    width = panel_width(product.out.data)
    depth = ceil_div(ceil_div(product.depth, ceil_div(product.depth, _DEPTH_BLOCK)), 16) * 16
    panels = ceil_div(product.columns, width)
    most_panels = _PACKED_RIGHT_BYTES // (depth * width * item_bytes)
    return depth, ceil_div(panels, ceil_div(panels, most_panels)) * width


@inline
def scratch_bytes(product: Product) -> int:
    """What `multiply` needs for this product, or for any part of it. A multiple of 64."""
    item_bytes = _item_bytes(product.out.data)
    depth, width = _blocks(product)[0], panel_width(product.out.data)
    right_bytes = depth * ceil_div(product.columns, width) * width * item_bytes
    left_items = _PACKED_ROWS // TILE_ROWS * _strip_stride(depth)
    return (
        min(right_bytes, _PACKED_RIGHT_BYTES)
        + (product.left.column_stride != 1) * left_items * item_bytes
    )


MOST_SCRATCH_BYTES = (
    _PACKED_RIGHT_BYTES + (_DEPTH_BLOCK + 2) * _PACKED_ROWS // TILE_ROWS * _PACKED_PITCH * 8
)


@kernel
def multiply(product: Product, scratch: int) -> None:
    """On the calling thread. No size may be 0."""
    panels, right = like(product.out.data, scratch), product.right
    lanes, width = _lanes(panels), panel_width(panels)
    block_depth, block_columns = _blocks(product)
    packed_left = panels + block_depth * block_columns
    span_bytes = right.row_stride * min(block_depth, product.depth) * _item_bytes(panels)
    in_place = (
        right.column_stride == 1 and product.columns % lanes == 0 and span_bytes <= _IN_PLACE_BYTES
    )
    for start in range(0, product.columns, block_columns):
        columns = min(block_columns, product.columns - start)
        out, initial = starting_at(product.out, 0, start), starting_at(product.initial, 0, start)
        beta = product.beta
        for step in range(0, product.depth, block_depth):
            depth = min(block_depth, product.depth - step)
            block, panel_stride = starting_at(right, step, start), width
            if not in_place:
                pack_panels(block, depth, columns, panels)
                block, panel_stride = row_major(panels, width), depth * width
            left = starting_at(product.left, 0, step)
            part = Product(
                product.rows, columns, depth, left, block, out, initial, product.alpha, beta
            )
            _multiply_block(part, panel_stride, packed_left)
            initial, beta = out, 1.0


@kernel
def multiply_share(thread_id: int, team_size: int, product: Product, scratch: int) -> None:
    """The result is cut into a grid, so as to copy the least of the operands."""
    width = panel_width(product.out.data)
    strips, panels = ceil_div(product.rows, 2), ceil_div(product.columns, width)
    down, least = 1, np.inf
    for choice in range(team_size, 0, -1):
        rows, columns = 2 * ceil_div(strips, choice), width * ceil_div(panels, team_size // choice)
        cost = float(rows * columns + 24 * columns + 8 * rows)
        if cost < least:
            down, least = choice, cost
    across = team_size // down
    if thread_id < down * across:
        top, bottom = share(strips, thread_id // across, down)
        first, last = share(panels, thread_id % across, across)
        rows = min(2 * bottom, product.rows) - 2 * top
        columns = min(last * width, product.columns) - first * width
        if rows > 0 and columns > 0:
            part = part_of(product, 2 * top, first * width, rows, columns)
            multiply(part, scratch + thread_id * scratch_bytes(product))


@kernel
def gemm(product: Product, threads: int) -> bool:
    """False, with nothing done, if memory has run out. No size may be 0."""
    needed = threads * scratch_bytes(product)
    scratch, block = address_of(stack_array(_STACK_BYTES, np.uint8)), 0
    if needed > _STACK_BYTES:
        block = malloc(needed + 64)
        if not block:
            return False
        scratch = aligned(block)
    parallel(threads, multiply_share, (product, scratch))
    free(block)
    return True
