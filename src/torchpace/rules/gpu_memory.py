"""The GPU's memory is nearly full.

## What it measures
Peak memory over 90% of the device's, and the times that the allocator had to empty its cache and
try again, each of which synchronises the device.

## Fix
Activation checkpointing, mixed precision, or a smaller batch with accumulation.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchpace.analysis.job import Job
from torchpace.analysis.units import counted, size
from torchpace.recording import tallies
from torchpace.recording.schema import Usage
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

if TYPE_CHECKING:
    from torchpace.analysis.traces.evidence import TraceEvidence


_NEARLY_FULL = 0.9
_ADVICE = (
    "Use mixed precision, torch.utils.checkpoint, or a smaller batch with accumulation. Against "
    "fragmentation: PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
)


def check(job: Job) -> Iterator[Finding]:
    if job.gpu is None:
        return
    looks = [
        t for usage in job.records(Usage) for t in usage.tallies if t.name == tallies.GPU_MEMORY
    ]
    peak_bytes = max((look.total / look.events for look in looks if look.events), default=0)
    retries = job.tally(tallies.GPU_ALLOCATOR_RETRIES).total
    freed = f"the allocator had to free its cache {counted(retries, 'time')}"
    if peak_bytes > _NEARLY_FULL * job.gpu.total_bytes or retries > 2:
        yield finding(
            f"The GPU's memory is nearly full: {size(peak_bytes)} of {size(job.gpu.total_bytes)}",
            _ADVICE,
            None,
            next((model.site for model in job.models), None),
            evidence=freed if retries else "",
        )


def check_traces(traces: "TraceEvidence") -> Iterator[Finding]:
    peak_bytes, total_bytes = traces.peak_memory_bytes, traces.device_memory_bytes
    if peak_bytes and total_bytes and peak_bytes > _NEARLY_FULL * total_bytes:
        summary = f"The GPU's memory is nearly full: {size(peak_bytes)} of {size(total_bytes)}"
        yield finding(summary, _ADVICE, None)
