"""The time before the first step is a large part of the run.

## What it measures
Time by line until the first step has ended, as a share of the whole run. Reported from 3 s and 10%
in the user's own lines; imports and compiling count from 15 s.

## Fix
Store what takes long in a form that loads quickly, such as a few large tensors, and reuse it.
"""

from collections.abc import Iterator

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.profile import Cost, Profile
from torchpace.analysis.units import duration
from torchpace.boot.torch_private import COMPILING
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import callee_name, finding, parts

_SHORTEST_S, _SHORTEST_FIXED_S = 3.0, 15.0
_SMALLEST_SHARE = 0.1


def check(job: Job) -> Iterator[Finding]:
    if job.source is None:
        return
    # A parent that prepares the data and then starts the ranks is part of their start-up.
    parents = {trainer.log.process.parent_pid for trainer in job.trainers}
    before = [p.loop for p in job.processes if p.pid in parents and p not in job.trainers]
    working = Profile.pooled([job.trainers[0].start_up, *before]).where(_is_not_waiting)
    whole_s = job.trainers[0].end_s + Profile.pooled(before).where(_is_not_waiting).seconds
    imports = working.where(lambda cost: cost.is_import)
    compiling = working.within(COMPILING)
    own = working.where(
        lambda cost: (
            cost.line
            and cost.phase in ("other", "data")
            and cost.stage != stages.EPOCH_START
            and not cost.is_import
        )
    )
    for what, profile, shortest_s, advice in (
        ("Preparing", own, _SHORTEST_S, _advice(own)),
        (
            "Importing",
            imports,
            _SHORTEST_FIXED_S,
            "Put the environment on a local disk, with .pyc files.",
        ),
        ("Compiling", compiling, _SHORTEST_FIXED_S, "Keep TORCHINDUCTOR_CACHE_DIR between runs."),
    ):
        share = profile.seconds / whole_s
        if profile.seconds >= shortest_s and share >= _SMALLEST_SHARE:
            yield finding(
                f"{what} takes {duration(profile.seconds)} before any step: {share:.0%} of the run",
                advice,
                share,
                profile.top_line,
                evidence=parts(profile.by(callee_name), whole_s) if profile is own else "",
            )


def _is_not_waiting(cost: Cost) -> bool:
    waits_for_child = cost.line is not None and "os.wait" in cost.line.source
    return not (
        waits_for_child or cost.within(("multiprocessing.", "subprocess", "torch.distributed"))
    )


def _advice(own: Profile) -> str:
    if own.within("torch.serialization", "load").seconds > 0.5 * own.seconds:
        return (
            "torch.load pays for each tensor. Save a few large ones, and map them:\n"
            "torch.save(torch.stack(images), path); torch.load(path, mmap=True)"
        )
    return "Do this once, save the result as tensors or .npy files, and load that on later runs."
