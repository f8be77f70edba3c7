"""Read and measure trace files, on several cores where that pays.

NumPy is imported late on purpose: helper processes are already decoding while it loads.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from torchpace.trace.files import TraceFile
from torchpace.trace.parallel import MAX_PROCESSES, batches
from torchpace.trace.problem import TraceError

if TYPE_CHECKING:
    from torchpace.analysis.traces.summary import Measured

TIMELINE_SPANS = 2_000_000  # in one page, shared among its traces
TYPICAL_PACKING = 15
WORTH_SHARING_BYTES = 12 << 20
SMALL_FILE_BYTES = 256 << 20  # several of these may be in memory at once


class Problem(NamedTuple):
    file: str
    cause: str


class Gathered(NamedTuple):
    traces: list[Measured]
    problems: list[Problem]


def gather(
    files: Sequence[TraceFile],
    *,
    with_detail: bool = False,
    timeline_spans: int = 0,
    processes: int = 1,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Gathered:
    sizes = [unpacked_bytes(file) for file in files]
    spans_each = -(-timeline_spans // max(len(files), 1))
    measure = functools.partial(_measure, with_detail=with_detail, timeline_spans=spans_each)
    total, done = max(sum(sizes), 1), 0

    def one_by_one() -> Iterator[Measured | Problem]:
        for file, size in zip(files, sizes):
            yield measure(
                file,
                processes if size > WORTH_SHARING_BYTES else 1,
                lambda share, size=size: on_progress((done + share * size) / total),
            )

    gathered = Gathered([], [])
    with contextlib.ExitStack() as stack:
        results = one_by_one()
        is_many = len(files) >= 2 * processes > 2 and total > WORTH_SHARING_BYTES
        if is_many and max(sizes) < SMALL_FILE_BYTES:
            from concurrent.futures import ProcessPoolExecutor

            pool = ProcessPoolExecutor(min(processes, MAX_PROCESSES))
            stack.callback(pool.shutdown, cancel_futures=True)
            results = pool.map(measure, files)
        for result, size in zip(results, sizes):
            if isinstance(result, Problem):
                gathered.problems.append(result)
            else:
                gathered.traces.append(result)
            done += size
            on_progress(done / total)
    return gathered


def unpacked_bytes(file: TraceFile) -> int:
    """A guess, good enough to plan by."""
    with contextlib.suppress(OSError):
        return file.path.stat().st_size * (TYPICAL_PACKING if file.path.suffix == ".gz" else 1)
    return 0


def _measure(
    file: TraceFile,
    processes: int = 1,
    on_progress: Callable[[float], None] | None = None,
    *,
    with_detail: bool,
    timeline_spans: int,
) -> Measured | Problem:
    try:
        with batches(file.path, processes) as stream:
            from torchpace.analysis.traces.summary import measure_trace
            from torchpace.trace.reader import join

            trace = join(stream, on_progress)
        return measure_trace(trace, file, with_detail=with_detail, timeline_spans=timeline_spans)
    except TraceError as error:
        return Problem(file.shown_path, str(error))
    except MemoryError:
        return Problem(file.shown_path, "needs more memory than this machine has free")
