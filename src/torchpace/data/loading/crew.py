"""Whatever makes a loader's batches, and lasts across epochs. This one uses threads, or none."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from torchpace.data.loading.autoscaler import WorkerAutoscaler, cores_for_loading
from torchpace.data.loading.fetcher import Fetcher
from torchpace.data.loading.job import Job
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.seeding import Seeder, drop_spare_normal
from torchpace.data.loading.threads import ThreadPool

_FIRST_WORKERS = 2
_LEFTOVERS_S = 2.0


class Settings(NamedTuple):
    """What the user chose. A crew serves only while these stay the same."""

    num_workers: int | None  # None: ours to choose
    prefetch: int
    context: Any
    worker_init_fn: Callable[[int], None] | None
    persistent: bool
    in_order: bool
    has_timeout: bool


class Crew:
    names = "thread", "threads"

    def __init__(self, fetcher: Fetcher, settings: Settings, seed: int) -> None:
        self.settings, self.pacer = settings, WorkerAutoscaler(cores_for_loading())
        self.pool: Any = None
        self.active = 0  # workers in use; a pool may have more
        self.obstacle = ""
        self._source, self._fetcher, self._seed = fetcher.source, fetcher, seed
        self._owner = os.getpid()
        self._seeder: Seeder | None = None
        self._first_count = min(settings.num_workers or _FIRST_WORKERS, self.pacer.cores)
        self._inline_s = 0.0
        self._has_delivered = False

    def __str__(self) -> str:
        if self.active:
            return f"{self.active} {self.names[self.active > 1]}"
        return "no workers" + (f": {self.obstacle}" if self.obstacle else "")

    @property
    def is_paced(self) -> bool:
        """Whether the number of workers is ours to choose."""
        return self.settings.num_workers != 0 and self._source.collation.workers == "auto"

    @property
    def capacity(self) -> int:
        """How many batches may be under way."""
        return self.active * self.settings.prefetch

    @property
    def is_on_trial(self) -> bool:
        return False

    def begin(self) -> None:
        if not self.is_paced:
            self._employ(self.settings.num_workers or 0)
        elif self._fetcher.reads_files or self.settings.has_timeout:
            self._employ(self._first_count)

    def resume(self, fetcher: Fetcher, settings: Settings) -> bool:
        """Get ready for another epoch, or say that this crew cannot serve it."""
        same_source = all(ours is theirs for ours, theirs in zip(self._source, fetcher.source))
        if not same_source or (self._owner, self.settings) != (os.getpid(), settings):
            return False
        kinds = {(each.is_compiled, each.is_pure) for each in (self._fetcher, fetcher)}
        if len(kinds) > 1 or not self._finish_leftovers():
            return False
        return self._take_up(fetcher)

    def adjust(self, batches_left: int) -> None:
        if self.is_paced:
            wanted = self.pacer.wanted("threads", self.active)
            wanted = max(wanted, self.active) if self.settings.has_timeout else wanted
            self._employ(min(wanted, self.settings.num_workers or wanted))

    def fetch_here(self, job: Job) -> Any:
        fetcher = self._fetcher
        if not fetcher.is_pure and self._seeder is None:
            self._seeder = Seeder(Reach(fetcher.source).generators)
        started, started_cpu = time.perf_counter(), time.thread_time()
        if fetcher.is_pure or self._seeder is None:
            batch = fetcher.fetch(job.keys, job.seed)
        else:
            batch = self._seeder.call(job.seed, fetcher.fetch, job.keys, job.seed)
        wall_s = time.perf_counter() - started
        self._inline_s += wall_s
        self.pacer.note_batch(wall_s, time.thread_time() - started_cpu)
        return batch

    def note_delivery(self, job: Job) -> None:
        self._has_delivered = True
        if not self._fetcher.is_pure:
            drop_spare_normal()
        self.pacer.note_batch(job.wall_s, job.cpu_s)

    def obstacle_shown_by(self, error: BaseException) -> str:
        """Why to do without workers after `error` from the pool; empty if it must be raised."""
        return ""

    def dismiss(self, obstacle: str = "") -> None:
        if self.pool is not None:
            self.pool.close()
        self.pool, self.active, self.obstacle = None, 0, obstacle

    def _take_up(self, fetcher: Fetcher) -> bool:
        self._fetcher = fetcher
        if self.pool is not None:
            self.pool.fetcher = fetcher
        return True

    def _employ(self, count: int) -> None:
        if count and self.pool is None:
            self.pool = ThreadPool(self._fetcher)
        if count:
            self.pool.grow(count)
        self.active = count

    def _finish_leftovers(self) -> bool:
        """The batches that were under way at a `break`."""
        deadline = time.monotonic() + _LEFTOVERS_S
        while self.pool is not None and self.pool.is_busy:
            if time.monotonic() > deadline:
                return False
            self.pool.collect(0.1)
        return True
