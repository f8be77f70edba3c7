"""Share reading among processes, because JSON decoding holds the GIL."""

import contextlib
import gc
import itertools
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torchpace.trace.problem import TraceError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_PROCESSES = 8


@contextlib.contextmanager
def mapped(
    work: Callable[[Item], Result], items: Callable[[], Iterable[Item]], processes: int
) -> Iterator[Iterator[Result]]:
    """`map(work, items())`. Several processes start on it at once, and take turns.

    Each makes all the items for itself: reading a file again is cheaper than being sent it.
    """
    if processes < 2:
        yield map(work, items())
        return

    import multiprocessing

    count = min(processes, MAX_PROCESSES)
    with contextlib.ExitStack() as cleanup:
        receivers = []
        for turn in range(count):
            receiver, sender = multiprocessing.Pipe(duplex=False)
            helper = multiprocessing.Process(target=_help, args=(work, items, turn, count, sender))
            with sender:
                helper.start()
            receivers.append(cleanup.enter_context(receiver))
            cleanup.callback(helper.join)
            cleanup.callback(helper.kill)
        yield _in_order(receivers)


def _help(
    work: Callable[[Any], Any], items: Callable[[], Iterable], turn: int, count: int, sender: Any
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # A thread does the sending, so that work goes on while the parent is busy.
    outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    postman = threading.Thread(target=_send, args=(outbox, sender), daemon=True)
    postman.start()
    try:
        for item in itertools.islice(items(), turn, None, count):
            outbox.put(work(item))
    except TraceError as error:
        outbox.put(error)
    outbox.put(None)
    postman.join()


def _send(outbox: queue.SimpleQueue[Any], sender: Any) -> None:
    with contextlib.suppress(BrokenPipeError):
        for result in iter(outbox.get, None):
            sender.send(result)
        sender.send(None)


def _end_with_parent() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _in_order(receivers: list[Any]) -> Iterator[Any]:
    for receiver in itertools.cycle(receivers):
        try:
            result = receiver.recv()
        except (EOFError, OSError) as error:
            raise TraceError("could not be read: a reading process died") from error
        if result is None:
            return
        if isinstance(result, TraceError):
            raise result
        yield result
