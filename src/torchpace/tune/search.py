"""Tries changes, most promising first, each on top of those already kept.

One trial screens a change. One that looks faster then has to win fresh, interleaved pairs, and the
whole plan has to win again at the end, so no lucky trial is ever its own proof.
"""

import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchpace.tune import losses
from torchpace.tune.intervals import gain_of
from torchpace.tune.payback import payback_objection
from torchpace.tune.results import Attempt, BatchPoint, Gain, TrialRow
from torchpace.tune.suggestions import NEED_ALLOWING, Change
from torchpace.tune.throughput import Throughput
from torchpace.tune.trial_runner import OUT_OF_TIME, PYTHON, RUN, TrialFailure, TrialRunner, Variant

SMALLEST_GAIN = 1.03
_MOST_PAIRS = 5
_SIZES_AHEAD = 2
_QUICKEST_COMPILE_S = 45.0  # with the trials that would have to follow it
_DECISIVE_GAIN = 1.5  # where pairs are dear, this is left for the final trials to prove
_DEAREST_TRIAL_SHARE = 1 / 25  # of the budget: every later trial runs at the batch size kept
_AS_GOOD = 1.05  # of two batch sizes this close, the smaller changes training less


@dataclass
class Tried:
    change: Change
    attempt: Attempt
    before: Throughput | None = None
    after: Throughput | None = None


class Search:
    def __init__(
        self,
        runner: TrialRunner,
        suggest: Callable[[Throughput, Mapping[str, Any]], list[Change]],
        larger_batch: Callable[[Throughput, int, float], Change | None],
        allowed: Collection[str],
        on_result: Callable[[Attempt], None],
    ) -> None:
        self.runner, self._suggest, self._larger_batch = runner, suggest, larger_batch
        self._allowed, self._on_result = allowed, on_result
        self.best = RUN
        self.throughputs: list[Throughput] = []  # of the best setup
        self.kept: list[Tried] = []
        self.rejected: list[Tried] = []
        self.batch_sizes: list[BatchPoint] = []
        self.rows: list[TrialRow] = []
        self._early: dict[str, Throughput | TrialFailure] = {}  # screened before their turn
        self._beside: dict[str, Throughput] = {}  # the best setup's pace, in turns with a screening

    def run(self, stock: Throughput) -> TrialFailure | None:
        """Until the changes or the time run out. The failure is that of plain `run`."""
        likely = self._suggest(stock, {})
        if likely and likely[0].name == "batch-size" and self._is_allowed(likely[0]):
            likely = [likely[0], *self._next_sizes(stock, likely[0].setting["to"], math.inf, stock)]
        (first,) = self._results([RUN], likely, 0)
        if isinstance(first, TrialFailure):
            return first
        self.throughputs = [first]
        while changes := self.pending(self._is_allowed):
            if changes[0].name == "batch-size":
                self._try_batch_sizes(changes[0])
            else:
                rivals = [change for change in changes if change.group == changes[0].group]
                later = [change for change in changes if change not in rivals]
                self._settle(self._screen(rivals, later))
        return None

    def pending(self, wanted: Callable[[Change], bool]) -> list[Change]:
        if not self.throughputs:
            return []
        settled = {tried.change.group for tried in self.kept}
        settled |= {"batch-size"} if self.batch_sizes else set()
        titles = {tried.change.title for tried in self.rejected}
        return [
            change
            for change in self._suggest(self.throughputs[-1], self.best.plan or {})
            if wanted(change) and change.group not in settled and change.title not in titles
        ]

    def measure(
        self, stage: str, variants: Sequence[Variant], reserve_s: float
    ) -> list[Throughput | TrialFailure]:
        results = self.runner.measure(variants, reserve_s)
        for variant, result in zip(variants, results):
            if isinstance(result, Throughput):
                rate = 1 / result.sample_s
                self.rows.append(TrialRow(stage, variant.name, rate, result.step_s, result.steps))
            elif result.reason != OUT_OF_TIME:
                self.rows.append(TrialRow(stage, variant.name, None, None, 0, result.reason))
        return results

    def _is_allowed(self, change: Change) -> bool:
        return change.name not in NEED_ALLOWING or change.name in self._allowed

    @property
    def _reserve_s(self) -> float:
        """For the final trials: three rounds, or two where they are dear."""
        rounds_s = [self.runner.cost_s([PYTHON, RUN, self.best] * rounds) for rounds in (2, 3)]
        return 1.15 * rounds_s[rounds_s[1] < self.runner.budget_s / 3]

    def _results(
        self, wanted: list[Variant], likely: list[Change], reserve_s: float
    ) -> list[Throughput | TrialFailure]:
        """Changes that are `likely` to be wanted next fill the places in which start-up is free."""
        due = [variant for variant in wanted if variant.name not in self._early]
        extra = [self._with(c) for c in likely if self._is_allowed(c) and c.name != "compile"]
        due += [s for s in extra if s.name not in self._early][: -len(due) % self.runner.at_once]
        while wave := due[: self.runner.at_once]:
            del due[: len(wave)]
            compile_s = _QUICKEST_COMPILE_S * any("compile" in (s.plan or {}) for s in wave)
            is_paired = self.runner.takes_turns and len(wave) < self.runner.room and not compile_s
            variants = [*wave, self.best] if is_paired and self.best not in wave else wave
            if self.runner.left_s - reserve_s >= self.runner.cost_s(variants) + compile_s:
                results = self.measure("screening", variants, reserve_s)
                names = [variant.name for variant in wave]
                self._early.update(zip(names, results))
                if is_paired and isinstance(
                    usual := results[variants.index(self.best)], Throughput
                ):
                    self._beside.update(dict.fromkeys(names, usual))
        return [self._early.pop(variant.name, TrialFailure(OUT_OF_TIME)) for variant in wanted]

    def _with(self, change: Change) -> Variant:
        plan = {**(self.best.plan or {}), change.name: change.setting}
        name = change.title if self.best is RUN else f"{self.best.name} + {change.title}"
        is_slow_to_start = "compile" in plan or "sample-cache" in plan
        usual_s = self.runner.cost_s([self.best]) * (4 if change.name == "batch-size" else 1)
        return Variant(name, plan, limit_s=math.inf if is_slow_to_start else 20 + 4 * usual_s)

    def _screen(self, changes: list[Change], likely: list[Change]) -> list[Tried]:
        """Each has a gain from one trial, or a reason to reject it."""
        results = self._results(list(map(self._with, changes)), likely, self._reserve_s)
        recent_s = statistics.geometric_mean(
            throughput.sample_s for throughput in self.throughputs[-3:]
        )
        screened = []
        for change, result in zip(changes, results):
            tried = Tried(change, change.attempt(), self.throughputs[-1])
            screened.append(tried)
            if isinstance(result, TrialFailure):
                tried.attempt.reason = result.reason
                continue
            beside = self._beside.get(self._with(change).name)
            usual_s = beside.sample_s if beside else recent_s
            tried.after, tried.attempt.gain = result, Gain(usual_s / result.sample_s, None, 1)
            tried.attempt.reason = _objection(tried)
        return screened

    def _try_batch_sizes(self, first: Change) -> None:
        """Up, until throughput stops rising, memory runs out or the steps get too long to try."""
        base, size = self.throughputs[-1], first.setting["from"]
        self.batch_sizes = [BatchPoint(size, 1 / base.sample_s, base.peak_bytes)]
        rivals: list[Tried] = []
        best_so_far, ceiling, latest = 1.0, math.inf, base
        while change := self._larger_batch(base, size, ceiling):
            wanted = change.setting["to"]
            if rivals and not self._affords(change, latest):
                rivals.append(Tried(change, change.attempt()))
                rivals[-1].attempt.reason = OUT_OF_TIME
                break
            following = self._larger_batch(base, wanted, ceiling)
            (tried,) = self._screen([change], self._next_sizes(base, wanted, ceiling, latest))
            rivals.append(tried)
            if tried.attempt.reason == OUT_OF_TIME:
                break
            if tried.after is None:
                self.batch_sizes.append(BatchPoint(wanted, None, None, tried.attempt.reason))
                ceiling = wanted
                continue
            latest = tried.after
            self.batch_sizes.append(BatchPoint(wanted, 1 / latest.sample_s, latest.peak_bytes))
            # One unlucky trial must not end it at the first size, nor waste a result in hand.
            goes_on = len(rivals) == 1 or (following and self._with(following).name in self._early)
            if _speedup(tried) < _AS_GOOD * best_so_far and not goes_on:
                break
            size, best_so_far = wanted, max(best_so_far, _speedup(tried))
        self.batch_sizes.sort(key=lambda point: point.batch_size)
        self._settle(rivals, _AS_GOOD)

    def _next_sizes(
        self, base: Throughput, size: int, ceiling: float, latest: Throughput
    ) -> list[Change]:
        """The sizes after `size` that are worth starting up beside it."""
        sizes: list[Change] = []
        while len(sizes) < _SIZES_AHEAD and (change := self._larger_batch(base, size, ceiling)):
            if not self._affords(change, latest):
                break
            sizes.append(change)
            size = change.setting["to"]
        return sizes

    def _affords(self, larger: Change, throughput: Throughput) -> bool:
        trial_s = throughput.shortest_trial_s(larger.setting["to"])
        is_in_hand = self._with(larger).name in self._early
        return is_in_hand or trial_s <= _DEAREST_TRIAL_SHARE * self.runner.budget_s

    def _settle(self, rivals: list[Tried], as_good: float = 1.0) -> None:
        """The first that is about as fast as any has to prove itself. The others are rejected."""
        hopeful = [tried for tried in rivals if not tried.attempt.reason]
        top = max(map(_speedup, hopeful), default=0)
        chosen = next((tried for tried in hopeful if as_good * _speedup(tried) >= top), None)
        for tried in rivals:
            if tried is not chosen:
                if chosen and not tried.attempt.reason:
                    tried.attempt.reason = f"it is no better than {chosen.change.title}"
                self._record(tried)
        if chosen:
            try:
                throughputs = self._run_pairs(chosen)
            except KeyboardInterrupt:
                chosen.attempt.reason = OUT_OF_TIME
                self._record(chosen)
                raise
            if not chosen.attempt.reason:
                self.best, self.throughputs = self._with(chosen.change), throughputs
            self._record(chosen)

    def _run_pairs(self, tried: Tried) -> list[Throughput]:
        """Pairs in alternating order, until the interval decides. Gives the challenger's paces."""
        assert tried.after
        pair, attempt = [self.best, self._with(tried.change)], tried.attempt
        pair_s = self.runner.cost_s(pair)
        spare_s = self.runner.left_s - self._reserve_s
        is_dear = 2 * pair_s > min(self.runner.budget_s / 8, spare_s)
        # The final trials of a plan with one change are pairs with and without that change.
        is_last_chance = 2 * pair_s > spare_s and not self.kept
        if is_last_chance or (is_dear and _speedup(tried) >= _DECISIVE_GAIN):
            attempt.reason = payback_objection(attempt, self.throughputs, [tried.after])
            return [tried.after]
        before: list[Throughput] = []
        after: list[Throughput] = []
        while len(after) < _MOST_PAIRS and self.runner.left_s - self._reserve_s > pair_s:
            order = -1 if len(after) % 2 else 1
            old, new = self.measure("pairs", pair[::order], self._reserve_s)[::order]
            if isinstance(old, TrialFailure) or isinstance(new, TrialFailure):
                attempt.reason = next(r.reason for r in (new, old) if isinstance(r, TrialFailure))
                return []
            before.append(old)
            after.append(new)
            self.throughputs.append(old)
            old_s, new_s = (
                [throughput.sample_s for throughput in side] for side in (before, after)
            )
            gain = attempt.gain = gain_of(old_s, new_s, 90)
            if gain.speedup < (SMALLEST_GAIN if after[1:] else 1):
                attempt.reason = "fresh pairs showed no gain"
                return []
            if gain.is_proven:
                attempt.reason = payback_objection(attempt, self.throughputs, [tried.after, *after])
                return after
        is_out_of_time = len(after) < _MOST_PAIRS
        attempt.reason = OUT_OF_TIME if is_out_of_time else "its gain is within the noise"
        return []

    def _record(self, tried: Tried) -> None:
        (self.rejected if tried.attempt.reason else self.kept).append(tried)
        if tried.attempt.reason != OUT_OF_TIME:
            self._on_result(tried.attempt)


def _speedup(tried: Tried) -> float:
    return tried.attempt.gain.speedup if tried.attempt.gain else 0.0


def _objection(tried: Tried) -> str:
    assert tried.before and tried.after
    if losses.compare(tried.before.losses, tried.after.losses).kind == "diverged":
        return "the loss diverges"
    if _speedup(tried) < SMALLEST_GAIN:
        return "it is no faster"
    is_compile = tried.change.name == "compile"  # its pairs are dear, so it is judged first
    return payback_objection(tried.attempt, [tried.before], [tried.after]) if is_compile else ""
