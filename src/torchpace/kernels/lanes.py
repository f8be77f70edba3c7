"""A value of LANES float32s for kernels to compute with, where LLVM would not vectorise alone.

`+ - * /` work lane by lane, with another such value or with a number. Memory is named by an
address, as `tensor.data_ptr()` gives it, and an index that counts floats from there.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from torchpace.kernels.jit import helper

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16  # two registers on x86, four on ARM

VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(f"torchpace_float32x{LANES}")


lanes = Lanes()


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


def emit_splat(builder: Any, scalar: Any) -> Any:
    undefined = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, undefined, _INTEGERS(None))


def emit_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Call one of LLVM's own lane-by-lane functions."""
    signature = ir.FunctionType(VECTOR, [VECTOR] * len(vectors))
    name = f"llvm.{name}.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def emit_pointer(builder: Any, address: Any, index: Any, pointee: Any = VECTOR) -> Any:
    floats = builder.inttoptr(address, ir.FloatType().as_pointer())
    return builder.bitcast(builder.gep(floats, [index]), pointee.as_pointer())


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    """`emit(builder, *vectors)` as numba wants it, with any number spread over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == lanes
            else emit_splat(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args)
        ]
        return emit(builder, *vectors)

    return generate


def _define_operator(python_operator: Any, emit: Callable[..., Any]) -> None:
    @type_callable(python_operator)
    def typing(context: Any) -> Any:
        return lambda left, right: lanes if lanes in (left, right) else None

    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(python_operator, *operands)(_lowered(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def splat(context: Any, number: Any) -> Any:
    return lanes(number), _lowered(lambda builder, vector: vector)


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the CPU can."""
    return lanes(a, b, c), _lowered(lambda builder, *abc: emit_call(builder, "fmuladd", *abc))


@intrinsic
def if_greater(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b, and `otherwise` elsewhere, which includes where either is NaN."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return lanes(a, b, then, otherwise), _lowered(emit)


@intrinsic
def load(context: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_pointer(builder, *values), align=4)

    return lanes(types.intp, types.intp), generate


@intrinsic
def store(context: Any, address: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], emit_pointer(builder, *values[:2]), align=4)

    return types.void(types.intp, types.intp, lanes), generate


@intrinsic
def load_part(context: Any, address: Any, index: Any, count: Any) -> Any:
    """`load`, reading no more than `count` floats; any lanes beyond them are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, index, count = values
        source = emit_pointer(builder, address, index)
        result, part = (cgutils.alloca_once(builder, VECTOR) for _ in range(2))
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as branch:
            with branch[0]:
                builder.store(builder.load(source, align=4), result)
            with branch[1]:
                builder.store(VECTOR(None), part)
                cgutils.raw_memcpy(builder, part, source, count, 4)
                builder.store(builder.load(part), result)
        return builder.load(result)

    return lanes(types.intp, types.intp, types.intp), generate


@intrinsic
def store_part(context: Any, address: Any, index: Any, count: Any, vector: Any) -> Any:
    """`store`, writing no more than `count` floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, index, count, vector = values
        target = emit_pointer(builder, address, index)
        part = cgutils.alloca_once(builder, VECTOR)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), True) as branch:
            with branch[0]:
                builder.store(vector, target, align=4)
            with branch[1]:
                builder.store(vector, part)
                cgutils.raw_memcpy(builder, target, part, count, 4)

    return types.void(types.intp, types.intp, types.intp, lanes), generate


_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits


@intrinsic
def _power_of_two(context: Any, rounded: Any) -> Any:
    def emit(builder: Any, rounded: Any) -> Any:
        exponent = builder.add(builder.bitcast(rounded, _INTEGERS), _INTEGERS([127] * LANES))
        return builder.bitcast(builder.shl(exponent, _INTEGERS([23] * LANES)), VECTOR)

    return lanes(lanes), _lowered(emit)


@helper(forceinline=True)
def _exp_parts(x: Any) -> tuple[Any, Any]:
    """exp(x) as scale * (1 + rest), with `rest` accurate even when it is tiny."""
    # At these bounds the scale is 0 and infinity.
    x = if_greater(x, 88.7, 88.7, if_greater(-88.0, x, -88.0, x))
    rounded = fma(x, 1.4426950408889634, _ROUNDER)
    doublings = rounded - _ROUNDER
    # ln 2 in two pieces, the first of which multiplies exactly.
    r = fma(doublings, -3.194618494528623e-05, fma(doublings, -0.693115234375, x))
    series = fma(fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5)
    return _power_of_two(rounded), fma(series * r, r, r)


@helper(forceinline=True)
def exp(x: Any) -> Any:
    """Within 2 ulp; 0 below -87.7 and infinite above 88.4."""
    scale, rest = _exp_parts(x)
    return scale * (1 + rest)


@helper(forceinline=True)
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(0 - x))


@helper(forceinline=True)
def tanh(x: Any) -> Any:
    scale, rest = _exp_parts(2 * if_greater(x, 10, 10, x))
    exp_less_one = fma(scale, rest, scale - 1)
    return exp_less_one / (exp_less_one + 2)
