"""Threads that each take whole members, which scales better than splitting every operator."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Task], Result], tasks: Sequence[Task], count: int | None = None
) -> list[Result]:
    """`work` on each task, by `count` threads that share torch's thread count between them."""
    budget = torch.get_num_threads()
    count = count or budget
    if count == 1 or len(tasks) < 2:
        return [work(task) for task in tasks]
    return list(_pool(count, budget, os.getpid()).map(work, tasks))


@functools.lru_cache(maxsize=2)
def _pool(count: int, budget: int, process: int) -> ThreadPoolExecutor:
    """`process` is only a key: a forked child has none of its parent's threads."""
    ready = threading.Barrier(count)

    def prepare(_: int) -> None:
        torch.get_num_threads()  # torch's own first-use set-up would undo the next line
        torch.set_num_threads(budget // count)
        torch.set_grad_enabled(False)
        ready.wait()

    pool = ThreadPoolExecutor(count, thread_name_prefix="torchpace-es")
    list(pool.map(prepare, range(count)))
    # The count belongs to a thread, but the last one set is also the default for new threads.
    torch.set_num_threads(budget)
    return pool
