"""A crew for code that we do not know, which belongs in processes.

Under "auto" it comes to run on the user's own dataset only if it is a plain look-up, after a worker
has found it cheap and has seen that it changes nothing, or when workers cannot be had.
"""

import copy
import multiprocessing
from typing import Any

from torchpace.boot.guard import raised_by_signal_handler
from torchpace.data.loading import worker
from torchpace.data.loading.autoscaler import cores_for_loading, most_workers
from torchpace.data.loading.crew import Crew, Settings
from torchpace.data.loading.fetcher import Fetcher
from torchpace.data.loading.job import Job
from torchpace.data.loading.obstacles import PICKLING_ERRORS, obstacle_to_processes
from torchpace.data.loading.processes import ProcessPool, WorkerDied
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.seeding import Seeder
from torchpace.data.loading.snapshot import Snapshot
from torchpace.data.transfer.packing import compact
from torchpace.data.transfer.pickler import DatasetPickler

_FORK_S, _SPAWN_S = 0.05, 3.0  # about what starting a worker costs
_MOST_DECODING_THREADS = 4
_MANY_TENSORS, _WORTH_COMPACTING_BYTES = 10_000, 128 << 20
_MOST_COPIED_OBJECTS, _MOST_COPIED_BYTES = 1_000_000, 512 << 20


def new_crew(fetcher: Fetcher, settings: Settings, seed: int) -> Crew:
    kind = fetcher.source.collation.workers
    if kind == "auto":
        expects_processes = settings.num_workers and settings.worker_init_fn
        needs_processes = expects_processes or _outgrows_threads(fetcher, settings)
        kind = "threads" if fetcher.is_compiled and not needs_processes else "processes"
    in_processes = kind == "processes" and settings.num_workers != 0
    crew = (ProcessCrew if in_processes else Crew)(fetcher, settings, seed)
    crew.begin()
    return crew


def _outgrows_threads(fetcher: Fetcher, settings: Settings) -> bool:
    """PIL holds the GIL for part of each image's time."""
    if not fetcher.reads_files:
        return False
    cores = cores_for_loading()
    has_many = min(settings.num_workers or cores, cores) > _MOST_DECODING_THREADS
    forks = _context_for(settings).get_start_method() == "fork"
    may_have_children = not multiprocessing.current_process().daemon
    return has_many and forks and may_have_children


def _context_for(settings: Settings) -> Any:
    return settings.context or multiprocessing.get_context(
        multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )


class ProcessCrew(Crew):
    names = "process", "processes"

    def __init__(self, fetcher: Fetcher, settings: Settings, seed: int) -> None:
        super().__init__(fetcher, settings, seed)
        self._context = _context_for(settings)
        self._method = self._context.get_start_method()
        self._snapshot: Snapshot | None = None  # of the dataset, while anyone works on a copy
        self._our_copy: Snapshot | None = None  # of the copy that this process works on
        self._keeps_workers = settings.has_timeout
        self._epochs_served = self._starts = 0

    @property
    def is_paced(self) -> bool:
        return self.settings.num_workers is None

    @property
    def capacity(self) -> int:
        if not self.active or (self._inline_s and not self.pool.is_ready):
            return 0  # in the second case, we carry on here until a worker is up
        return self.pool.usable * self.settings.prefetch

    @property
    def is_on_trial(self) -> bool:
        """Whether processes were our own idea, and have yet to make a batch."""
        return self.is_paced and not self._has_delivered

    def begin(self) -> None:
        if self.is_paced and self._fetcher.is_pure and not self._keeps_workers:
            return
        reach = Reach(self._source)
        if not self.is_paced:
            self._start(self.settings.num_workers or 0, reach)
        elif self._method == "fork" or self._keeps_workers or not self._work_on_a_copy(reach):
            self._start(self._first_count, reach)

    def resume(self, fetcher: Fetcher, settings: Settings) -> bool:
        try:
            return super().resume(fetcher, settings)
        except WorkerDied:
            return False

    def adjust(self, batches_left: int) -> None:
        if not self.is_paced or self.obstacle:
            return
        wanted = self.pacer.wanted("processes", self.active)
        # A worker must have more work, done or still to come, than it costs to start.
        work_s = self.pacer.total_s + self.pacer.batch_s * batches_left
        start_s = _FORK_S if self._method == "fork" else _SPAWN_S
        worthwhile = min(wanted, batches_left, int(work_s / start_s))
        if self.pool is None:
            is_measured = self.pacer.total_s > _FORK_S  # the first batches are slow
            # A cost on the line must not start them over and over.
            if worthwhile and is_measured and work_s > 2 * start_s * 4**self._starts:
                self._starts += 1
                self._start(min(worthwhile, self._first_count), Reach(self._source))
        elif not self.pool.is_ready:
            self.pool.collect(0)
        elif worthwhile > len(self.pool):
            self._employ(min(worthwhile, self.pool.most_that_fit()))
        elif not wanted and self.active and not self._keeps_workers:
            self._keeps_workers = self._any_worker_says(worker.CHANGED)
            self.active = self.active if self._keeps_workers else 0

    def fetch_here(self, job: Job) -> Any:
        if self.pool is not None and not self.active:
            self.dismiss()
        return super().fetch_here(job)

    def obstacle_shown_by(self, error: BaseException) -> str:
        if not self.is_on_trial or self.settings.has_timeout or self.pool is None:
            return ""
        if isinstance(error, WorkerDied):
            return "" if self.pool.is_ready else "workers could not start"
        is_pickling = isinstance(error, PICKLING_ERRORS) and not raised_by_signal_handler(error)
        return "keys or batches cannot be pickled" if is_pickling else ""

    def dismiss(self, obstacle: str = "") -> None:
        super().dismiss(obstacle)
        if self._snapshot and not self._our_copy:
            self._seeder, self._snapshot = Seeder(self._snapshot.reach.generators), None

    def _take_up(self, fetcher: Fetcher) -> bool:
        self._epochs_served += 1
        if self.pool is not None and not self.pool.is_whole:
            return False
        if not self._our_copy:
            self._fetcher = fetcher
        return self.settings.persistent or not self._copies_are_stale()

    def _work_on_a_copy(self, reach: Reach) -> bool:
        """Where a process takes seconds to start, measure a small dataset on a copy of it."""
        if reach.count > _MOST_COPIED_OBJECTS or len(reach.tensors) > _MANY_TENSORS:
            return False
        if reach.data_bytes > _MOST_COPIED_BYTES or obstacle_to_processes(reach, self._method):
            return False
        shared = {id(tensor): tensor for tensor in reach.tensors if tensor.is_shared()}
        try:
            self._fetcher = Fetcher(copy.deepcopy(self._source, shared))
        except PICKLING_ERRORS:
            return False
        self._snapshot, self._our_copy = Snapshot(reach), Snapshot(Reach(self._fetcher.source))
        return True

    def _start(self, count: int, reach: Reach) -> None:
        if not self.is_paced:
            return self._start_pool(count, reach)
        self.obstacle = obstacle_to_processes(reach, self._method)
        try:
            if not self.obstacle:
                self._start_pool(count, reach)
        except (*PICKLING_ERRORS, OSError) as error:
            if raised_by_signal_handler(error):
                raise
            self.dismiss(f"workers could not start ({error})")

    def _start_pool(self, count: int, reach: Reach) -> None:
        assignment: Any = worker.Assignment(self._source, self.settings.worker_init_fn)
        if self._method == "fork":
            if len(reach.tensors) >= _MANY_TENSORS and reach.data_bytes >= _WORTH_COMPACTING_BYTES:
                compact(reach.tensors)
            self._snapshot = Snapshot(reach)
            assignment = assignment._replace(snapshot=self._snapshot)
        else:
            if self.is_paced:  # the script was written for a loader without workers
                assignment = assignment._replace(global_values=reach.global_values())
            assignment = DatasetPickler(assignment).packed()
            self._snapshot = Snapshot(reach)  # only now: packing resets the tensors' versions
        self._epochs_served = 0
        self.pool = ProcessPool(
            self._context,
            assignment,
            most=self.settings.num_workers or most_workers(self.pacer.cores),
            seed=self._seed,
            prefetch=self.settings.prefetch,
            in_turn=self.settings.in_order and not self.is_paced,
        )
        self._employ(count)

    def _copies_are_stale(self) -> bool:
        """torch's workers start each epoch from the parent's samples, and scripts rely on it."""
        if self._snapshot is None:
            return False
        if self._snapshot.changed():
            return True
        if self._epochs_served > 1:  # code that edited nothing in one epoch will not in the next
            return False
        if self._our_copy and self._our_copy.edited():
            return True
        return self.pool is not None and self._any_worker_says(worker.EDITED)

    def _any_worker_says(self, question: str) -> bool:
        answers = self.pool.ask(question)
        while not all(answer.done for answer in answers):
            self.pool.collect(1.0)
        return any(answer.batch or answer.error for answer in answers)
