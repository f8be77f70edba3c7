"""Steps get slower as the run goes on.

## What it measures
Step time in five parts of the run. When it rises through all of them, by a quarter or more, the
finding names the phase and line that grew, and what grew with them: a kept graph, a concatenation,
memory, threads or denormals. The share is the time beyond what the first steps' pace would take.
It needs at least 1.25 s of steps. On a busy GPU the first 100 are left out: the host runs ahead
until the queue of launches is full.

## Fix
Keep numbers and not graphs (`loss.item()`, `state.detach()`); collect in a list and join once.
"""

import itertools
import re
import statistics
from collections.abc import Iterator

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.process import Period, ProcessRun
from torchpace.analysis.units import duration, size
from torchpace.recording import notes, tallies
from torchpace.recording.schema import Frame
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

_PARTS = 5
_SMALLEST_RISE = 1.25
_LONG_RUN_S = 60
_BUSY_GPU, _QUEUED_STEPS = 0.7, 100


def check(job: Job) -> Iterator[Finding]:
    trainer = job.trainers[0]
    periods = trainer.periods
    if (job.gpu_utilization or 0) > _BUSY_GPU:
        before = itertools.accumulate((period.steps for period in periods), initial=0)
        periods = [period for period, steps in zip(periods, before) if steps >= _QUEUED_STEPS]
    if len(periods) < _PARTS:
        return
    cuts = [len(periods) * part // _PARTS for part in range(_PARTS + 1)]
    groups = [periods[start:end] for start, end in itertools.pairwise(cuts)]
    paces = [statistics.median(period.step_s for period in group) for group in groups]
    is_steady_rise = all(later > 0.97 * earlier for earlier, later in itertools.pairwise(paces))
    if not is_steady_rise or paces[-1] < _SMALLEST_RISE * paces[0] or paces[-2] < 1.1 * paces[0]:
        return
    early, late = (_per_step(trainer, group) for group in (groups[0], groups[-1]))
    rises = {key: seconds - early.get(key, 0) for key, seconds in late.items()}
    if not rises:
        return
    phase, line = grown = max(rises, key=lambda key: rises[key])
    # A busier machine slows every line alike; a cause in the script multiplies its own line.
    is_local = late[grown] > 2 * early.get(grown, 0) and rises[grown] > 0.6 * sum(rises.values())
    cause = _cause(job, trainer, phase, line)
    if not (is_local or cause or trainer.training_s > _LONG_RUN_S):
        return
    at_line = job.training.where(lambda cost: cost.line == line)
    first_s = min(paces[0], periods[0].step_s)
    lost_s = job.training.seconds - first_s * job.total_steps
    what, advice = cause or (
        "",
        "Look for something that this line adds to, or reads, on every step.",
    )
    yield finding(
        f"Steps slow from {duration(first_s)} to {duration(paces[-1])} as the run goes on{what}",
        advice,
        job.share(lost_s),
        line,
        evidence=f"this line grows by {duration(rises[grown])} a step, in the phase '{phase}'",
        explains=["kernel-time", "memory-growth", "denormals", "tiny-ops", "small-batch"],
        covers=at_line,
    )


def _per_step(trainer: ProcessRun, periods: list[Period]) -> dict[tuple[str, Frame | None], float]:
    windows = [window for period in periods for window in period.windows]
    steps = sum(period.steps for period in periods)
    groups = trainer.profile_of(windows).stage(stages.TRAINING).by(lambda c: (c.phase, c.line))
    return {key: profile.seconds / steps for key, profile in groups.items()}


def _cause(job: Job, trainer: ProcessRun, phase: str, line: Frame | None) -> tuple[str, str] | None:
    if line and re.search(r"\b(cat|concat|concatenate|[hv]?stack|np\.append)\(", line.source):
        return (
            ", copying an ever larger concatenation",
            "Append the parts to a list, and concatenate once, when the result is needed.",
        )
    if phase == "backward" and job.tally(tallies.KEPT_GRAPH).events:
        return (
            ", going back through an ever longer graph",
            "Drop retain_graph=True, and detach what steps carry over:\nstate = state.detach()",
        )
    if (trainer.used("thread_count") or 0) > 20:
        return ", as threads pile up", "Reuse one pool of threads, and close what each step opens."
    penalty = job.note(notes.DENORMAL_PENALTY)
    if penalty and penalty.number >= 2:
        return ", as denormal numbers build up", "torch.set_flush_denormal(True)"
    if (grown_bytes := trainer.used("memory_bytes") or 0) > 200e6:
        return (
            f", while memory grows by {size(grown_bytes)}",
            "Keep numbers and not tensors from each step: loss.item(), output.detach().",
        )
    return None
