"""Sets torch's thread count, in place of the script's own choice.

- **Tried when** training is on the CPU, or threads outnumber cores.
- **Keys:** `count`, for each process.
- **Falls back** in loader workers, which keep their one thread.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from torchpace.analysis.units import counted
from torchpace.recording import notes
from torchpace.speedups.engine.registry import Exactness
from torchpace.tune.change import Candidate, Change

if TYPE_CHECKING:
    from torchpace.tune.applying.patcher import PlanPatcher
    from torchpace.tune.survey import Survey


@dataclass(frozen=True)
class Threads(Change, name="threads"):
    exactness = Exactness.ROUNDING
    count: Annotated[int, range(1, 4097)]

    @classmethod
    def candidates(cls, survey: Survey) -> list[Candidate]:
        threads, cores = survey.metadata.threads, survey.cores_per_process
        if survey.metadata.device != "cpu" and threads <= cores:
            return []
        counts = {cores, cores // 2, cores // 4, 1 if survey.best.step_s < 0.02 else cores}
        return [
            Candidate(
                cls(count),
                counted(count, "thread"),
                survey.at_note(notes.SET_THREADS, f"torch.set_num_threads({count})"),
                1.0 if threads > cores else 0.3 if count > threads else 0.08,
            )
            for count in sorted(counts - {0, threads}, reverse=True)
        ]

    def apply(self, patcher: PlanPatcher) -> None:
        patcher.fix_threads(self.count)
        patcher.applied(str(self.count))
