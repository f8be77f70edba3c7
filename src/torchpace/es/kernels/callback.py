"""Enters Python on each of torch's OpenMP threads."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchpace.ops.jit import helper, kernel
from torchpace.ops.team import Team, on_team


@kernel
def call_on_team(team: Team, function: int) -> None:
    """`function` is the address of a C function that takes the thread's number."""
    on_team(team, _enter, (function,))


@helper
def _enter(member: int, members: int, function: int) -> None:
    _call(function, member)


@intrinsic
def _call(typing: Any, function: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.void(types.intp, types.intp), generate
