"""The parent's side of a pool of worker processes. Pipes and nameless blocks only: no /dev/shm."""

import multiprocessing.connection
import multiprocessing.util
import os
import pickle
import time
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import psutil

from torchpace.data.loading import worker
from torchpace.data.loading.job import Job
from torchpace.data.loading.messages import Inbox, opened

_BATCHES_A_SCRIPT_HOLDS = 4
_SPARE_BYTES = 128 << 20  # for a worker's batches, and the pages that it has yet to touch
_GRACE_S = 0.5
_LIVENESS_CHECK_S = 1.0


class WorkerDied(RuntimeError):
    pass


@dataclass
class _Member:
    process: Any
    connection: Any
    inbox: Inbox
    ready: bool = False
    jobs: deque[Job] = field(default_factory=deque)


class ProcessPool:
    """`assignment` is a `worker.Assignment`, or unpickles as one. With `in_turn`, batch k goes to
    worker k mod W, as in torch; without, to whichever has the least to do."""

    def __init__(
        self, context: Any, assignment: Any, *, most: int, seed: int, prefetch: int, in_turn: bool
    ) -> None:
        self._context, self._assignment = context, assignment
        self._most, self._seed, self._prefetch, self._in_turn = most, seed, prefetch, in_turn
        self._members: list[_Member] = []
        self._by_connection: dict[Any, _Member] = {}
        self.close = weakref.finalize(self, _stop, self._members, os.getpid())

    def __len__(self) -> int:
        return len(self._members)

    @property
    def is_ready(self) -> bool:
        return any(member.ready for member in self._members)

    @property
    def usable(self) -> int:
        """Work that is meant for workers still starting would pile up on the others."""
        ready = sum(member.ready for member in self._members)
        return ready if ready and not self._in_turn else len(self)

    @property
    def is_busy(self) -> bool:
        return any(member.jobs for member in self._members)

    @property
    def is_whole(self) -> bool:
        return all(member.process.is_alive() for member in self._members)

    def most_that_fit(self) -> int:
        """Workers like the first, within half of the memory that is free."""
        try:
            each_bytes = psutil.Process(self._members[0].process.pid).memory_full_info().uss
            free_bytes = psutil.virtual_memory().available
        except (psutil.Error, OSError):
            return len(self) + 1
        return len(self) + free_bytes // 2 // (each_bytes + _SPARE_BYTES)

    def grow(self, count: int) -> None:
        for number in range(len(self), count):
            ours, theirs = self._context.Pipe()
            # A copy of our end in any forked child would hide our death from the worker.
            multiprocessing.util.register_after_fork(ours, type(ours).close)
            arguments = theirs, self._assignment, number, self._most, self._seed
            process = self._context.Process(target=worker.serve, args=arguments, daemon=True)
            with theirs:
                process.start()
            inbox = Inbox(ours, self._prefetch + _BATCHES_A_SCRIPT_HOLDS)
            self._members.append(_Member(process, ours, inbox))
            self._by_connection[ours] = self._members[-1]

    def submit(self, job: Job) -> None:
        if self._in_turn:
            member = self._members[job.number % len(self)]
        else:
            member = min(self._members, key=lambda member: (not member.ready, len(member.jobs)))
        self._send(member, worker.FETCH, job)

    def ask(self, question: str) -> list[Job]:
        """Put `question` to every worker that has started; each job's batch is an answer."""
        asked = [(member, Job(0, None, 0)) for member in self._members if member.ready]
        for member, job in asked:
            self._send(member, question, job)
        return [job for _, job in asked]

    def collect(self, timeout_s: float) -> None:
        """Complete the jobs that have been answered, waiting up to `timeout_s` for the first."""
        wait_s = min(timeout_s, _LIVENESS_CHECK_S)
        readable = multiprocessing.connection.wait(self._by_connection, wait_s)
        for connection in readable:
            self._receive(self._by_connection[connection])
        if wait_s and not readable:  # a dead worker's own child may be keeping its pipe open
            for member in self._members:
                if not member.process.is_alive():
                    raise _death_of(member)

    def _send(self, member: _Member, kind: str, job: Job) -> None:
        question = pickle.dumps((kind, job.keys, job.seed))
        try:
            member.connection.send_bytes(pickle.dumps((member.inbox.take_freed(), question)))
        except ConnectionError:
            raise _death_of(member) from None
        member.jobs.append(job)

    def _receive(self, member: _Member) -> None:
        try:
            parts, note = member.inbox.receive()
        except (EOFError, ConnectionError):
            raise _death_of(member) from None
        if note == worker.READY:
            member.ready = True
            return
        job = member.jobs.popleft()
        failed, job.wall_s, job.cpu_s = note
        if failed:
            job.error = opened(parts)
        else:
            job.batch = opened(parts)
        job.done = True


def _death_of(member: _Member) -> WorkerDied:
    member.process.join(_GRACE_S)
    code = member.process.exitcode
    cause = f"killed by signal {-code}" if code and code < 0 else f"exit code {code}"
    return WorkerDied(f"DataLoader worker (pid {member.process.pid}) exited unexpectedly: {cause}")


def _stop(members: list[_Member], owner: int) -> None:
    if os.getpid() != owner:
        return
    for member in members:
        member.connection.close()
    deadline = time.monotonic() + _GRACE_S
    for member in members:
        member.process.join(0 if member.jobs else max(0, deadline - time.monotonic()))
        member.process.kill()
        member.process.join()
    members.clear()
