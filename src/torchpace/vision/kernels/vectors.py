"""What image kernels need of the CPU beyond `lanes`: bytes, rounding, shuffles and gathers."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchpace.ops.simd import Vector, emit_call, emit_splat, floats, llvm_vector, pointer_to

LANES = 16  # pixels computed at once
RUN = 8  # pixels moved at once; fewer than LANES, so that narrow images gain too
_FLOAT, _BYTE, _INT = ir.FloatType(), ir.IntType(8), ir.IntType(32)
_ADDRESS = types.intp
_LANES, _RUN, _VECTOR = Vector(LANES), Vector(RUN), llvm_vector(LANES)


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *values)

        typed = result(*parameters), generate
        by_count = [
            lambda context, a: typed,
            lambda context, a, b: typed,
            lambda context, a, b, c: typed,
            lambda context, a, b, c, d: typed,
        ]
        return intrinsic(by_count[len(parameters) - 1])

    return define


def _shuffle(builder: Any, order: Sequence[int], first: Any, second: Any = None) -> Any:
    mask = ir.VectorType(_INT, len(order))(list(order))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _at(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.inttoptr(address, ir.VectorType(element, count).as_pointer())


def _place(builder: Any, address: Any, index: Any, pointee: Any = _VECTOR) -> Any:
    floats = builder.inttoptr(address, _FLOAT.as_pointer())
    return builder.bitcast(builder.gep(floats, [index]), pointee.as_pointer())


@_instruction(_LANES, _ADDRESS, types.intp)
def load(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_place(builder, address, index), align=4)


@_instruction(types.void, _ADDRESS, types.intp, _LANES)
def store(builder: Any, address: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _place(builder, address, index), align=4)


@_instruction(_LANES, types.float32)
def splat(builder: Any, number: Any) -> Any:
    return emit_splat(builder, number, LANES)


def _reader(element: Any, step: int) -> Any:
    @_instruction(_RUN, _ADDRESS)
    def read(builder: Any, address: Any) -> Any:
        span = (RUN - 1) * step + 1
        run = builder.load(_at(builder, address, element, span), align=1)
        run = _shuffle(builder, range(0, span, step), run)
        return builder.uitofp(run, llvm_vector(RUN)) if element == _BYTE else run

    return read


def _emit_write(builder: Any, element: Any, address: Any, *channels: Any) -> None:
    run = _shuffle(builder, range(2 * RUN), *channels[:2])
    order: Sequence[int] = range(RUN)
    if len(channels) == 3:
        order = [pixel + RUN * channel for pixel in range(RUN) for channel in range(3)]
    last = _shuffle(builder, [*range(RUN)] * 2, channels[-1])
    if element == _BYTE:
        whole, narrow = ir.VectorType(_INT, 2 * RUN), ir.VectorType(_BYTE, 2 * RUN)
        run, last = (builder.trunc(builder.fptosi(part, whole), narrow) for part in (run, last))
    run = _shuffle(builder, order, run, last)
    builder.store(run, _at(builder, address, element, len(order)), align=1)


def _writer(element: Any, channels: int) -> Any:
    define = _instruction(types.void, _ADDRESS, *[_RUN] * channels)
    return define(lambda builder, *values: _emit_write(builder, element, *values))


# RUN pixels to and from memory. A "third" is one channel of three interleaved ones.
read_floats, read_float_third = _reader(_FLOAT, 1), _reader(_FLOAT, 3)
read_bytes, read_byte_third = _reader(_BYTE, 1), _reader(_BYTE, 3)
write_floats, write_float_triples = _writer(_FLOAT, 1), _writer(_FLOAT, 3)
write_bytes, write_byte_triples = _writer(_BYTE, 1), _writer(_BYTE, 3)


@_instruction(_RUN, _RUN)
def reversed_run(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, range(RUN - 1, -1, -1), vector)


@_instruction(types.void, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)
def transpose(builder: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> None:
    """Copy a square of RUN by RUN floats, turning rows into columns."""

    def at(address: Any, pitch: Any, row: int, column: int, count: int) -> Any:
        index = builder.add(builder.mul(pitch, pitch.type(row)), pitch.type(column))
        return _place(builder, address, index, ir.VectorType(_FLOAT, count))

    # Loading half rows does the exchange between the halves of a register, which is the dearest.
    for column in (0, 4):
        halves = [builder.load(at(source, source_pitch, y, column, 4), align=4) for y in range(8)]
        rows = [_shuffle(builder, range(8), halves[y], halves[y + 4]) for y in range(4)]
        for _ in range(2):
            rows = [
                _shuffle(builder, [lane + high for lane in (0, 8, 1, 9, 4, 12, 5, 13)], *pair)
                for pair in ((rows[0], rows[2]), (rows[1], rows[3]))
                for high in (0, 2)
            ]
        for y, row in enumerate(rows):
            builder.store(row, at(target, target_pitch, column + y, 0, RUN), align=4)


def _emit_places(builder: Any, pointee: Any, address: Any, pitch: Any, y: Any, x: Any) -> list[Any]:
    whole = ir.VectorType(_INT, LANES)
    one = builder.insert_element(whole(ir.Undefined), builder.trunc(pitch, _INT), _INT(0))
    rows = builder.mul(builder.fptosi(y, whole), _shuffle(builder, [0] * LANES, one))
    indices = builder.add(rows, builder.fptosi(x, whole))
    return [
        _place(builder, address, builder.extract_element(indices, _INT(lane)), pointee)
        for lane in range(LANES)
    ]


@_instruction(_LANES, _ADDRESS, _ADDRESS, _LANES, _LANES)
def gather(builder: Any, address: Any, pitch: Any, y: Any, x: Any) -> Any:
    """Each lane's pixel of a plane."""
    found = _VECTOR(ir.Undefined)
    for lane, place in enumerate(_emit_places(builder, _FLOAT, address, pitch, y, x)):
        found = builder.insert_element(found, builder.load(place), _INT(lane))
    return found


@intrinsic
def gather_pairs(context: Any, address: Any, pitch: Any, y: Any, x: Any) -> Any:
    """Each lane's pixel of a plane, and the one to its right, in one load for the two."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = ir.VectorType(ir.DoubleType(), LANES)(ir.Undefined)
        for lane, place in enumerate(_emit_places(builder, ir.DoubleType(), *values)):
            pairs = builder.insert_element(pairs, builder.load(place, align=4), _INT(lane))
        pixels = builder.bitcast(pairs, ir.VectorType(_FLOAT, 2 * LANES))
        sides = [_shuffle(builder, range(side, 2 * LANES, 2), pixels) for side in (0, 1)]
        return context.make_tuple(builder, signature.return_type, sides)

    return types.UniTuple(_LANES, 2)(_ADDRESS, _ADDRESS, _LANES, _LANES), generate


floor = _instruction(_LANES, _LANES)(lambda builder, x: emit_call(builder, "floor", x))
round_to_even = _instruction(_LANES, _LANES)(lambda builder, x: emit_call(builder, "rint", x))


@_instruction(_LANES, types.float32)
def counting_from(builder: Any, first: Any) -> Any:
    return builder.fadd(
        emit_splat(builder, first, LANES), _VECTOR([float(i) for i in range(LANES)])
    )


@_instruction(types.float32, _LANES)
def total(builder: Any, vector: Any) -> Any:
    while (count := vector.type.count) > 1:
        low, high = range(count // 2), range(count // 2, count)
        vector = builder.fadd(_shuffle(builder, low, vector), _shuffle(builder, high, vector))
    return builder.extract_element(vector, _INT(0))


bytes_at, floats_at = pointer_to(types.uint8), floats
integers_at, doubles_at = pointer_to(types.int64), pointer_to(types.float64)


@intrinsic
def address_of(context: Any, buffer: Any) -> Any:
    """Where the contents of a `bytes` or an array start."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_helper(builder, signature.args[0], values[0]).data
        return builder.ptrtoint(data, context.get_value_type(_ADDRESS))

    return _ADDRESS(buffer), generate
