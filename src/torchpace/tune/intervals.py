"""Confidence intervals for a ratio of times, from pairs of trials.

A pair is two fresh processes, so the interval covers what differs from one start to the next as
well as what differs from step to step. It is Student's, on the logarithms of the pairs' ratios.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from torchpace.tune.results import Gain

MOST_PAIRS = 7
_STUDENT = {  # by confidence, for 2 to MOST_PAIRS pairs
    90: (6.314, 2.920, 2.353, 2.132, 2.015, 1.943),
    95: (12.706, 4.303, 3.182, 2.776, 2.571, 2.447),
}
# Two or three pairs can agree by chance more closely than any machine repeats itself.
_LEAST_DEVIATION = 0.005


def gain_of(before: Sequence[float], after: Sequence[float], confidence: Literal[90, 95]) -> Gain:
    logs = [math.log(slow / fast) for slow, fast in zip(before, after, strict=True)]
    mean = statistics.fmean(logs)
    if len(logs) < 2:
        return Gain(math.exp(mean), None, 1)
    error = max(statistics.stdev(logs), _LEAST_DEVIATION) / math.sqrt(len(logs))
    margin = _STUDENT[confidence][len(logs) - 2] * error
    return Gain(math.exp(mean), (math.exp(mean - margin), math.exp(mean + margin)), len(logs))
