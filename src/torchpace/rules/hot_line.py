"""A line of the user's takes a large share, outside the model's own arithmetic.

## What it measures
Sampled time by line, from 12%, when no other rule accounts for it. The lines of one inner loop
count together. A line inside `forward` counts only if it takes clearly longer than the whole
backward pass, which arithmetic does not. An unfused optimizer over millions of weights counts too.

## Fix
Move the work out of the loop, do it less often, or do it on whole tensors.
"""

import re
from collections.abc import Iterator

from torchpace.analysis.job import Job
from torchpace.analysis.profile import Cost, Profile
from torchpace.boot.torch_private import COMPILERS
from torchpace.recording import notes
from torchpace.recording.schema import Loader
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import callee_name, finding, parts

_SMALLEST_SHARE = 0.12
_MANY_WEIGHTS = 5e6
_FUSABLE = ("Adam", "AdamW", "Adagrad")


def check(job: Job) -> Iterator[Finding]:
    yield from _lines(job)
    optimizer, stepping = job.note(notes.OPTIMIZER), job.loop.phase("optimizer")
    if job.gpu or optimizer is None or optimizer.text not in _FUSABLE:
        return
    if optimizer.number >= _MANY_WEIGHTS:
        share = job.share(stepping.seconds)
        yield finding(
            f"Unfused {optimizer.text} over {optimizer.number / 1e6:.0f} million weights "
            f"takes {share:.0%} of the time",
            f"{job.run_command}\nOr: torch.optim.{optimizer.text}(..., fused=True)",
            share,
            stepping.top_line,
        )


def _lines(job: Job) -> Iterator[Finding]:
    backward_s = job.loop.phase("backward").seconds
    phases = ("other", "forward") if job.records(Loader) else ("other", "forward", "data")
    candidates = job.loop.phase(*phases).where(_is_own_work)
    step_loops = {
        (frame.file, frame.loop_line)
        for cost in job.loop.where(lambda cost: not _is_own_work(cost)).costs
        for frame in cost.stack
    }

    def place(cost: Cost) -> tuple[str, int] | None:
        line = cost.line
        if line is None:
            return None
        is_inner_loop = line.loop_line and (line.file, line.loop_line) not in step_loops
        return line.file, line.loop_line if is_inner_loop else line.line

    for profile in candidates.by(place).values():
        share, line = job.share(profile.seconds), profile.top_line
        if job.gpu_utilization is not None:
            share = min(share, 1 - job.gpu_utilization)  # waiting for a busy GPU costs nothing
        if share < _SMALLEST_SHARE:
            return
        in_model = profile.phase("forward").seconds > 0.5 * profile.seconds
        may_be_arithmetic = (in_model or not job.models) and not _is_plainly_not_torch(profile)
        if may_be_arithmetic and (
            profile.seconds < 1.5 * backward_s or (in_model and not backward_s)
        ):
            continue
        is_loop = len(profile.by_line()) > 1
        yield finding(
            f"This {'loop' if is_loop else 'line'} takes {share:.0%} of the time",
            _advice(job, profile),
            share,
            line,
            evidence=parts(profile.by(callee_name), job.loop.seconds),
            explains=["gpu-idle", "kernel-time", "small-batch"],
        )


def _is_own_work(cost: Cost) -> bool:
    """Not a layer, a gradient, an optimizer, or the engine of a training framework."""
    frameworks = ("lightning", "pytorch_lightning", "transformers", "accelerate")
    arithmetic = ("torch.nn.modules", "torch.nn.functional", "torch.optim", "torch.autograd")
    compiled = (*COMPILERS, "torch.utils.data")
    is_backward = cost.phase in ("backward", "optimizer", "communication")
    return not is_backward and not any(
        frame.file.startswith(frameworks + arithmetic + compiled) for frame in cost.callees
    )


def _is_plainly_not_torch(profile: Profile) -> bool:
    def is_foreign(cost: Cost) -> bool:
        if cost.callees:
            return not cost.callees[0].file.startswith(("torch", "einops", "timm"))
        return bool(cost.line and re.search(r"\bsleep\(|\b(np|numpy)\.", cost.line.source))

    in_python = (profile.interpreter_s or 0) > 0.9 * profile.seconds
    return in_python or profile.where(is_foreign).seconds > 0.5 * profile.seconds


def _advice(job: Job, profile: Profile) -> str:
    if profile.within(("threading", "queue", "concurrent.futures")).seconds > 0.5 * profile.seconds:
        busiest = job.trainers[0].other_threads.top_line
        where = f", which is busiest at {job.shown(busiest.file)}:{busiest.line}" if busiest else ""
        return f"It waits for another thread{where}. Make that work faster, or start it earlier."
    if profile.within("torchvision.transforms").seconds > 0.5 * profile.seconds:
        return f"{job.run_command}\nOr, on a whole batch: torchpace.batched(transform)(images)"
    if (profile.interpreter_s or 0) > 0.6 * profile.seconds:
        return (
            "It runs in the Python interpreter. Do it on whole tensors, or once outside the loop."
        )
    return "Do it once outside the loop, less often, or in the background."
