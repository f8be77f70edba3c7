"""Run compiled code on torch's own OpenMP threads. Any others would fight those for the cores.

In Python, take `current_team()` and hand it to a kernel. There, `on_team(team, work, arguments)`
has each thread call the helper `work(member, members, *arguments)`, which must not raise.
"""

import ctypes
import functools
import sys
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops.jit import helper

_INT, _POINTER, _VOID = ir.IntType(32), cgutils.voidptr_t, ir.VoidType()
# Where the interface of LLVM's and Intel's runtimes takes the caller's place in its source.
_NOWHERE = (ctypes.c_int32 * 8)(0, 2)


class Team(NamedTuple):
    """Addresses are passed in, not compiled in, so that kernels can be cached."""

    size: int = 1
    member: int = 0
    members: int = 0
    fork: int = 0
    barrier: int = 0
    caller: int = 0  # this and the next are 0 for GNU's interface
    location: int = 0


def current_team() -> Team:
    """As many threads as torch would use here; one where torch has no OpenMP."""
    return _team_of(torch.get_num_threads())


@functools.cache
def _team_of(size: int) -> Team:
    # By the global name first: another runtime may have been loaded in place of torch's own.
    for library in ["libiomp5md"] if sys.platform == "win32" else [None, torch._C.__file__]:
        try:
            # On Linux every runtime speaks GNU's interface.
            return team_in(ctypes.CDLL(library), size, gnu=sys.platform == "linux")
        except (OSError, AttributeError):
            continue
    return Team()


def team_in(runtime: ctypes.CDLL, size: int, gnu: bool) -> Team:
    def addresses(*names: str) -> list[Any]:
        return [ctypes.cast(runtime[name], ctypes.c_void_p).value for name in names]

    members = addresses("omp_get_thread_num", "omp_get_num_threads")
    if gnu:
        return Team(size, *members, *addresses("GOMP_parallel", "GOMP_barrier"))
    calls = addresses("__kmpc_fork_call", "__kmpc_barrier", "__kmpc_global_thread_num")
    return Team(size, *members, *calls, ctypes.addressof(_NOWHERE))  # type: ignore[call-arg]


def _call(builder: Any, address: Any, returns: Any, *values: Any, fixed: int | None = None) -> Any:
    kinds = [value.type for value in values[:fixed]]
    function = ir.FunctionType(returns, kinds, var_arg=fixed is not None)
    return builder.call(builder.inttoptr(address, function.as_pointer()), values)


def _fields(builder: Any, team: Any) -> Any:
    return Team(*cgutils.unpack_tuple(builder, team))


@intrinsic
def on_team(typing: Any, team: Any, work: Any, arguments: Any) -> Any:
    """A team of size 1, such as `Team()`, is the calling thread alone; any other is all of them."""
    signature = work.get_call_type(typing, (types.intp, types.intp, *arguments), {})
    shared_type = types.Tuple([team, arguments])

    def outline(context: Any, module: Any) -> Any:
        """What each thread enters: it unpacks the arguments and calls `work`."""
        kind = ir.FunctionType(_VOID, [_POINTER])
        function = ir.Function(module, kind, module.get_unique_name("team_member"))
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        pointer = context.get_value_type(shared_type).as_pointer()
        shared = builder.load(builder.bitcast(function.args[0], pointer))
        fields, values = cgutils.unpack_tuple(builder, shared)
        fields = _fields(builder, fields)
        place = [cgutils.alloca_once_value(builder, cgutils.intp_t(alone)) for alone in (0, 1)]
        with builder.if_then(builder.icmp_signed(">", fields.size, fields.size.type(1))):
            for slot, address in zip(place, (fields.member, fields.members)):
                builder.store(builder.sext(_call(builder, address, _INT), cgutils.intp_t), slot)
        values = [
            context.cast(builder, value, given, wanted)
            for value, given, wanted in zip(
                cgutils.unpack_tuple(builder, values), arguments, signature.args[2:]
            )
        ]
        compiled = work.dispatcher.get_compile_result(signature)
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(
            builder, compiled.fndesc, signature, [*map(builder.load, place), *values]
        )
        builder.ret_void()
        return function

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        fields, member = _fields(builder, values[0]), outline(context, builder.module)
        shared = context.make_tuple(builder, shared_type, [values[0], values[2]])
        shared = builder.bitcast(cgutils.alloca_once_value(builder, shared), _POINTER)
        with builder.if_else(builder.icmp_signed(">", fields.size, fields.size.type(1))) as branch:
            with branch[0]:
                _fork(builder, fields, member, shared)
            with branch[1]:
                builder.call(member, [shared])

    return types.void(team, work, arguments), generate


def _fork(builder: Any, team: Any, member: Any, shared: Any) -> None:
    """Start torch's whole team: GNU's runtime would end the threads that a smaller one left out."""
    with builder.if_else(cgutils.is_null(builder, team.location)) as (gnu, llvm):
        with gnu:
            _call(builder, team.fork, _VOID, member, shared, _INT(0), _INT(0))
        with llvm:
            # This interface passes two thread numbers ahead of our argument.
            task = ir.Function(
                builder.module, ir.FunctionType(_VOID, [_POINTER] * 3), f"{member.name}_task"
            )
            task.linkage = "internal"
            inside = ir.IRBuilder(task.append_basic_block())
            inside.call(member, task.args[2:])
            inside.ret_void()
            _call(builder, team.fork, _VOID, team.location, _INT(1), task, shared, fixed=3)


@intrinsic
def barrier(typing: Any, team: Any) -> Any:
    """Wait, as the runtime's own policy says, until every member has come here."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        team = _fields(builder, values[0])
        with (
            builder.if_then(builder.icmp_signed(">", team.size, team.size.type(1))),
            builder.if_else(cgutils.is_null(builder, team.location)) as (gnu, llvm),
        ):
            with gnu:
                _call(builder, team.barrier, _VOID)
            with llvm:
                caller = _call(builder, team.caller, _INT, team.location)
                _call(builder, team.barrier, _VOID, team.location, caller)

    return types.void(team), generate


@helper
def share(count: int, member: int, members: int) -> tuple[int, int]:
    """The start and the end of this member's part of `range(count)`."""
    return count * member // members, count * (member + 1) // members
