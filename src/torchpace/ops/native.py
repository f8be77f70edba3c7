"""What kernels are written with: decorators, pointers and calls to C. Imports numba.

Only the compiling process imports a module of kernels; everyone else asks `load_kernels` for it.
A kernel cannot raise or allocate arrays. It has `malloc`, `stack_array` and `numba.carray`.
"""

import operator
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NewType, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types.misc import unliteral
from numba.extending import intrinsic, lower_builtin, type_callable

Element = TypeVar("Element")
Function = TypeVar("Function", bound=Callable[..., Any])
Int32 = NewType("Int32", int)  # C's int, where the width matters
IMPORT_PREFIX = "import."


class Pointer(Generic[Element]):
    """The address of elements. `pointer + n` is `n` elements on. Python passes an int or bytes."""

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> Any: ...
        def __setitem__(self, index: int, value: Any) -> None: ...
        def __add__(self, elements: int) -> "Pointer[Element]": ...


Floats = Pointer[np.float32]
Doubles = Pointer[np.float64]
Int64s = Pointer[np.int64]
Int32s = Pointer[np.int32]
Bytes = Pointer[np.uint8]


@dataclass(frozen=True)
class EntryPoint:
    function: Any
    symbol: str | None = None  # of the function that it overrides
    returns: str | None = None


entry_points: list[EntryPoint] = []


def kernel(function: Function, *, forceinline: bool = False) -> Function:
    """A function that other kernels call. It is compiled for each set of argument types."""
    compiled = numba.njit(
        function,
        error_model="numpy",
        forceinline=forceinline,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )
    if not forceinline:  # numba would compile it anew for each constant passed
        resolve = compiled.get_call_template
        compiled.get_call_template = lambda args, kws: resolve([*map(unliteral, args)], kws)
    return compiled


def inline(function: Function) -> Function:
    """A kernel that is always inlined, and in which constant arguments stay constant."""
    return kernel(function, forceinline=True)


def export(function: Function) -> Function:
    """A kernel that Python calls, without the GIL.

    Its parameters are annotated as int, float, bool, a `Pointer` or a NamedTuple of those, and its
    result as int, float, bool or None.
    """
    compiled = kernel(function)
    entry_points.append(EntryPoint(compiled))
    return compiled


def override(symbol: str, *, returns: str | None = None) -> Callable[[Function], Function]:
    """A kernel that is tried in place of the C or C++ function `symbol`, with its arguments.

    It returns True if it has done the work, and False, before any side effect, for the stock
    function to run. A NamedTuple stands for a struct that is passed by value. The caller gets back
    the argument named `returns`, or else the first, as C++ expects of a result built in place.
    """

    def register(function: Function) -> Function:
        compiled = kernel(function)
        entry_points.append(EntryPoint(compiled, symbol, returns))
        return compiled

    return register


def numba_type(annotation: Any) -> Any:
    scalars = {int: types.int64, Int32: types.int32, float: types.float64, bool: types.boolean}
    if annotation is None or annotation is type(None):
        return types.void
    if annotation in scalars:
        return scalars[annotation]
    if typing.get_origin(annotation) is Pointer:
        return types.CPointer(numba.from_dtype(typing.get_args(annotation)[0]))
    if isinstance(annotation, NewType):
        return numba_type(annotation.__supertype__)
    fields = map(numba_type, typing.get_type_hints(annotation).values())
    return types.BaseTuple.from_types(list(fields), annotation)


def emit_variable(module: ir.Module, name: str) -> ir.GlobalVariable:
    """A 64-bit word that starts at zero, and that the loader can find by its name."""
    if name not in module.globals:
        variable = ir.GlobalVariable(module, cgutils.intp_t, name)
        variable.linkage, variable.initializer = "weak", cgutils.intp_t(0)
    return module.globals[name]


def emit_import(builder: ir.IRBuilder, symbol: str) -> ir.Value:
    """The address of a C function, which the loader fills in; 0 where there is none."""
    return builder.load(emit_variable(builder.module, IMPORT_PREFIX + symbol))


def emit_c_call(builder: ir.IRBuilder, address: Any, result: Any, *values: Any) -> ir.Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), values)


def external(symbol: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A C function of torch, of its OpenMP runtime or of the C library. It must not throw."""
    returned, wanted = numba_type(result), tuple(map(numba_type, parameters))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], wanted)
        arguments = [context.cast(builder, *conversion) for conversion in given]
        kind = ir.VoidType() if result is None else context.get_return_type(returned)
        value = emit_c_call(builder, emit_import(builder, symbol), kind, *arguments)
        if result is None:
            return context.get_dummy_value()
        return context.get_returned_value(builder, returned, value)

    def call(typing: Any, *arguments: Any) -> Any:
        return returned(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(call)


def imported(symbol: str) -> Callable[[], int]:
    """`imported(symbol)()` is the address of a C or C++ name; 0 where there is none."""
    return intrinsic(
        lambda typing: (types.intp(), lambda context, builder, *_: emit_import(builder, symbol))
    )


def variable(name: str) -> Callable[[], Int64s]:
    """`variable(name)()` points to a word that lasts, which Python sees as `variables[name]`."""
    return intrinsic(
        lambda typing: (
            numba_type(Int64s)(),
            lambda context, builder, *_: emit_variable(builder.module, name),
        )
    )


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """`pointer(address, np.float32)`; the address may also be a pointer to something else."""
    kind = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = builder.bitcast if isinstance(address, types.CPointer) else builder.inttoptr
        return convert(values[0], context.get_value_type(kind))

    return kind(address if isinstance(address, types.CPointer) else types.intp, dtype), generate


@intrinsic
def address_of(typing: Any, elements: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], cgutils.intp_t)

    return types.intp(elements), generate


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, count: Any, dtype: Any) -> Any:
    """Room for a constant number of elements, until the calling kernel returns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(dtype.dtype), count.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.dtype)(count, dtype), generate


def _type_of_sum(left: Any, right: Any) -> Any:
    is_offset = isinstance(left, types.CPointer) and isinstance(right, types.Integer)
    return left(left, types.intp) if is_offset else None


for _operator in (operator.add, operator.iadd):
    type_callable(_operator)(lambda _: lambda left, right: _type_of_sum(left, right))
    lower_builtin(_operator, types.CPointer, types.Integer)(
        lambda context, builder, signature, values: builder.gep(values[0], [values[1]])
    )

malloc = external("malloc", int, int)
free = external("free", None, int)
memset = external("memset", int, int, Int32, int)
memcpy = external("memcpy", int, int, int, int)


@inline
def aligned(address: int) -> int:
    """The next cache line's address. Ask `malloc` for 64 bytes more."""
    return (address + 63) & -64


@inline
def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size
