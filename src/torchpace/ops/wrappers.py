"""The C functions through which Python and torch enter kernels, as LLVM code."""

import typing
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from torchpace.ops.manifest import Export, Override
from torchpace.ops.native import EntryPoint, emit_c_call, emit_variable, numba_type

_WORD, _DOUBLE = cgutils.intp_t, ir.DoubleType()
_INTEGER_REGISTERS, _FLOAT_REGISTERS = 6, 8  # of the System V convention for x86-64


class Wrapper:
    """Compiles one entry point, and writes its C function into a module."""

    def __init__(self, entry: EntryPoint) -> None:
        # An override's own name could be that of the function that it replaces.
        self.entry = entry
        self.name = f"override.{entry.symbol}" if entry.symbol else entry.function.__name__
        hints = typing.get_type_hints(entry.function.py_func)
        self.result = numba_type(hints.pop("return"))
        self.parameters = {name: numba_type(hint) for name, hint in hints.items()}
        signature = self.result(*self.parameters.values())
        entry.function.compile(signature)
        self.compiled = entry.function.overloads[signature.args]
        self.context = self.compiled.target_context

    def emit_export(self, module: ir.Module) -> Export:
        leaves = [leaf for kind in self.parameters.values() for leaf in _leaves(kind)]
        signature = ir.FunctionType(_carrier(self.result), map(_carrier, leaves))
        function = ir.Function(module, signature, self.name)
        builder = ir.IRBuilder(function.append_basic_block())
        result = self._emit_call(builder, list(function.args))
        if self.result == types.void:
            result = _WORD(0)
        elif self.result != types.float64:
            result = self.context.cast(builder, result, self.result, types.int64)
        builder.ret(result)
        has_tuples = any(isinstance(kind, types.BaseTuple) for kind in self.parameters.values())
        return Export(self.name, _c_name(self.result), [*map(_c_name, leaves)], has_tuples)

    def emit_override(self, module: ir.Module) -> Override:
        """Try the kernel, then jump to the stock function: its exceptions never pass through us."""
        places, stack_words = _argument_places(list(self.parameters.values()))
        kinds = [_WORD] * _INTEGER_REGISTERS + [_DOUBLE] * _FLOAT_REGISTERS + [_WORD] * stack_words
        function = ir.Function(module, ir.FunctionType(_WORD, kinds), self.name)
        builder = ir.IRBuilder(function.append_basic_block())
        override = Override(self.name, str(self.entry.symbol))
        words = [function.args[place] for parameter in places for place in parameter]
        with builder.if_then(self._emit_call(builder, words)):
            calls = emit_variable(module, override.calls_variable)
            builder.store(builder.add(builder.load(calls), _WORD(1)), calls)
            returned = list(self.parameters).index(self.entry.returns) if self.entry.returns else 0
            builder.ret(function.args[places[returned][0]])
        stock = builder.load(emit_variable(module, override.stock_variable))
        jump = emit_c_call(builder, stock, _WORD, *function.args)
        jump.tail = "musttail"
        builder.ret(jump)
        return override

    def _emit_call(self, builder: ir.IRBuilder, words: list[ir.Value]) -> ir.Value:
        remaining = iter(words)
        values = [self._assemble(builder, kind, remaining) for kind in self.parameters.values()]
        descriptor, signature = self.compiled.fndesc, self.compiled.signature
        return self.context.call_internal_no_propagate(builder, descriptor, signature, values)[1]

    def _assemble(self, builder: ir.IRBuilder, kind: Any, words: Iterator[ir.Value]) -> ir.Value:
        if isinstance(kind, types.BaseTuple):
            fields = [self._assemble(builder, field, words) for field in kind]
            return self.context.make_tuple(builder, kind, fields)
        word, wanted = next(words), self.context.get_value_type(kind)
        if isinstance(kind, types.CPointer):
            return builder.inttoptr(word, wanted)
        return (
            builder.bitcast(word, wanted) if kind == types.float64 else builder.trunc(word, wanted)
        )


def _leaves(kind: Any) -> list[Any]:
    is_tuple = isinstance(kind, types.BaseTuple)
    return [leaf for field in kind for leaf in _leaves(field)] if is_tuple else [kind]


def _carrier(kind: Any) -> ir.Type:
    return _DOUBLE if kind == types.float64 else _WORD


def _c_name(kind: Any) -> str:
    if isinstance(kind, types.CPointer):
        return "c_void_p"
    return {types.float64: "c_double", types.void: ""}.get(kind, "c_int64")


def _argument_places(parameters: list[Any]) -> tuple[list[list[int]], int]:
    """Each parameter's words, counted over the registers and then the stack; and the stack's size.

    A struct goes to the stack whole unless it has at most two words and both fit in registers.
    """
    registers = _INTEGER_REGISTERS + _FLOAT_REGISTERS
    free = {_WORD: [*range(_INTEGER_REGISTERS)], _DOUBLE: [*range(_INTEGER_REGISTERS, registers)]}
    places, end = [], registers
    for parameter in parameters:
        words = [*map(_carrier, _leaves(parameter))]
        if len(words) <= 2 and all(words.count(kind) <= len(free[kind]) for kind in free):
            places.append([free[kind].pop(0) for kind in words])
        else:
            places.append([*range(end, end + len(words))])
            end += len(words)
    return places, end - registers
