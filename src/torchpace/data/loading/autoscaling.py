"""An epoch under `workers="auto"`. torch cannot add workers to an iterator, so when more would
pay, the present ones finish their batches and a larger set takes over."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import psutil
import torch
from torch.utils import data

from torchpace.boot import torch_private
from torchpace.data.loading.autoscaler import WorkerAutoscaler
from torchpace.data.loading.processes import ProcessIterator, WorkerFetcher
from torchpace.data.loading.seeds import batch_seeds, seed_global_generators

_REVIEW_EVERY_S = 0.05
_SPARE_BYTES = 128 << 20  # for a worker's batches, and the pages that it has yet to touch


class AutoscalingIterator(torch_private.BaseLoaderIterator):
    def __init__(self, loader: data.DataLoader, autoscaler: WorkerAutoscaler) -> None:
        super().__init__(loader)
        self._autoscaler, self._in_earlier_epochs = autoscaler, 0
        self._tasks = _Tasks(self._sampler_iter, batch_seeds(self._base_seed, self._rank))
        self._loader = copy.copy(loader)
        vars(self._loader).update(
            sampler=self._tasks,
            batch_sampler=self._tasks if self._auto_collation else None,
            generator=torch.Generator().manual_seed(int(self._base_seed)),  # for workers' seeds
        )
        self._start_workers()

    def _reset(self, loader: data.DataLoader, first_iter: bool = False) -> None:
        self._in_earlier_epochs += self._num_yielded
        super()._reset(loader, first_iter)
        self._tasks.keys, self._tasks.is_paused, self._returned_at = self._sampler_iter, False, 0.0
        self._workers.begin_epoch(self._loader)

    def _start_workers(self) -> None:
        self._tasks.is_paused = False
        self._loader.num_workers = self._autoscaler.count
        self._started_at, self._returned_at = time.perf_counter(), 0.0
        self._reviewed_at = self._started_at
        self._workers = ProcessIterator(self._loader, _TimedFetcher)

    def _next_data(self) -> Any:
        if self._returned_at:
            self._autoscaler.note_step(time.perf_counter() - self._returned_at)
        try:
            batch, wall_s, cpu_s = self._workers.next_batch()
        except StopIteration:
            if not self._tasks.is_paused:
                raise
            self._workers.close()
            self._start_workers()
            return self._next_data()
        now = time.perf_counter()
        if self._started_at and not self._returned_at:
            self._autoscaler.note_start(now - self._started_at - wall_s)
        self._started_at = 0.0
        self._autoscaler.note_batch(wall_s, cpu_s)
        if now - self._reviewed_at > _REVIEW_EVERY_S and not self._tasks.is_paused:
            self._reviewed_at = now
            self._tasks.is_paused = self._autoscaler.grow(self._batches_left(), self._most_that_fit)
        self._returned_at = time.perf_counter()
        return batch

    def _batches_left(self) -> int:
        """For new workers. Where the end is not known, as many again as there have been."""
        try:
            in_this_epoch = len(self) - self._num_yielded - self._workers.batches_under_way
        except (TypeError, NotImplementedError):
            in_this_epoch = self._num_yielded
        return in_this_epoch + self._in_earlier_epochs  # only persistent workers have those

    def _most_that_fit(self) -> int:
        """Workers like the first, within half of the memory that is free."""
        pids = self._workers.pids
        try:
            each_bytes = psutil.Process(pids[0]).memory_full_info().uss
            free_bytes = psutil.virtual_memory().available
        except (psutil.Error, OSError):
            return 2 * len(pids)
        return len(pids) + free_bytes // 2 // (each_bytes + _SPARE_BYTES)


class _Tasks:
    """The sampler as the workers' iterator sees it: each batch's keys with its seed."""

    def __init__(self, keys: Iterator[Any], seeds: Iterator[int]) -> None:
        self.keys, self._seeds, self.is_paused = keys, seeds, False

    def __iter__(self) -> "_Tasks":
        return self

    def __next__(self) -> tuple[Any, int]:
        if self.is_paused:
            raise StopIteration
        return next(self.keys), next(self._seeds)


class _TimedFetcher(WorkerFetcher):
    def make(self, keys: tuple[Any, int]) -> tuple[Any, float, float]:
        keys, seed = keys
        seed_global_generators(seed)
        started, started_cpu = time.perf_counter(), time.process_time()
        batch = super().make(keys)
        return batch, time.perf_counter() - started, time.process_time() - started_cpu
