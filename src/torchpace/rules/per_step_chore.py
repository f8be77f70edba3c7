"""Housekeeping inside the loop takes a large share: collection, caches, checkpoints or logs.

## What it measures
The sampled time of `gc.collect`, `empty_cache`, saving and copying models, plotting and logging;
the measured time of garbage collections that Python started itself, and repeated evaluation when
it takes 40% or more.

## Fix
Remove the call, or make it once an epoch or every few hundred steps.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.process import Total
from torchpace.analysis.profile import Cost, Profile
from torchpace.analysis.units import duration
from torchpace.recording import tallies
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding


class _Chore(NamedTuple):
    name: str
    source: str  # a pattern, for calls that leave no Python frame
    modules: tuple[str, ...]
    advice: str
    function: str = ""  # what the name of the function in those modules must contain


_RARELY = "Do it every few hundred steps, or once an epoch:\nif step % 500 == 0: ..."
_CHORES = (
    _Chore(
        "gc.collect()",
        r"\bgc\.collect\(",
        (),
        "Remove it: tensors are freed as soon as they are unused.",
    ),
    _Chore(
        "Emptying the GPU's cache",
        r"empty_cache\(",
        (),
        "Remove it: the next step allocates it all again.",
    ),
    _Chore(
        "Saving checkpoints",
        r"\b(torch|np|numpy)\.save\w*\(|\bpickle\.dump\(|\bsave_(file|pretrained)\(",
        ("torch.serialization", "safetensors", "lightning.pytorch.callbacks.model_checkpoint"),
        _RARELY,
        function="save",
    ),
    _Chore(
        "Copying the model", r"\bdeepcopy\(", (), "Copy once, then update it with load_state_dict."
    ),
    _Chore("Plotting", r"\bsave_image\(", ("matplotlib", "seaborn", "torchvision.utils"), _RARELY),
    _Chore(
        "Logging",
        r"^print\((?!.*\.(item|cpu|tolist)\()|\.to_csv\(|\bjson\.dump\(|\bos\.fsync\(",
        ("logging", "tqdm", "torch.utils.tensorboard", "tensorboardX", "wandb", "mlflow", "rich."),
        _RARELY,
    ),
)


_MOST_EVALUATION = 0.4


def check(job: Job) -> Iterator[Finding]:
    yield from _housekeeping(job)
    yield from _evaluation(job)


def _evaluation(job: Job) -> Iterator[Finding]:
    """Also where the model stays in train mode, and only the lack of a graph tells."""
    evaluating = job.loop.stage(stages.EVALUATION)
    unmarked_s = 0.0
    for model in job.models:
        calls, learning = (
            job.tally(name, model.number, stages.TRAINING)
            for name in (tallies.CALLS, tallies.CALLS_WITH_GRAPH)
        )
        others = Total(calls.events - learning.events, calls.total - learning.total)
        if (
            learning.events
            and others.total > 4 * learning.total
            and others.mean > learning.mean / 4
        ):
            unmarked_s += others.total
    share = job.share(evaluating.phase("forward").seconds + unmarked_s)
    rounds = sum(period.evaluation_s > 0 for period in job.trainers[0].periods)
    if share >= _MOST_EVALUATION and (unmarked_s or rounds > 2):
        forward = (job.training if unmarked_s > evaluating.seconds else evaluating).phase("forward")
        yield finding(
            f"Evaluating the model takes {share:.0%} of the time",
            "Evaluate less often, or on a fixed part of the validation set.",
            share,
            next(iter(forward.by(lambda cost: cost.model_caller)), None),
            explains=["kernel-time"],
            covers=Profile.pooled([forward, evaluating.phase("forward")]),
        )


def _housekeeping(job: Job) -> Iterator[Finding]:
    chores = job.loop.phase("other").by(_chore)
    for chore, profile in chores.items():
        share = job.share(profile.seconds)
        each = f"{duration(profile.seconds / job.total_steps)} a step" if job.total_steps else ""
        yield finding(
            f"{chore.name} takes {share:.0%} of the time",
            chore.advice,
            share,
            profile.top_line,
            evidence=each,
            explains=["kernel-time", "gpu-idle"],
            covers=profile,
        )
    asked_for_s = chores[_CHORES[0]].seconds if _CHORES[0] in chores else 0
    share = job.share((job.used("collection_s") or 0) - asked_for_s)
    if share > 0.1 and asked_for_s < 0.05 * job.loop.seconds:
        yield finding(
            f"Python's garbage collector takes {share:.0%} of the time",
            "gc.freeze() after the data is loaded keeps its objects out of every collection.",
            share,
            job.loop.top_line,
        )


def _chore(cost: Cost) -> _Chore | None:
    source = cost.line.source if cost.line else ""
    for chore in _CHORES:
        is_inside = any(
            frame.file.startswith(chore.modules) and chore.function in frame.function
            for frame in cost.callees
        )
        if is_inside or re.search(chore.source, source):
            return chore
    return None
