"""Changes the batch size of the script's training loader.

Under DDP that is the size for each rank. An epoch then has fewer steps. The learning rate is left
alone, and so is any count of steps in the script.

- **Tried when** a `DataLoader` with a `batch_size` feeds training. The size rises until throughput
  stops rising, memory runs out, an epoch has fewer than 8 steps or a trial would take over a 25th
  of the budget. The smallest within 5% of the fastest is kept.
- **Keys:** `from` and `to`; optionally `dataset` and `sampler`, the class names that the loader
  must have. They spare an evaluation loader that differs in either.
- **Falls back** with a `batch_sampler`, or if `drop_last` would lose over a tenth of the samples.
"""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from torchpace.tune.change import Candidate, Change

if TYPE_CHECKING:
    from torchpace.tune.applying.patcher import PlanPatcher
    from torchpace.tune.survey import Survey

_FEWEST_EPOCH_STEPS, _LARGEST, _MOST_DROPPED = 8, 1 << 20, 0.1


@dataclass(frozen=True)
class BatchSize(Change, name="batch-size"):
    from_: Annotated[int, range(1, 2**24 + 1)]
    to: Annotated[int, range(1, 2**24 + 1)]
    dataset: str | None = None
    sampler: str | None = None

    @classmethod
    def candidates(cls, survey: Survey) -> list[Candidate]:
        size = survey.metadata.batch_size
        return [first] if size and (first := _next_after(survey, size, size)) else []

    def apply(self, patcher: PlanPatcher) -> None:
        def edit(given: dict[str, object]) -> dict[str, object]:
            dataset, sampler = given["dataset"], given["sampler"]
            if given["batch_size"] != self.from_ or given["batch_sampler"] is not None:
                patcher.unsupported()
            default = "RandomSampler" if given["shuffle"] else "SequentialSampler"
            if self.sampler not in (None, default if sampler is None else type(sampler).__name__):
                patcher.unsupported()
            patcher.require_dataset(dataset, self.dataset, allows_streams=True)
            samples = dataset if sampler is None else sampler
            count = len(samples) if given["drop_last"] and isinstance(samples, Sized) else 0
            if count % self.to > _MOST_DROPPED * count:
                patcher.unsupported(f"drop_last would lose {count % self.to} of {count} samples")
            patcher.applied(f"{self.from_} to {self.to}")
            return {"batch_size": self.to}

        patcher.edit_loaders(edit)


def _next_after(survey: Survey, old: int, size: int) -> Candidate | None:
    """Four times as large while there is much to gain, and else twice."""
    double = _candidate(survey, old, 2 * size)
    is_quick = size < 16 or survey.metadata.device != "cpu"
    if is_quick and (far := _candidate(survey, old, 4 * size)):
        return replace(far, larger=_next_after(survey, old, 4 * size), smaller=double)
    return double and replace(double, larger=_next_after(survey, old, 2 * size))


def _candidate(survey: Survey, old: int, size: int) -> Candidate | None:
    metadata, note = survey.metadata, f"An epoch has 1/{size // old} of its steps."
    steps = metadata.epoch_steps and -(-metadata.epoch_steps * old // size)
    if size > _LARGEST or (steps and steps < _FEWEST_EPOCH_STEPS):
        return None
    if steps:
        note = f"An epoch has about {steps:,} steps in place of {metadata.epoch_steps:,}."
    if rate := metadata.learning_rate:
        scaling, power = ("linear", 1) if metadata.optimizer == "SGD" else ("square-root", 0.5)
        note += (
            f" The learning rate stays {rate:.3g}; to learn as much in an epoch, "
            f"{metadata.optimizer} usually needs up to {rate * (size / old) ** power:.3g} "
            f"({scaling} scaling)."
        )
    note += " Code that counts steps, or uses the old size itself, is not changed."
    title = f"Batch size {size}" + " for each rank" * (survey.best.processes > 1)
    edit = survey.at_loader(f"DataLoader(..., batch_size={size})")
    share = max(survey.share("small-batch"), 0.5 if old <= 8 else 0.2)
    sampler = None if metadata.is_stream else metadata.sampler
    change = BatchSize(old, size, metadata.dataset, sampler)
    return Candidate(change, title, edit, share * (1 - survey.best.data_share), note)
