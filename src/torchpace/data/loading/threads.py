"""A pool of threads, for compiled work and for code that the user says is thread-safe."""

import contextlib
import queue
import threading
import time
import weakref
from functools import cache
from typing import Any

import threadpoolctl
import torch

from torchpace.data.loading.fetcher import Fetcher
from torchpace.data.loading.job import Job

_GRACE_S = 2.0
_INTERRUPTIBLE_S = 0.5  # on Windows, Ctrl-C does not end a wait


class ThreadPool:
    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._threads: list[threading.Thread] = []
        self._waiting: queue.SimpleQueue[tuple[Fetcher, Job] | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._outstanding = 0
        self.close = weakref.finalize(self, _stop, self._threads, self._waiting)

    def __len__(self) -> int:
        return len(self._threads)

    @property
    def is_busy(self) -> bool:
        return self._outstanding > 0

    def grow(self, count: int) -> None:
        for _ in range(len(self), count):
            # A daemon, so that a sample that hangs cannot keep the script from ending.
            arguments = self._waiting, self._finished, _openmp()
            self._threads.append(
                threading.Thread(target=_serve, args=arguments, name="torchpace-data", daemon=True)
            )
            self._threads[-1].start()

    def submit(self, job: Job) -> None:
        self._outstanding += 1
        self._waiting.put((self.fetcher, job))

    def collect(self, timeout_s: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._finished.get(timeout=min(timeout_s, _INTERRUPTIBLE_S)).done = True
            self._outstanding -= 1


@cache
def _openmp() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


def _serve(waiting: queue.SimpleQueue, finished: queue.SimpleQueue, openmp: Any) -> None:
    # Each thread would start its own team. torch's setter changes other threads too, and its
    # getter must come first, because torch sets a thread up on first use.
    torch.get_num_threads()
    openmp.limit(limits=1)
    while _work_once(waiting.get(), finished):
        pass


def _work_once(order: tuple[Fetcher, Job] | None, finished: queue.SimpleQueue) -> bool:
    if order is None:
        return False
    fetcher, job = order
    started, started_cpu = time.perf_counter(), time.thread_time()
    try:
        job.batch = fetcher.fetch(job.keys, job.seed)
    except BaseException as error:  # noqa: BLE001 - the user's, to be raised again at its batch
        job.error = error
    job.wall_s, job.cpu_s = time.perf_counter() - started, time.thread_time() - started_cpu
    finished.put(job)
    return True


def _stop(threads: list[threading.Thread], waiting: queue.SimpleQueue) -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            waiting.get_nowait()
    for _ in threads:
        waiting.put(None)
    deadline = time.monotonic() + _GRACE_S  # one that is inside torch at exit would abort
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))
    threads.clear()
