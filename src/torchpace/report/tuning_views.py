"""The view of a tuning."""

from msgspec import Struct

from torchpace.report.panels import (
    Advice,
    Bars,
    Findings,
    Headline,
    Lines,
    Panel,
    Series,
    View,
    filled,
    table,
)
from torchpace.report.tuning_text import evidence, headline
from torchpace.tune.results import Attempt, BatchPoint, Tuning


class _NotKept(Struct):
    what: str
    why_not: str
    speedup: str
    loss: str
    steps_to_pay_back: int | None


def tuning_view(tuning: Tuning) -> View:
    not_kept = [*tuning.rejected, *tuning.untried, *tuning.worth_allowing]
    first, *rest = headline(tuning)
    timed = [trial for trial in tuning.trials if trial.samples_per_s]
    # A long fast trial would squeeze the part that the curves share into a corner.
    reach = 2 * min((curve.samples[-1] for curve in tuning.curves), default=0)
    curves = [
        Series(curve.name, curve.losses[: len(samples)], samples)
        for curve in tuning.curves
        for samples in [[at for at in curve.samples if at <= reach] or curve.samples[:2]]
    ]
    panels = filled(
        Headline(first, " ".join([*rest, f"Sandbox: {tuning.sandbox}."]), []),
        Findings(list(map(_card, tuning.kept))) if tuning.kept else None,
        table("not_kept", "Not kept", list(map(_row, not_kept))),
        *_batch_charts(tuning.batch_sizes),
        Lines("Loss", "Samples", curves, "number"),
        Bars(
            "Samples a second",
            [trial.setup for trial in timed],
            [Series("Samples a second", [trial.samples_per_s for trial in timed])],
            "number",
            "Every trial, in the order in which they were timed.",
            horizontal=True,
        ),
        table("trials", "Trials", tuning.trials),
    )
    return View("Trials", panels)


def _card(kept: Attempt) -> Advice:
    gain = f"{kept.gain.speedup:.2f}x" if kept.gain else ""
    found = f"{evidence(kept)}. {kept.note}"
    return Advice(kept.name, kept.title, kept.edit, gain, found, None, None, "")


def _row(attempt: Attempt) -> _NotKept:
    return _NotKept(
        attempt.title,
        attempt.reason or f"it needs --allow {attempt.name}",
        str(attempt.gain) if attempt.gain else "",
        attempt.loss.kind if attempt.loss else "",
        attempt.pays_back_after_steps,
    )


def _batch_charts(points: list[BatchPoint]) -> list[Panel]:
    note = " ".join(f"At {each.batch_size}, {each.problem}." for each in points if each.problem)
    sizes = [point.batch_size for point in points]
    rates = Series("Samples a second", [point.samples_per_s for point in points], sizes)
    peaks = Series("Peak memory", [point.peak_bytes for point in points], sizes)
    charts: list[Panel] = [
        Lines("Samples a second by batch size", "Batch size", [rates], "number", note),
        Lines(
            "Peak memory by batch size", "Batch size", [peaks], "bytes", "Of one process or GPU."
        ),
    ]
    return charts if points[1:] else []
