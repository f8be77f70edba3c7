"""When a change that is slow to start has made up for that."""

import math
from collections.abc import Sequence

from torchpace.tune.results import Attempt
from torchpace.tune.throughput import Throughput

_LONGEST_S = 600.0
_NEGLIGIBLE_S, _NEGLIGIBLE_STEPS = 1.0, 3


def payback_objection(
    attempt: Attempt, before: Sequence[Throughput], after: Sequence[Throughput]
) -> str:
    """Notes the step count in `attempt`, which is a gain. Empty if that count will be reached."""
    assert attempt.gain
    is_compile, throughput = attempt.name == "compile", after[0]
    # torch.compile's cache is in temporary files; our kernels compile once per installation.
    one_off_s = throughput.one_off_s if is_compile else min(each.one_off_s for each in after)
    extra_s = one_off_s - min(each.one_off_s for each in before)
    if not is_compile and extra_s < max(_NEGLIGIBLE_S, _NEGLIGIBLE_STEPS * throughput.step_s):
        return ""
    seconds = max(extra_s, 0) / (attempt.gain.speedup - 1)  # of the faster run
    steps = attempt.pays_back_after_steps = math.ceil(seconds / throughput.step_s)
    samples = before[-1].whole_run_samples
    if samples and seconds > samples * throughput.sample_s:
        return f"the script ends before the {steps:,} steps that pay for its slow start"
    return "its slow start takes too long to pay back" if seconds > _LONGEST_S else ""
