"""Vectors of float32s for kernels to compute with, where LLVM would not vectorise alone.

`+ - * /` and the functions here work lane by lane, and take a number in place of any vector but
one. A width must be a constant. Memory is a pointer from `floats`, and need not be aligned.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_WIDTH = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

FLOATS = types.CPointer(types.float32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"torchpace_float32x{width}")


def llvm_vector(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, llvm_vector(vector.width))


def emit_splat(builder: Any, scalar: Any, width: int) -> Any:
    undefined = llvm_vector(width)(ir.Undefined)
    first = builder.insert_element(undefined, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, undefined, ir.VectorType(cgutils.int32_t, width)(None))


def emit_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Call one of LLVM's own lane-by-lane functions."""
    kind = vectors[0].type
    signature, name = ir.FunctionType(kind, [kind] * len(vectors)), f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def emit_place(builder: Any, pointer: Any, index: Any, width: int) -> Any:
    """A pointer to the vector that starts at `pointer[index]`."""
    return builder.bitcast(builder.gep(pointer, [index]), llvm_vector(width).as_pointer())


def lane_by_lane(emit: Callable[..., Any], *kinds: Any) -> Any:
    """What an intrinsic returns in order to be `emit(builder, *vectors)`."""
    return _vector_among(kinds)(*kinds), _spreading_numbers(emit)


def _vector_among(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _spreading_numbers(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def spread(value: Any, kind: Any) -> Any:
            if isinstance(kind, Vector):
                return value
            scalar = context.cast(builder, value, kind, types.float32)
            return emit_splat(builder, scalar, signature.return_type.width)

        return emit(builder, *map(spread, values, signature.args))

    return generate


def _define(emit: Callable[..., Any], *python_operators: Any) -> None:
    for python_operator in python_operators:
        type_callable(python_operator)(lambda _: lambda left, right: _vector_among((left, right)))
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(python_operator, *operands)(_spreading_numbers(emit))


_define(ir.IRBuilder.fadd, operator.add, operator.iadd)
_define(ir.IRBuilder.fsub, operator.sub, operator.isub)
_define(ir.IRBuilder.fmul, operator.mul, operator.imul)
_define(ir.IRBuilder.fdiv, operator.truediv, operator.itruediv)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the CPU can."""
    return lane_by_lane(lambda builder, *abc: emit_call(builder, "fmuladd", *abc), a, b, c)


@intrinsic
def sqrt(typing: Any, a: Any) -> Any:
    return lane_by_lane(lambda builder, a: emit_call(builder, "sqrt", a), a)


def _if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, and `otherwise` elsewhere, which includes where either is NaN."""
    return lane_by_lane(_if_greater, a, b, then, otherwise)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """One instruction on x86, which gives `b` where either is NaN."""
    return lane_by_lane(lambda builder, a, b: _if_greater(builder, a, b, a, b), a, b)


def pointer_to(element: Any) -> Any:
    """For kernels, from an address such as `tensor.data_ptr()` to a pointer to such elements.

    Unlike an array, a pointer costs nothing to pass from function to function.
    """
    kind = types.CPointer(element)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return intrinsic(lambda typing, address: (kind(types.intp), generate))


floats = pointer_to(types.float32)


@intrinsic
def shifted(typing: Any, pointer: Any, elements: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.intp), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, number: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_splat(builder, values[0], width.literal_value)

    return Vector(width.literal_value)(types.float32, width), generate


@intrinsic(prefer_literal=True)
def load(typing: Any, pointer: Any, index: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_place(builder, values[0], values[1], width.literal_value), align=4)

    return Vector(width.literal_value)(FLOATS, types.intp, width), generate


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], emit_place(builder, values[0], values[1], vector.width), align=4)

    return types.void(FLOATS, types.intp, vector), generate


@intrinsic(prefer_literal=True)
def load_part(typing: Any, pointer: Any, index: Any, width: Any, count: Any) -> Any:
    """`load`, reading no more than `count` floats; any lanes beyond them are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = emit_place(builder, values[0], values[1], width.literal_value)
        result, part = (cgutils.alloca_once(builder, source.type.pointee) for _ in range(2))
        with builder.if_else(builder.icmp_signed(">=", values[3], values[2]), True) as branch:
            with branch[0]:
                builder.store(builder.load(source, align=4), result)
            with branch[1]:
                builder.store(source.type.pointee(None), part)
                cgutils.raw_memcpy(builder, part, source, values[3], 4)
                builder.store(builder.load(part), result)
        return builder.load(result)

    return Vector(width.literal_value)(FLOATS, types.intp, types.intp, types.intp), generate


@intrinsic
def store_part(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    """`store`, writing no more than `count` floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = emit_place(builder, values[0], values[1], vector.width)
        part = cgutils.alloca_once(builder, target.type.pointee)
        is_whole = builder.icmp_signed(">=", values[3], cgutils.intp_t(vector.width))
        with builder.if_else(is_whole, True) as branch:
            with branch[0]:
                builder.store(values[2], target, align=4)
            with branch[1]:
                builder.store(values[2], part)
                cgutils.raw_memcpy(builder, target, part, values[3], 4)

    return types.void(FLOATS, types.intp, vector, types.intp), generate


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start fetching the cache line of `pointer[index]` into L2. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        integer, address = cgutils.int32_t, cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [address, integer, integer, integer])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        place = builder.bitcast(builder.gep(values[0], [values[1]]), address)
        builder.call(function, [place, *map(integer, (0, 2, 1))])

    return types.void(pointer, types.intp), generate
