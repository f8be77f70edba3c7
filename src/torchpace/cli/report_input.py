"""From the path that `view` or `diff` was given to what the report is about."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torchpace.analysis import units
from torchpace.cli.failure import Failure
from torchpace.machine.cores import available_cores
from torchpace.recording.reader import BadRecording, is_recording, read_recording
from torchpace.report.gathering import gather, unpacked_bytes
from torchpace.trace.files import TraceFile, find_traces

if TYPE_CHECKING:
    from torchpace.report.contents import Contents

WORTH_A_PROGRESS_BAR_BYTES = 200 << 20


def load(path: Path, *, with_detail: bool = False, timeline_spans: int = 0) -> Contents:
    path = path.expanduser()
    if not os.path.exists(path):
        raise Failure(f"{path} does not exist")
    try:
        recording = read_recording(path) if is_recording(path) else None
    except BadRecording as error:
        raise Failure(str(error)) from error
    files = [
        file for root in (recording.folders if recording else [path]) for file in find_traces(root)
    ]
    if not files and not recording:
        raise Failure(f"{path} holds no recording and no profiler trace")

    gc.disable()  # millions of objects come and go, and none is in a cycle
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads for nothing
    with _progress_bar(files) as on_progress:
        gathered = gather(
            files,
            with_detail=with_detail,
            timeline_spans=timeline_spans,
            processes=available_cores(),
            on_progress=on_progress,
        )
    problems = [units.printable(f"{file} {cause}") for file, cause in gathered.problems]
    if not gathered.traces and not recording:
        raise Failure("\n".join(problems))
    for problem in problems:
        print(f"torchpace: {problem}", file=sys.stderr)

    from torchpace.analysis.job import Job
    from torchpace.report import contents
    from torchpace.rules.engine.diagnosis import diagnose

    if recording:
        job = Job(recording)
        return contents.of_recording(job, diagnose(job), gathered)
    return contents.of_traces(units.printable(path.resolve().name), gathered)


@contextlib.contextmanager
def _progress_bar(files: list[TraceFile]) -> Iterator[Callable[[float], None]]:
    if sum(map(unpacked_bytes, files)) < WORTH_A_PROGRESS_BAR_BYTES:
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # No refresh thread: the readers may be forked while the bar is up.
    console = Console(stderr=True)
    with Progress(console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("Reading")

        def show(share: float) -> None:
            if (percent := int(100 * share)) != bar.tasks[0].completed:
                doing = "Reading" if percent < 100 else "Measuring"
                bar.update(task, completed=percent, description=doing, refresh=True)

        yield show
