"""Evaluation builds an autograd graph that nothing uses.

## What it measures
The time of model calls whose output requires a gradient, in passes where no backward follows. That
is a bound: without the graph the calls keep no activations and run faster, but they still run.

## Fix
Evaluate under `torch.no_grad()` or `torch.inference_mode()`.
"""

from collections.abc import Iterator

from torchpace.analysis import profile as stages
from torchpace.analysis.job import Job
from torchpace.analysis.units import counted
from torchpace.recording import schema, tallies
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding


def check(job: Job) -> Iterator[Finding]:
    stage = stages.EVALUATION if (job.source or 0) >= schema.BACKWARD else stages.TRAINING
    if any(trainer.marks(schema.BACKWARD) for trainer in job.trainers) and stage == stages.TRAINING:
        return
    if job.loop.stage(stage).phase("backward").seconds > 0.1 * job.loop.stage(stage).seconds:
        return  # gradients of the input, as for saliency or attacks
    calls = job.tally(tallies.CALLS_WITH_GRAPH, stage=stage)
    forward = job.loop.stage(stage).phase("forward")
    share = job.share(min(calls.total, forward.seconds))
    callers = forward.by(lambda cost: cost.model_caller)
    yield finding(
        f"Forward passes that build a graph which nothing uses take {share:.0%} of the time",
        "with torch.no_grad():    # around the evaluation loop",
        share,
        next(iter(callers), None),
        evidence=f"{counted(calls.events, 'call')} with autograd on and no backward",
    )
