"""The final trials, of `python`, `run` and the plan, and the account of the whole tuning."""

import dataclasses
import itertools
import math

from torchpace.tune import losses
from torchpace.tune.gains import MOST_PAIRS, gain_of
from torchpace.tune.results import Curve, Gain, LossVerdict, Tuning
from torchpace.tune.search import Search, Tried, attempt_at
from torchpace.tune.throughput import Throughput
from torchpace.tune.trial_runner import OUT_OF_TIME, PYTHON, RUN, TrialFailure

_MOST_CURVE_POINTS = 500
_FEWEST_ROUNDS, _USUAL_ROUNDS = 2, 3
_CLEAR_GAIN = 1.3


class Confirmation:
    def __init__(self, search: Search, stock: Throughput) -> None:
        """`stock` is the survey: plain `python`, with the weights that the script gave it."""
        self._search, self._stock = search, stock
        self._rounds: list[list[Throughput]] = []  # python, run, and the plan if there is one
        self._failure = ""

    def run(self) -> None:
        """The number of rounds is fixed beforehand, so the intervals mean what they say."""
        search, runner = self._search, self._search.runner
        variants = [PYTHON, RUN, *([search.best] if search.kept else [])]
        expected = math.prod(tried.speedup for tried in search.kept)
        count = MOST_PAIRS if 1 < expected < _CLEAR_GAIN else _USUAL_ROUNDS + bool(search.kept)
        while count > _FEWEST_ROUNDS and 1.1 * runner.cost_s(variants * count) > runner.left_s:
            count -= 1
        order = [
            (number, place)
            for number in range(count)
            for place in list(range(len(variants)))[:: -1 if number % 2 else 1]
        ]
        found: dict[tuple[int, int], Throughput] = {}
        size = len(variants) * max(runner.at_once // len(variants), 1)  # whole rounds
        for at in range(0, len(order), size):
            wave = order[at : at + size]
            # A nudge costs no time, and shows how far rounding alone moves the loss.
            nudged = [dataclasses.replace(variants[p], nudge=0 if p else n + 1) for n, p in wave]
            for (number, place), result in zip(wave, search.measure("final", nudged, 0)):
                if not isinstance(result, TrialFailure):
                    found[number, place] = result
                elif place == 2 and result.reason != OUT_OF_TIME:
                    self._failure = f"in the final trials {result.reason}"
            rounds = [[found.get((n, p)) for p in range(len(variants))] for n in range(count)]
            self._rounds = [list(filter(None, each)) for each in rounds if all(each)]

    def tuning(self, sandbox: str) -> Tuning:
        search = self._search
        spread = losses.rounding_spread(self._stock.losses, [r[0].losses for r in self._rounds])
        for tried in (*search.kept, *search.rejected):
            if tried.before and tried.after:
                # Rounding grows at another rate in batches of another size.
                applies = tried.before.metadata.batch_size == self._stock.metadata.batch_size
                pair = tried.before.losses, tried.after.losses
                verdict = losses.compare(*pair, spread if applies else None)
                tried.attempt.loss = _with_hidden_effects(verdict, [tried])
        over_run = self._gain(1, 2) if search.kept else None
        self._overturn(over_run)
        kept = [tried for tried in search.kept if not tried.attempt.reason]
        others = [t.attempt for t in (*search.rejected, *search.kept) if t.attempt.reason]
        whole = self._gain(0, 2 if kept else 1)
        loss = LossVerdict("unknown", note="no trial of the whole plan was finished")
        curves = [_curve("python", self._stock)]
        if final := self._final_trial(kept):
            loss = losses.compare(self._stock.losses, final.losses, spread)
            curves.append(_curve("run --plan" if kept else "run", final))
        curves += [_curve("python, nudged by one ulp", each[0]) for each in self._rounds[:1]]
        others += [attempt_at(each, OUT_OF_TIME) for each in search.pending()]
        return Tuning(
            speedup=whole.speedup if whole else None,
            interval=whole.interval if whole else None,
            over_run=over_run if kept else None,
            run_over_python=self._gain(0, 1),
            loss=_with_hidden_effects(loss, kept),
            kept=[tried.attempt for tried in kept],
            rejected=[each for each in others if each.reason != OUT_OF_TIME],
            untried=[each for each in others if each.reason == OUT_OF_TIME],
            worth_allowing=list(map(attempt_at, search.pending(barred=True))),
            batch_sizes=search.batch_sizes,
            trials=search.rows,
            curves=[curve for curve in curves if curve.losses],
            sandbox=sandbox,
            was_cut_short=whole is None,
        )

    def _overturn(self, over_run: Gain | None) -> None:
        """Gives a reason to each change that the search kept and the final trials do not."""
        kept, objection = self._search.kept, self._failure
        if over_run and not over_run.is_proven:
            objection = f"in the final trials the plan was only {over_run} as fast as run"
        final = self._final_trial(kept)
        if final and losses.compare(self._stock.losses, final.losses).kind == "diverged":
            objection = "with the whole plan, the loss diverges"
        for tried in kept:
            is_proven = over_run or (tried.attempt.gain and tried.attempt.gain.is_proven)
            tried.attempt.reason = objection or ("" if is_proven else OUT_OF_TIME)

    def _final_trial(self, kept: list[Tried]) -> Throughput | None:
        """A trial with exactly these changes."""
        if len(kept) == len(self._search.kept):
            return (
                self._rounds[0][-1] if self._rounds else next(iter(self._search.best_trials), None)
            )
        return self._rounds[0][1] if self._rounds and not kept else None

    def _gain(self, before: int, after: int) -> Gain | None:
        if len(self._rounds) < _FEWEST_ROUNDS:
            return None
        return gain_of([r[before] for r in self._rounds], [r[after] for r in self._rounds], 95)


def _with_hidden_effects(verdict: LossVerdict, changes: list[Tried]) -> LossVerdict:
    """A trial may end before a change shows in the loss. That does not make it unchanged."""
    effect = next(filter(None, (tried.candidate.change.hidden_effect for tried in changes)), "")
    if not effect or verdict.kind not in ("identical", "rounding"):
        return verdict
    return LossVerdict("changed", verdict.steps, verdict.change, effect)


def _curve(name: str, throughput: Throughput) -> Curve:
    shown = throughput.losses[:_MOST_CURVE_POINTS]
    samples = list(itertools.accumulate(rows for rows, _ in shown))
    return Curve(name, samples, [loss for _, loss in shown])
