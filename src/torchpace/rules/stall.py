"""Every process of the job is blocked.

## What it measures
Each live process has stood at one line for 5 s without using the CPU, or inside a collective. It
is reported while the job still hangs, with the line at which each process waits. A process that
sleeps, reads input, or waits for a download or another program is not stalled.

## Fix
Give each blocking `get` a timeout or an end marker, and have all ranks make the same collectives.
"""

import re
from collections.abc import Iterator

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.process import ProcessRun
from torchpace.analysis.profile import Cost
from torchpace.recording import notes
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

_WAITS_FOR_OUTSIDE = ("pdb", "bdb", "cmd", "subprocess", "ssl", "http.", "urllib", "getpass", "ipy")
_MEANS_TO_WAIT = re.compile(r"\b(sleep|input|system|breakpoint|show)\(|stdin")
_MOST_SHOWN = 8


def check(job: Job) -> Iterator[Finding]:
    latest = max(process.log.process.started_at + process.end_s for process in job.processes)
    waits = {}
    for process in job.processes:
        cost = blocked_at(process)
        is_silent = process.log.process.started_at + process.end_s < latest - 4
        if cost:
            waits[process] = cost
        elif not (process.has_ended or is_silent or process.is_loader_worker):
            return
    lines = [cost.line for process, cost in waits.items() if process in job.trainers and cost.line]
    if not any(process in job.trainers for process in waits) or any(
        map(_is_deliberate, waits.values())
    ):
        return
    places = [
        f"{process.role} {process.pid} waits at "
        f"{job.shown(cost.line.file)}:{cost.line.line}  {cost.line.source}"
        for process, cost in waits.items()
        if cost.line
    ]
    in_collective = any(cost.phase in ("communication", "backward") for cost in waits.values())
    yield finding(
        "The job hangs: every process is blocked",
        "Every rank must make the same collectives in the same order, and the same number of steps."
        if in_collective
        else "Nothing is left to wake them. Put an end marker on the queue for each worker, or "
        "use get(timeout=...).",
        None,
        lines[0] if lines else None,
        evidence="\n".join(places[:_MOST_SHOWN]),
        explains=[
            "hot-line",
            "communication",
            "straggler",
            "slowdown",
            "slow-samples",
            "worker-count",
        ],
        is_urgent=True,
    )


def blocked_at(process: ProcessRun) -> Cost | None:
    """Where the process was blocked when it was last heard from, or when it was interrupted."""
    blocked, unblocked = process.note(notes.BLOCKED), process.note(notes.UNBLOCKED)
    if blocked is None or (unblocked and blocked.time_s < unblocked.time_s < process.end_s - 1):
        return None
    stack = process.log.stack(int(blocked.number))
    cost = Cost(stack, stages.TRAINING, stages.phase_of(stack), 0, 0, None)
    ended = process.note(notes.ENDED)
    if ended and not ended.text and not process.log.process.forked and unblocked:
        return None  # it woke up and finished
    return cost if not blocked.text or cost.phase == "communication" else None


def _is_deliberate(cost: Cost) -> bool:
    if cost.within("multiprocessing.process", "start"):
        return True  # a spawned child reads its arguments only after its imports
    return cost.within(_WAITS_FOR_OUTSIDE) or bool(
        cost.line and _MEANS_TO_WAIT.search(cost.line.source)
    )
