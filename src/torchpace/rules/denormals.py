"""Numbers too small for the CPU's fast path have built up in the weights or gradients.

## What it measures
The denormal share of values sampled from the weights and gradients, and how much slower a small
matrix product of such numbers runs on this CPU. Some CPUs have no penalty, and get no finding.

## Fix
`torch.set_flush_denormal(True)` at the top of the script. Values below 1e-38 become zero.
"""

from collections.abc import Iterator

from torchpace.analysis.job import Job
from torchpace.recording import notes, tallies
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding


def check(job: Job) -> Iterator[Finding]:
    penalty = job.note(notes.DENORMAL_PENALTY)
    if penalty is None or penalty.number < 2:
        return
    denormal = job.tally(tallies.DENORMALS).mean
    arithmetic = job.loop.phase("forward", "backward", "optimizer")
    slowed = 1 - 1 / (1 + denormal * (penalty.number - 1))
    share = job.share((arithmetic.seconds - (arithmetic.interpreter_s or 0)) * slowed)
    yield finding(
        f"{denormal:.0%} of the numbers are denormal, and cost up to {share:.0%} of the time",
        "torch.set_flush_denormal(True), before the first operator runs",
        share,
        arithmetic.top_line,
        evidence=f"arithmetic on them is {penalty.number:.0f}x slower on this CPU",
    )
