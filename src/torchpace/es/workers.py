"""Threads that each take whole members, which scales better than splitting every operator.

They are torch's own OpenMP threads. Those spin for milliseconds after each operator, and would
take the cores from any others.
"""

import ctypes
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import threadpoolctl
import torch

from torchpace.es.kernels.callback import call_on_team
from torchpace.ops.team import current_team

Task = TypeVar("Task")
Result = TypeVar("Result")

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)


def thread_count() -> int:
    return current_team().size


def in_threads(
    work: Callable[[Task, int], Result], tasks: Sequence[Task], count: int
) -> list[Result]:
    """`work(task, thread)` for each task, without autograd, on the first `count` threads."""
    if count == 1 or len(tasks) < 2:
        return [work(task, 0) for task in tasks]
    waiting, runtimes = deque(enumerate(tasks)), _openmp_runtimes()
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def serve(thread: int) -> None:
        try:
            torch.get_num_threads()  # torch's first use of a thread would undo the next lines
            for runtime in runtimes:
                runtime.set_num_threads(1)  # it lasts until the team's work ends
            with torch.no_grad():
                while thread < count and not errors and (job := _next(waiting)):
                    results[job[0]] = work(job[1], thread)
        except BaseException as error:  # noqa: BLE001 - it cannot cross C, and is raised below
            errors.append(error)

    callback = _Callback(serve)
    call_on_team(current_team(), ctypes.cast(callback, ctypes.c_void_p).value)
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(tasks))]


def _next(waiting: deque) -> Any:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@functools.cache
def _openmp_runtimes() -> list[Any]:
    """Only the runtime that runs the team: the count of any other would not be put back."""
    found = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    ours = current_team().member
    return [
        runtime
        for runtime in found
        if ctypes.cast(runtime.dynlib.omp_get_thread_num, ctypes.c_void_p).value == ours
    ]
