"""Runs kernels on torch's own OpenMP threads. Any others would fight those for the cores."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchpace.ops.native import emit_c_call, emit_import, emit_variable, inline

_INT, _POINTER, _VOID = ir.IntType(32), cgutils.voidptr_t, ir.VoidType()
# On Linux every runtime has GNU's interface. Elsewhere torch comes with LLVM's or Intel's.
HAS_GNU_INTERFACE = sys.platform == "linux"


@intrinsic
def parallel(typing: Any, threads: Any, work: Any, arguments: Any) -> Any:
    """Have each thread call the kernel `work(thread_id, team_size, *arguments)`.

    With `threads` of 1 that is the calling thread alone. Otherwise it is torch's whole team:
    GNU's runtime would end the threads that a smaller one left out.
    """
    signature = work.get_call_type(typing, (types.intp, types.intp, *arguments), {})

    def emit_work(context: Any, builder: Any, place: Any, packed: Any) -> None:
        given = zip(cgutils.unpack_tuple(builder, packed), arguments, signature.args[2:])
        values = [context.cast(builder, *conversion) for conversion in given]
        compiled = work.dispatcher.get_compile_result(signature)
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(builder, compiled.fndesc, signature, [*place, *values])

    def emit_task(context: Any, module: Any) -> Any:
        # LLVM's interface passes two thread numbers ahead of our argument.
        kind = ir.FunctionType(_VOID, [_POINTER] * (1 if HAS_GNU_INTERFACE else 3))
        task = ir.Function(module, kind, module.get_unique_name("task"))
        task.linkage = "internal"
        builder = ir.IRBuilder(task.append_basic_block())
        shared = builder.bitcast(task.args[-1], context.get_value_type(arguments).as_pointer())
        place = [
            builder.sext(_emit_call(builder, name, _INT), cgutils.intp_t)
            for name in ("omp_get_thread_num", "omp_get_num_threads")
        ]
        emit_work(context, builder, place, builder.load(shared))
        builder.ret_void()
        return task

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        fork = emit_import(builder, "GOMP_parallel" if HAS_GNU_INTERFACE else "__kmpc_fork_call")
        is_team = builder.and_(_exceeds(builder, values[0], 1), _exceeds(builder, fork, 0))
        with builder.if_else(is_team) as (on_team, alone):
            with on_team:
                builder.store(cgutils.intp_t(1), emit_variable(builder.module, "used_threads"))
                task = emit_task(context, builder.module)
                shared = builder.bitcast(cgutils.alloca_once_value(builder, values[2]), _POINTER)
                if HAS_GNU_INTERFACE:
                    emit_c_call(builder, fork, _VOID, task, shared, _INT(0), _INT(0))
                else:
                    kind = ir.FunctionType(_VOID, [_POINTER, _INT, task.type], var_arg=True)
                    fork = builder.inttoptr(fork, kind.as_pointer())
                    builder.call(fork, [_emit_location(builder), _INT(1), task, shared])
            with alone:
                emit_work(context, builder, map(cgutils.intp_t, (0, 1)), values[2])

    return types.void(types.intp, work, arguments), generate


@intrinsic
def barrier(typing: Any, team_size: Any) -> Any:
    """Wait, as the runtime's own policy says, until every thread of the team has come here."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        with builder.if_then(_exceeds(builder, values[0], 1)):
            if HAS_GNU_INTERFACE:
                _emit_call(builder, "GOMP_barrier", _VOID)
            else:
                location = _emit_location(builder)
                caller = _emit_call(builder, "__kmpc_global_thread_num", _INT, location)
                _emit_call(builder, "__kmpc_barrier", _VOID, location, caller)

    return types.void(types.intp), generate


@inline
def share(count: int, thread_id: int, team_size: int) -> tuple[int, int]:
    """The start and the end of this thread's part of `range(count)`."""
    return count * thread_id // team_size, count * (thread_id + 1) // team_size


def _exceeds(builder: Any, value: Any, limit: int) -> Any:
    return builder.icmp_signed(">", value, value.type(limit))


def _emit_call(builder: Any, symbol: str, result: Any, *values: Any) -> Any:
    return emit_c_call(builder, emit_import(builder, symbol), result, *values)


def _emit_location(builder: Any) -> Any:
    """Where LLVM's interface takes the caller's place in its source: flags, and no text."""
    nowhere = ir.ArrayType(_INT, 8)([0, 2, 0, 0, 0, 0, 0, 0])
    name = builder.module.get_unique_name("nowhere")
    return builder.bitcast(cgutils.global_constant(builder.module, name, nowhere), _POINTER)
