"""What runs in a worker process."""

import gc
import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data._utils import signal_handling
from torch.utils.data._utils import worker as torch_worker

from torchpace.data.fetching.collate import stack_in_private_memory
from torchpace.data.loading.fetcher import Fetcher, Source
from torchpace.data.loading.messages import Outbox
from torchpace.data.loading.obstacles import PICKLING_ERRORS
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.seeding import Seeder
from torchpace.data.loading.snapshot import Snapshot

READY = "ready"
FETCH, EDITED, CHANGED = "fetch", "edited", "changed"  # what the parent can ask
_GRACE_S = 1.0


class Assignment(NamedTuple):
    source: Source
    worker_init_fn: Callable[[int], None] | None
    snapshot: Snapshot | None = None  # the parent's, where a fork brings it along for nothing
    global_values: dict[tuple[str, str], Any] | None = None


def serve(connection: Any, assignment: Assignment, number: int, of: int, seed: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    signal_handling._set_worker_signal_handlers()
    gc.freeze()  # a collection would write to every page that we share with the parent
    torch.set_num_threads(1)
    stack_in_private_memory()
    requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    worker, outbox = _Worker(assignment, number, of, seed), Outbox(connection)
    try:
        outbox.send(outbox.prepare(None), READY)
        for request in iter(requests.get, None):
            freed, question = pickle.loads(request)
            outbox.free += freed
            started, started_cpu = time.perf_counter(), time.process_time()
            answer, failed = worker.answer(question, outbox)
            spent = time.perf_counter() - started, time.process_time() - started_cpu
            outbox.send(answer, (failed, *spent))
    except ConnectionError:  # the parent has gone
        pass


def _listen(connection: Any, requests: queue.SimpleQueue) -> None:
    """Reading always, so that the parent never blocks on us, and its end is noticed at once."""
    try:
        while True:
            requests.put(connection.recv_bytes())
    except (EOFError, OSError):
        requests.put(None)
    time.sleep(_GRACE_S)
    os._exit(0)


class _Worker:
    def __init__(self, assignment: Assignment, number: int, of: int, seed: int) -> None:
        source, self._initialise, snapshot, global_values = assignment
        if global_values:
            Reach(source).set_globals(global_values)
        self._number, self._source = number, source
        self._snapshot = snapshot or Snapshot(Reach(source))
        self._seeder = Seeder(self._snapshot.reach.generators)
        self._seeder.seed(seed + number)
        self._fetcher: Fetcher | None = None
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=number, num_workers=of, seed=seed + number, dataset=source.dataset
        )

    def answer(self, question: bytes, outbox: Outbox) -> tuple[Any, bool]:
        try:
            return outbox.prepare(self._answer(*pickle.loads(question))), False
        except Exception:  # noqa: BLE001 - the user's, to be raised again at its batch
            error = ExceptionWrapper(where=f"in DataLoader worker process {self._number}")
        try:
            return outbox.prepare(error), True
        except PICKLING_ERRORS:  # a class defined inside a function
            bases = error.exc_type.__mro__
            error.exc_type = next(base for base in bases if base.__module__ == "builtins")
            return outbox.prepare(error), True

    def _answer(self, kind: str, keys: Any, seed: int) -> Any:
        if kind != FETCH:
            return self._snapshot.edited() if kind == EDITED else self._snapshot.changed()
        if self._initialise:
            initialise, self._initialise = self._initialise, None
            initialise(self._number)
        self._fetcher = self._fetcher or Fetcher(self._source)
        self._seeder.seed(seed)
        return self._fetcher.fetch(keys, seed)
