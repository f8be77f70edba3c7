"""Tries changes, most promising first, each on top of those already kept.

One trial screens a change. One that looks faster then has to win fresh, interleaved pairs, and the
whole plan has to win again at the end, so no lucky trial is ever its own proof.
"""

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from torchpace.speedups.engine.registry import Exactness
from torchpace.tune import losses
from torchpace.tune.change import Candidate
from torchpace.tune.changes.batch_size import BatchSize
from torchpace.tune.gains import gain_of, payback_objection
from torchpace.tune.results import Attempt, BatchPoint, Gain, TrialRow
from torchpace.tune.throughput import Throughput
from torchpace.tune.trial_runner import (
    OUT_OF_TIME,
    PYTHON,
    RUN,
    TrialFailure,
    TrialResult,
    TrialRunner,
    Variant,
)

SMALLEST_GAIN = 1.03
_MOST_PAIRS = 5
_DECISIVE_GAIN = 1.5  # where pairs take long, this is left for the final trials to prove
_LONGEST_TRIAL_SHARE = 1 / 25  # of the budget: every later trial runs at the batch size kept
_AS_GOOD = 1.05  # of two batch sizes this close, the smaller changes training less


@dataclass
class Tried:
    candidate: Candidate
    attempt: Attempt
    before: Throughput | None = None
    after: Throughput | None = None

    @property
    def speedup(self) -> float:
        return self.attempt.gain.speedup if self.attempt.gain else 0.0


def attempt_at(candidate: Candidate, reason: str = "") -> Attempt:
    change = candidate.change
    changes_training = change.exactness is Exactness.CHANGES_TRAINING
    words = candidate.edit, candidate.note
    return Attempt(
        change.name, candidate.title, change.table(), changes_training, *words, reason=reason
    )


class Search:
    def __init__(
        self,
        runner: TrialRunner,
        candidates: Callable[[Throughput, Collection[str]], list[Candidate]],
        barred: Collection[str],
        on_result: Callable[[Attempt], None],
    ) -> None:
        self.runner, self._candidates = runner, candidates
        self._barred, self._on_result = barred, on_result
        self.best = RUN
        self.best_trials: list[Throughput] = []
        self.kept: list[Tried] = []
        self.rejected: list[Tried] = []
        self.batch_sizes: list[BatchPoint] = []
        self.rows: list[TrialRow] = []
        # Screened before their turn, each with the best variant's trial if they took turns.
        self._early: dict[str, tuple[TrialResult, TrialResult | None]] = {}

    def run(self, stock: Throughput) -> TrialFailure | None:
        """Until the changes or the time run out. The failure is that of plain `run`."""
        likely = [
            each for each in self._candidates(stock, ()) if each.change.name not in self._barred
        ]
        ((first, _),) = self._results([RUN], self._ahead(likely, stock), 0)
        if isinstance(first, TrialFailure):
            return first
        self.best_trials = [first]
        while due := self.pending():
            if isinstance(due[0].change, BatchSize):
                self._try_batch_sizes(due[0], due[0].change.from_)
            else:
                rivals = [each for each in due if each.change.group == due[0].change.group]
                later = [each for each in due if each not in rivals]
                self._settle(self._screen(rivals, self._ahead(later, self.best_trials[-1])))
        return None

    def pending(self, barred: bool = False) -> list[Candidate]:
        """Those still to try; or those that would be, if they were allowed."""
        if not self.best_trials:
            return []
        settled = {change.group for change in self.best.plan}
        settled |= {BatchSize.group} if self.batch_sizes else set()
        titles = {tried.candidate.title for tried in self.rejected}
        found = self._candidates(self.best_trials[-1], [change.name for change in self.best.plan])
        found = [
            each for each in found if each.change.group not in settled and each.title not in titles
        ]
        return [each for each in found if (each.change.name in self._barred) == barred]

    def measure(
        self, stage: str, variants: Sequence[Variant], reserve_s: float
    ) -> list[TrialResult]:
        results = self.runner.measure(variants, reserve_s)
        for variant, result in zip(variants, results):
            if isinstance(result, Throughput):
                rate = 1 / result.sample_s
                self.rows.append(TrialRow(stage, variant.name, rate, result.step_s, result.steps))
            elif result.reason != OUT_OF_TIME:
                self.rows.append(TrialRow(stage, variant.name, None, None, 0, result.reason))
        return results

    @property
    def _reserve_s(self) -> float:
        """For the final trials: three rounds, or two where they take long."""
        rounds_s = [self.runner.cost_s([PYTHON, RUN, self.best] * rounds) for rounds in (2, 3)]
        return 1.15 * rounds_s[rounds_s[1] < self.runner.budget_s / 3]

    def _ahead(self, candidates: list[Candidate], latest: Throughput) -> list[Variant]:
        """What is likely to be wanted next, in order, with the sizes that follow the first."""
        if not candidates:
            return []
        first, *rest = candidates
        if not self._affords(first, latest) or first.change.compile_s:
            return self._ahead(rest, latest)
        return [self._with(first), *self._ahead([first.larger] if first.larger else rest, latest)]

    def _results(
        self, wanted: list[Variant], likely: list[Variant], reserve_s: float
    ) -> list[tuple[TrialResult, TrialResult | None]]:
        """Those that are `likely` fill the places in which start-up is free."""
        runner = self.runner
        due = [variant for variant in wanted if variant.name not in self._early]
        due += [each for each in likely if each.name not in self._early][
            : -len(due) % runner.at_once
        ]
        while wave := due[: runner.at_once]:
            del due[: len(wave)]
            compile_s = max((change.compile_s for each in wave for change in each.plan), default=0)
            is_paired = runner.takes_turns and len(wave) < runner.room and not compile_s
            variants = [*wave, self.best] if is_paired and self.best not in wave else wave
            if runner.left_s - reserve_s >= runner.cost_s(variants) + compile_s:
                results = self.measure("screening", variants, reserve_s)
                beside = results[variants.index(self.best)] if is_paired else None
                self._early |= {each.name: (result, beside) for each, result in zip(wave, results)}
        return [self._early.pop(each.name, (TrialFailure(OUT_OF_TIME), None)) for each in wanted]

    def _with(self, candidate: Candidate) -> Variant:
        plan = (*self.best.plan, candidate.change)
        name = candidate.title if self.best is RUN else f"{self.best.name} + {candidate.title}"
        is_slow_to_start = any(each.compile_s or each.gains_after_first_epoch for each in plan)
        usual_s = self.runner.cost_s([self.best]) * (4 if isinstance(plan[-1], BatchSize) else 1)
        return Variant(name, plan, limit_s=math.inf if is_slow_to_start else 20 + 4 * usual_s)

    def _screen(self, candidates: list[Candidate], likely: list[Variant]) -> list[Tried]:
        """Each has a gain from one trial, or a reason to reject it."""
        results = self._results(list(map(self._with, candidates)), likely, self._reserve_s)
        recent_s = statistics.geometric_mean(each.sample_s for each in self.best_trials[-3:])
        before = self.best_trials[-1]
        screened = [Tried(each, attempt_at(each), before) for each in candidates]
        for tried, (after, beside) in zip(screened, results):
            attempt = tried.attempt
            if isinstance(after, TrialFailure):
                attempt.reason = after.reason
                continue
            usual_s = beside.sample_s if isinstance(beside, Throughput) else recent_s
            tried.after, attempt.gain = after, Gain(usual_s / after.sample_s, None, 1)
            if losses.compare(before.losses, after.losses).kind == "diverged":
                attempt.reason = "the loss diverges"
            elif tried.speedup < SMALLEST_GAIN:
                attempt.reason = "it is no faster"
            elif tried.candidate.change.compile_s:  # its pairs take long, so it is judged first
                attempt.reason = self._payback(tried, [after])
        return screened

    def _try_batch_sizes(self, candidate: Candidate | None, size: int) -> None:
        """Up, until throughput stops rising, memory runs out or the steps get too long to try."""
        latest, best_so_far = self.best_trials[-1], 1.0
        self.batch_sizes = [BatchPoint(size, 1 / latest.sample_s, latest.peak_bytes)]
        rivals: list[Tried] = []
        while candidate and isinstance(candidate.change, BatchSize):
            if rivals and not self._affords(candidate, latest):
                rivals.append(Tried(candidate, attempt_at(candidate, OUT_OF_TIME)))
                break
            size, larger = candidate.change.to, candidate.larger
            (tried,) = self._screen(
                [candidate], self._ahead([larger] if larger else [], latest)[:2]
            )
            rivals.append(tried)
            if tried.attempt.reason == OUT_OF_TIME:
                break
            if tried.after is None:
                self.batch_sizes.append(BatchPoint(size, None, None, tried.attempt.reason))
                candidate = candidate.smaller
                continue
            latest = tried.after
            self.batch_sizes.append(BatchPoint(size, 1 / latest.sample_s, latest.peak_bytes))
            # One unlucky trial must not end it at the first size, nor waste a result in hand.
            goes_on = len(rivals) == 1 or (larger and self._with(larger).name in self._early)
            if tried.speedup < _AS_GOOD * best_so_far and not goes_on:
                break
            candidate, best_so_far = larger, max(best_so_far, tried.speedup)
        self.batch_sizes.sort(key=lambda point: point.batch_size)
        self._settle(rivals, _AS_GOOD)

    def _affords(self, candidate: Candidate, latest: Throughput) -> bool:
        if not isinstance(candidate.change, BatchSize) or self._with(candidate).name in self._early:
            return True
        trial_s = latest.shortest_trial_s(candidate.change.to)
        return trial_s <= _LONGEST_TRIAL_SHARE * self.runner.budget_s

    def _settle(self, rivals: list[Tried], as_good: float = 1.0) -> None:
        """The first that is about as fast as any has to prove itself. The others are rejected."""
        hopeful = [tried for tried in rivals if not tried.attempt.reason]
        top = max((tried.speedup for tried in hopeful), default=0)
        chosen = next((tried for tried in hopeful if as_good * tried.speedup >= top), None)
        for tried in rivals:
            if tried is not chosen:
                if chosen and not tried.attempt.reason:
                    tried.attempt.reason = f"it is no better than {chosen.candidate.title}"
                self._record(tried)
        if chosen:
            chosen.attempt.reason = OUT_OF_TIME  # unless its pairs end
            try:
                chosen.attempt.reason = self._run_pairs(chosen)
            finally:
                self._record(chosen)

    def _run_pairs(self, tried: Tried) -> str:
        """Pairs in alternating order, until the interval decides. Gives the reason to reject it."""
        assert tried.after
        pair = [self.best, self._with(tried.candidate)]
        pair_s, spare_s = self.runner.cost_s(pair), self.runner.left_s - self._reserve_s
        takes_long = 2 * pair_s > min(self.runner.budget_s / 8, spare_s)
        # The final trials of a plan with one change are pairs with and without that change.
        is_last_chance = 2 * pair_s > spare_s and not self.kept
        if is_last_chance or (takes_long and tried.speedup >= _DECISIVE_GAIN):
            return self._keep(tried, [tried.after])
        before: list[Throughput] = []
        after: list[Throughput] = []
        while len(after) < _MOST_PAIRS and self.runner.left_s - self._reserve_s > pair_s:
            order = -1 if len(after) % 2 else 1
            old, new = self.measure("pairs", pair[::order], self._reserve_s)[::order]
            if isinstance(old, TrialFailure) or isinstance(new, TrialFailure):
                return next(each.reason for each in (new, old) if isinstance(each, TrialFailure))
            before.append(old)
            after.append(new)
            self.best_trials.append(old)
            gain = tried.attempt.gain = gain_of(before, after, 90)
            if gain.speedup < (SMALLEST_GAIN if after[1:] else 1):
                return "fresh pairs showed no gain"
            if gain.is_proven:
                return self._keep(tried, after)
        return OUT_OF_TIME if len(after) < _MOST_PAIRS else "its gain is within the noise"

    def _keep(self, tried: Tried, trials: list[Throughput]) -> str:
        """Unless it would not pay back, which is then the reason given."""
        assert tried.after
        if not (objection := self._payback(tried, [tried.after, *trials])):
            self.best, self.best_trials = self._with(tried.candidate), trials
        return objection

    def _payback(self, tried: Tried, trials: list[Throughput]) -> str:
        compiles = bool(tried.candidate.change.compile_s)
        return payback_objection(tried.attempt, self.best_trials, trials, compiles)

    def _record(self, tried: Tried) -> None:
        (self.rejected if tried.attempt.reason else self.kept).append(tried)
        if tried.attempt.reason != OUT_OF_TIME:
            self._on_result(tried.attempt)
