"""A training process's memory keeps growing.

## What it measures
Resident memory over the loop. Reported when its floor rises in each of the last three quarters of
the run, by 200 MB or more in all. The line is where a tensor that has a graph is kept, if a
sampled line does so.

## Fix
Keep numbers and not tensors: `total += loss.item()`, `outputs.append(output.detach())`.
"""

import itertools
import re
from collections.abc import Iterator

from torchpace.analysis.job import Job
from torchpace.analysis.units import size
from torchpace.rules.engine.finding import Finding
from torchpace.rules.engine.wording import finding

_SMALLEST_GROWTH_BYTES = 200e6
_KEEPS = re.compile(r"\+=|\.(append|extend)\(|\]\s*=[^=]")
_LETS_GO = re.compile(r"\.item\(\)|float\(")


def check(job: Job) -> Iterator[Finding]:
    trainer = max(job.trainers, key=lambda trainer: trainer.used("memory_bytes") or 0)
    readings = [usage.memory_bytes for usage in trainer.usages if usage.memory_bytes]
    quarter = len(readings) // 4
    if not quarter or not trainer.steps:
        return
    # Floors, so that a step's own peaks do not count; and the last reading may follow the loop.
    floors = [min(readings[part * quarter : (part + 1) * quarter]) for part in range(4)]
    rises = [later - earlier for earlier, later in itertools.pairwise(floors)]
    grown_bytes = max(readings) - readings[0]
    if grown_bytes < _SMALLEST_GROWTH_BYTES or min(rises) < 0.1 * grown_bytes:
        return
    keeping = trainer.loop.where(
        lambda cost: (
            cost.line and _KEEPS.search(cost.line.source) and not _LETS_GO.search(cost.line.source)
        )
    )
    yield finding(
        f"Memory grows by {size(grown_bytes)} during the loop, and has not levelled off",
        "Something is kept from every step. A kept loss or output also keeps its graph: "
        "store loss.item() or output.detach(), or write results to disk.",
        None,
        keeping.top_line or trainer.loop.phase("forward").top_line,
        evidence=f"{grown_bytes / trainer.steps / 1e3:,.0f} kB a step",
    )
