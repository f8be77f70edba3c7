"""One epoch of `torchpace.DataLoader`."""

import math
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.utils import data
from torch.utils.data import dataloader
from torch.utils.data._utils import pin_memory as pinning
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchpace.data.loading.autoscaler import most_workers
from torchpace.data.loading.crew import Crew, Settings
from torchpace.data.loading.fetcher import Fetcher, Source
from torchpace.data.loading.job import Job
from torchpace.data.loading.process_crew import new_crew
from torchpace.data.loading.seeding import batch_seed

_ADJUST_EVERY_S = 0.01
_SAMPLERS_WITHOUT_FEEDBACK = ("torch.", "accelerate.", "lightning", "pytorch_lightning.")


class Unset(int):
    """The default `num_workers`. It equals torch's 0, but leaves the count to us."""


class Rest:
    """Where a loader keeps its crew between epochs. An iterator takes it away while it runs, so
    two iterators never share one."""

    def __init__(self) -> None:
        self.crews: deque[Crew] = deque(maxlen=1)
        self.latest: Callable[[], Crew | None] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return Rest, ()


class Epoch(_BaseDataLoaderIter):
    _crew: Crew | None = None

    def __init__(self, loader: data.DataLoader) -> None:
        super().__init__(loader)
        self._rest: Rest = vars(loader).setdefault("_torchpace_rest", Rest())
        self._epoch = 0
        self._pinner: ThreadPoolExecutor | None = None
        self._prepare(loader)

    def _reset(self, loader: data.DataLoader, first_iter: bool = False) -> None:
        self._release()
        super()._reset(loader, first_iter)
        self._epoch += 1
        self._prepare(loader)

    def _prepare(self, loader: Any) -> None:
        self._source = Source(self._dataset, loader.collate_fn, self._auto_collation)
        self._settings = Settings(
            num_workers=None if isinstance(loader.num_workers, Unset) else loader.num_workers,
            prefetch=2 if loader.prefetch_factor is None else loader.prefetch_factor,
            context=loader.multiprocessing_context,
            worker_init_fn=loader.worker_init_fn,
            persistent=loader.persistent_workers,
            in_order=getattr(loader, "in_order", True),
            has_timeout=self._timeout > 0,
        )
        if self._settings.num_workers == 0 and self._timeout:
            raise AssertionError("timeout needs workers, and num_workers is 0")
        if self._settings.prefetch == 0:
            raise AssertionError("prefetch_factor must be greater than 0")
        self._waiting: deque[Job] = deque()  # drawn from the sampler
        self._under_way: deque[Job] = deque()  # with a worker; all earlier than those waiting
        self._drawn, self._sampler_ended = 0, False
        self._sampler_error: Exception | None = None
        self._returned_at = self._adjusted_at = 0.0

    def __next__(self) -> Any:
        # torch's opens a profiler range, which costs as much as a small batch.
        wrapped = _BaseDataLoaderIter.__next__.__code__.co_filename != dataloader.__file__
        if wrapped or torch.autograd._profiler_enabled():
            return super().__next__()
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    def _next_data(self) -> Any:
        if self._sampler_ended and not self._waiting and not self._under_way:
            error, self._sampler_error = self._sampler_error, None
            raise error or StopIteration
        now = time.perf_counter()
        crew = self._crew or self._take_crew()
        if self._returned_at:
            crew.pacer.note_step(now - self._returned_at)
        self._draw(self._read_ahead + 1)
        try:
            if self._waiting or self._under_way:
                return self._next_batch(crew, now)
            return self._next_data()
        finally:
            if self._sampler_ended and not self._waiting and not self._under_way:
                self._release()
            self._returned_at = time.perf_counter()

    def _next_batch(self, crew: Crew, now: float) -> Any:
        try:
            job = self._from_a_worker(crew, now)
        except BaseException as error:
            obstacle = crew.obstacle_shown_by(error)
            self._take_back(crew, obstacle)  # a pipe may be in the middle of a message
            if not obstacle:
                self._crew = None  # any further `next` starts new workers, at the same batch
                raise
            job = None
        if job is None:
            return self._pinned(crew.fetch_here(self._waiting.popleft()))
        if job.error is None:
            crew.note_delivery(job)
            return job.pinning.result() if job.pinning else job.batch
        if crew.is_on_trial:  # it may need CUDA, say, or give what cannot be pickled
            batch = crew.fetch_here(job)
            self._take_back(crew, "the dataset fails in a worker")
            return self._pinned(batch)
        raise job.error if isinstance(job.error, BaseException) else job.error.reraise()

    def _from_a_worker(self, crew: Crew, now: float) -> Job | None:
        """The next finished job; None when the next one is ours to do."""
        if now - self._adjusted_at > _ADJUST_EVERY_S:
            self._adjusted_at = now
            crew.adjust(self._batches_left)
        self._hand_out(crew)
        if not self._under_way:
            return None
        deadline = time.monotonic() + (self._timeout or math.inf)
        while (job := self._finished_job()) is None:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
            crew.pool.collect(left_s)
        if self._pin_memory:
            self._pin_in_background(crew)
        self._under_way.remove(job)
        self._hand_out(crew)
        return job

    def _finished_job(self) -> Job | None:
        if self._settings.in_order:
            return self._under_way[0] if self._under_way[0].done else None
        return next((job for job in self._under_way if job.done), None)

    def _draw(self, depth: int) -> None:
        while not self._sampler_ended and len(self._waiting) + len(self._under_way) < depth:
            try:
                keys = self._next_index()
            except StopIteration:
                self._sampler_ended = True
            except Exception as error:  # noqa: BLE001 - raised again after the batches before it
                self._sampler_ended, self._sampler_error = True, error
            else:
                seed = batch_seed(int(self._base_seed), self._epoch, self._rank, self._drawn)
                keys = keys[:] if type(keys) is list else keys  # a sampler may reuse its list
                self._waiting.append(Job(self._drawn, keys, seed))
                self._drawn += 1

    def _hand_out(self, crew: Crew) -> None:
        while self._waiting and len(self._under_way) < crew.capacity:
            crew.pool.submit(self._waiting[0])
            self._under_way.append(self._waiting.popleft())

    @property
    def _batches_left(self) -> int:
        try:
            return len(self) - self._num_yielded
        except (TypeError, NotImplementedError):
            return len(self._waiting)

    def _pinned(self, batch: Any) -> Any:
        return pinning.pin_memory(batch, self._pin_memory_device) if self._pin_memory else batch

    def _pin_in_background(self, crew: Crew) -> None:
        if self._pinner is None:
            device = torch.accelerator.current_device_index()
            self._pinner = ThreadPoolExecutor(1, "", torch.accelerator.set_device_index, (device,))
        crew.pool.collect(0)
        for job in self._under_way:
            if job.done and job.error is None and not job.pinning:
                job.pinning = self._pinner.submit(self._pinned, job.batch)

    def _take_crew(self) -> Crew:
        fetcher = Fetcher(self._source)
        crew = self._rest.crews.pop() if self._rest.crews else None
        if crew is None or not crew.resume(fetcher, self._settings):
            if crew:
                crew.dismiss()
            crew = new_crew(fetcher, self._settings, int(self._base_seed))
        # Fixed, so that a sampler's own draws fall at the same steps however many workers run.
        count, cores = self._settings.num_workers, crew.pacer.cores
        if count is None:
            count = cores if _may_follow_training(self._index_sampler) else most_workers(cores)
        self._read_ahead = count * self._settings.prefetch
        self._crew, self._rest.latest = crew, weakref.ref(crew)
        return crew

    def _take_back(self, crew: Crew, obstacle: str) -> None:
        crew.dismiss(obstacle)
        jobs, self._under_way = self._under_way, deque()
        self._waiting.extendleft(Job(job.number, job.keys, job.seed) for job in reversed(jobs))

    def _release(self) -> None:
        crew, self._crew = self._crew, None
        if crew:
            self._rest.crews.append(crew)

    __del__ = _release


def _may_follow_training(sampler: Any) -> bool:
    """A sampler of the user's own may want to see recent losses, so is not read far ahead."""
    while sampler is not None:
        if not type(sampler).__module__.startswith(_SAMPLERS_WITHOUT_FEEDBACK):
            return not isinstance(sampler, list | range)
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return False
