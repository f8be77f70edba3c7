"""A busy GPU with Tensor Cores is doing float32 arithmetic without them.

## What it measures
In a recording: a GPU of capability 7 or more that NVML finds busy 70% of the time, with float32
weights and neither autocast nor TF32 matrix products. The share is half the busy time. In
traces: the time of kernels whose operators could use Tensor Cores, less that of those that do.

## Fix
`torch.autocast("cuda", dtype=torch.bfloat16)` around the forward pass. It changes the numbers.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchpace.analysis.job import Job
from torchpace.recording import tallies
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

if TYPE_CHECKING:
    from torchpace.analysis.traces.evidence import TraceEvidence


_FIRST_WITH_THEM, _FIRST_WITH_BF16 = 7, 8
_BUSY = 0.7


def check(job: Job) -> Iterator[Finding]:
    gpu, busy = job.gpu, job.gpu_load
    models = [model for model in job.models if model.device == "cuda"]
    if gpu is None or busy is None or busy < _BUSY or gpu.major < _FIRST_WITH_THEM or gpu.tf32:
        return
    looked = job.tally(tallies.GPU_IN_STEP).events
    if (
        looked
        and not job.tally(tallies.AUTOCAST_CALLS).events
        and {m.dtype for m in models} == {"float32"}
    ):
        yield finding(
            f"The {gpu.name} is busy {busy:.0%} of the time, all in float32",
            _advice(gpu.major),
            busy / 2,
            models[0].site,
        )


def check_traces(traces: "TraceEvidence") -> Iterator[Finding]:
    major = (traces.compute_capability or (0, 0))[0]
    eligible, used = traces.tensor_core_eligible_share or 0, traces.tensor_core_share or 0
    if major >= _FIRST_WITH_THEM and used < 0.25 * eligible:
        share = (eligible - used) * traces.kernel_share
        yield finding(
            f"Kernels that leave the Tensor Cores unused take {share:.0%} of each step",
            _advice(major),
            share,
        )


def _advice(major: int) -> str:
    dtype, needs = (
        ("bfloat16", "") if major >= _FIRST_WITH_BF16 else ("float16", " and a GradScaler")
    )
    return (
        f"Use mixed precision{needs} for the forward pass. It changes the numbers:\n"
        f'with torch.autocast("cuda", dtype=torch.{dtype}):'
    )
