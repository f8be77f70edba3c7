"""What a change gains: a confidence interval from pairs of trials, and when it has paid back.

A pair is two fresh processes, so the interval covers what differs from one start to the next as
well as what differs from step to step. It is Student's, on the logarithms of the pairs' ratios.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from torchpace.tune.results import Attempt, Gain
from torchpace.tune.throughput import Throughput

MOST_PAIRS = 7
_STUDENT = {  # by confidence, for 2 to MOST_PAIRS pairs
    90: (6.314, 2.920, 2.353, 2.132, 2.015, 1.943),
    95: (12.706, 4.303, 3.182, 2.776, 2.571, 2.447),
}
# Two or three pairs can agree by chance more closely than any machine repeats itself.
_LEAST_DEVIATION = 0.005
_LONGEST_PAYBACK_S, _NEGLIGIBLE_S, _NEGLIGIBLE_STEPS = 600.0, 1.0, 3
Trials = Sequence[Throughput]


def gain_of(before: Trials, after: Trials, confidence: Literal[90, 95]) -> Gain:
    logs = [math.log(old.sample_s / new.sample_s) for old, new in zip(before, after, strict=True)]
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return Gain(math.exp(mean), None, 1)
    error = max(statistics.stdev(logs), _LEAST_DEVIATION) / math.sqrt(len(logs))
    margin = _STUDENT[confidence][len(logs) - 2] * error
    return Gain(math.exp(mean), (math.exp(mean - margin), math.exp(mean + margin)), len(logs))


def payback_objection(attempt: Attempt, before: Trials, after: Trials, compiles: bool) -> str:
    """Notes in `attempt` the steps that make up for a slow start. Empty if they will be reached."""
    assert attempt.gain
    first = after[0]
    # torch.compile's cache is in temporary files; our kernels compile once per installation.
    one_off_s = first.one_off_s if compiles else min(each.one_off_s for each in after)
    extra_s = one_off_s - min(each.one_off_s for each in before)
    if not compiles and extra_s < max(_NEGLIGIBLE_S, _NEGLIGIBLE_STEPS * first.step_s):
        return ""
    seconds = max(extra_s, 0) / (attempt.gain.speedup - 1)  # of the faster run
    steps = attempt.pays_back_after_steps = math.ceil(seconds / first.step_s)
    samples = before[-1].whole_run_samples
    if samples and seconds > samples * first.sample_s:
        return f"the script ends before the {steps:,} steps that pay for its slow start"
    return "its slow start takes too long to pay back" if seconds > _LONGEST_PAYBACK_S else ""
