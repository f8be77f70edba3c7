"""Share the pieces of a large trace among processes; JSON decoding holds the GIL."""

import contextlib
import gc
import itertools
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchpace.trace.batch import Batch, to_batch
from torchpace.trace.pieces import pieces
from torchpace.trace.problem import TraceError

MAX_PROCESSES = 8


@contextlib.contextmanager
def batches(path: Path, processes: int = 1) -> Iterator[Iterator[Batch]]:
    """The file's batches in order. With several processes, work on them starts at once."""
    if processes < 2:
        yield map(to_batch, pieces(path))
        return

    import multiprocessing

    count = min(processes, MAX_PROCESSES)
    queues: list[Any] = [multiprocessing.Queue(256) for _ in range(count)]
    helpers = [
        multiprocessing.Process(target=_help, args=(path, turn, count, queue), daemon=True)
        for turn, queue in enumerate(queues)
    ]
    for helper in helpers:
        helper.start()
    try:
        yield _in_order(helpers, queues)
    finally:
        for helper in helpers:
            helper.kill()
        for helper in helpers:
            helper.join()


def _help(path: Path, turn: int, count: int, queue: Any) -> None:
    """Every helper reads the whole file, which is cheaper than being sent its pieces."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    try:
        for piece in itertools.islice(pieces(path), turn, None, count):
            queue.put(to_batch(piece))
        queue.put(None)
    except TraceError as error:
        queue.put(error)


def _in_order(helpers: list[Any], queues: list[Any]) -> Iterator[Batch]:
    from queue import Empty

    for helper, queue in itertools.cycle(zip(helpers, queues)):
        while True:
            try:
                result = queue.get(timeout=1)
                break
            except Empty:
                if helper.exitcode:
                    raise TraceError("could not be read: a reading process was killed") from None
        if result is None:
            return
        if isinstance(result, TraceError):
            raise result
        yield result
