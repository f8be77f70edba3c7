"""Whatever makes a loader's batches, and lasts across epochs: this thread, threads or processes."""

import copy
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from torchpace.data.loading import worker
from torchpace.data.loading.fetcher import Fetcher
from torchpace.data.loading.job import Job
from torchpace.data.loading.obstacles import PICKLING_ERRORS, obstacle_to_processes
from torchpace.data.loading.pacing import Pacer, cores_for_loading, most_workers
from torchpace.data.loading.processes import ProcessPool, WorkerDied
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.seeding import Seeder
from torchpace.data.loading.snapshot import Snapshot
from torchpace.data.loading.threads import ThreadPool
from torchpace.data.transfer.packing import compact
from torchpace.data.transfer.parcel import PrivateParcel

_FIRST_WORKERS = 2
_SPAWN_S = 3.0  # about what a new process needs to import torch
_LEFTOVERS_S = 2.0
_MANY_TENSORS = 10_000
_MOST_COPIED_OBJECTS, _MOST_COPIED_BYTES = 1_000_000, 512 << 20


class Settings(NamedTuple):
    """What the user chose. A crew serves only while these stay the same."""

    count: int | None  # None: ours to choose
    prefetch: int
    context: Any
    worker_init_fn: Callable[[int], None] | None
    persistent: bool
    in_order: bool
    has_timeout: bool


def kind_of_workers(fetcher: Fetcher, settings: Settings) -> str:
    asked = fetcher.source.collation.workers
    if asked != "auto":
        return asked
    expects_processes = settings.count and settings.worker_init_fn
    return "threads" if fetcher.is_compiled and not expects_processes else "processes"


class Crew:
    """Under "auto", unknown code comes to run on the user's own dataset only after a worker has
    found it cheap, and has seen that it changes nothing; or when workers cannot be had."""

    def __init__(self, fetcher: Fetcher, settings: Settings, seed: int) -> None:
        self.settings, self.kind = settings, kind_of_workers(fetcher, settings)
        self.pacer = Pacer(cores_for_loading())
        self.pool: ThreadPool | ProcessPool | None = None
        self.active = 0  # workers in use; a pool may have more
        self.obstacle = ""
        self._source, self._fetcher, self._seed, self._owner = (
            fetcher.source,
            fetcher,
            seed,
            os.getpid(),
        )
        self._is_compiled = fetcher.is_compiled
        self._context = settings.context or multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        self._forks = self._context.get_start_method() == "fork"
        self._is_paced = settings.count is None or (
            settings.count > 0
            and self.kind == "threads"
            and fetcher.source.collation.workers == "auto"
        )
        self._seeder: Seeder | None = None
        self._snapshot: Snapshot | None = None  # of the dataset, while anyone works on a copy
        self._on_a_copy = self._needs_isolation = self._has_delivered = False
        self._epochs_served = 0
        self._inline_s = 0.0
        self._begin()

    def __str__(self) -> str:
        if self.active:
            return f"{self.active} {self.kind if self.active > 1 else _SINGULAR[self.kind]}"
        return "no workers" + (f": {self.obstacle}" if self.obstacle else "")

    @property
    def capacity(self) -> int:
        """How many batches may be under way."""
        still_starting = self._seeder and self.pool is not None and not self.pool.is_ready
        return 0 if still_starting else self.active * self.settings.prefetch

    def resume(self, fetcher: Fetcher, settings: Settings) -> bool:
        """Get ready for another epoch, or say that this crew cannot serve it."""
        same_source = all(ours is theirs for ours, theirs in zip(self._source, fetcher.source))
        if not same_source or (self._owner, self.settings) != (os.getpid(), settings):
            return False
        if self._is_compiled != fetcher.is_compiled or not self._finish_leftovers():
            return False
        self._epochs_served += 1
        if not settings.persistent and self._copies_are_stale():
            return False
        if not self._on_a_copy:
            self._fetcher = fetcher
        if isinstance(self.pool, ThreadPool):
            self.pool.fetcher = fetcher
        return True

    def adjust(self, batches_left: int) -> None:
        if not self._is_paced or self.obstacle:
            return
        wanted = min(self.pacer.wanted(self.kind, self.active), self.settings.count or 1 << 30)
        if self.settings.has_timeout or self._needs_isolation:
            wanted = max(wanted, self.active)
        if self.kind == "threads":
            self._employ(wanted)
        elif self.pool is None:
            ahead_s = self.pacer.batch_s * batches_left
            if wanted and self._inline_s + ahead_s > (0.1 if self._forks else 2 * _SPAWN_S):
                self._start_processes(wanted, Reach(self._source))
        elif wanted:
            self._employ(wanted)
        elif self._seeder is None and self._any_worker_says(worker.CHANGED):
            self._needs_isolation = True
        else:
            self.active = 0

    def fetch_here(self, job: Job) -> Any:
        if self.kind == "processes" and self.pool is not None and not self.active:
            self.dismiss()
        started, started_cpu = time.perf_counter(), time.thread_time()
        if self._is_compiled:
            batch = self._fetcher.fetch(job.keys, job.seed)
        else:
            self._seeder = self._seeder or Seeder(Reach(self._fetcher.source).generators)
            batch = self._seeder.call(job.seed, self._fetcher.fetch, job.keys, job.seed)
        wall_s = time.perf_counter() - started
        self._inline_s += wall_s
        self.pacer.note_batch(wall_s, time.thread_time() - started_cpu)
        return batch

    def note_delivery(self, job: Job) -> None:
        self._has_delivered = True
        self.pacer.note_batch(job.wall_s, job.cpu_s)

    @property
    def is_on_trial(self) -> bool:
        """Whether processes were our own idea, and have yet to make a batch."""
        return self.kind == "processes" and self._is_paced and not self._has_delivered

    def dismiss(self, obstacle: str = "") -> None:
        if self.pool is not None:
            self.pool.close()
        self.pool, self.active, self.obstacle = None, 0, obstacle
        if not self._on_a_copy:
            self._snapshot = None

    def _begin(self) -> None:
        first = min(self.settings.count or _FIRST_WORKERS, self.pacer.cores)
        if self.settings.count == 0:
            return
        if not self._is_paced and self.kind == "threads":
            self._employ(self.settings.count or 0)
        elif self.kind == "threads":
            self._employ(first if self._fetcher.reads_files or self.settings.has_timeout else 0)
        else:
            reach = Reach(self._source)
            if not self._is_paced:
                self._start_processes(self.settings.count or 0, reach)
            elif self._forks or self.settings.has_timeout or not self._work_on_a_copy(reach):
                self._start_processes(first, reach)

    def _work_on_a_copy(self, reach: Reach) -> bool:
        """Where a process takes seconds to start, measure a small dataset on a copy of it."""
        if reach.count > _MOST_COPIED_OBJECTS or len(reach.tensors) > _MANY_TENSORS:
            return False
        sizes = [tensor.numel() * tensor.element_size() for tensor in reach.tensors]
        if sum(sizes) + sum(array.nbytes for array in reach.arrays) > _MOST_COPIED_BYTES:
            return False
        if obstacle_to_processes(reach, self._context.get_start_method()):
            return False
        shared = {id(tensor): tensor for tensor in reach.tensors if tensor.is_shared()}
        try:
            self._fetcher = Fetcher(copy.deepcopy(self._source, shared))
        except PICKLING_ERRORS:
            return False
        self._on_a_copy, self._snapshot = True, Snapshot(reach)
        self._copy_snapshot = Snapshot(Reach(self._fetcher.source))
        return True

    def _start_processes(self, count: int, reach: Reach) -> None:
        if self._is_paced:
            self.obstacle = obstacle_to_processes(reach, self._context.get_start_method())
            if self.obstacle:
                return
        assignment: Any = worker.Assignment(self._source, self.settings.worker_init_fn, None)
        if not self._forks:
            try:
                assignment = PrivateParcel(assignment).packed()
            except PICKLING_ERRORS as error:
                if not self._is_paced:
                    raise
                self.obstacle = f"the dataset cannot be pickled ({error})"
                return
        elif len(reach.tensors) >= _MANY_TENSORS:
            compact(reach.tensors)
        self._snapshot, self._epochs_served = Snapshot(reach), 0
        self.pool = ProcessPool(
            self._context,
            assignment._replace(snapshot=self._snapshot) if self._forks else assignment,
            most=self.settings.count or most_workers(self.pacer.cores),
            seed=self._seed,
            prefetch=self.settings.prefetch,
            in_turn=self.settings.in_order and not self._is_paced,
        )
        self._employ(count)

    def _employ(self, count: int) -> None:
        if count and self.pool is None:
            self.pool = ThreadPool(self._fetcher)
        if self.pool is not None:
            self.pool.grow(count)
        self.active = count

    def _finish_leftovers(self) -> bool:
        """The batches that were under way at a `break`."""
        deadline = time.monotonic() + _LEFTOVERS_S
        try:
            while self.pool is not None and self.pool.is_busy:
                if time.monotonic() > deadline:
                    return False
                self.pool.collect(0.1)
        except WorkerDied:
            return False
        return self.pool is None or self.pool.is_whole

    def _copies_are_stale(self) -> bool:
        """torch's workers start each epoch from the parent's samples, and scripts rely on it."""
        if self._snapshot is None or self._snapshot.changed():
            return self._snapshot is not None
        if self._epochs_served > 1:  # code that edited nothing in one epoch will not in the next
            return False
        if self._on_a_copy and self._copy_snapshot.edited():
            return True
        return self._any_worker_says(worker.EDITED)

    def _any_worker_says(self, question: str) -> bool:
        if not isinstance(self.pool, ProcessPool):
            return False
        answers = self.pool.ask(question)
        while not all(answer.done for answer in answers):
            self.pool.collect(1.0)
        return any(answer.batch or answer.error for answer in answers)


_SINGULAR = {"threads": "thread", "processes": "process"}
