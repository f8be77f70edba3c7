"""The view of a tuning."""

from msgspec import Struct

from torchpace.recording.tuning import Attempt, BatchPoint, Tuning
from torchpace.report.panels import Bars, Headline, Lines, Panel, Series, View, filled, table
from torchpace.report.tuning_text import headline, loss_text, times


class _Change(Struct):
    outcome: str
    what: str
    speedup: str
    loss: str
    steps_to_pay_back: int | None
    remarks: str
    source_edit: str


def tuning_view(tuning: Tuning) -> View:
    outcomes = {
        "kept": tuning.kept,
        "rejected": tuning.rejected,
        "not settled": tuning.untried,
        "needs --allow": tuning.worth_allowing,
    }
    changes = [_row(outcome, each) for outcome, attempts in outcomes.items() for each in attempts]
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
        table("changes", "Changes", changes, note="Each against the plan as it stood."),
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


def _row(outcome: str, attempt: Attempt) -> _Change:
    return _Change(
        outcome,
        attempt.title,
        times(attempt.gain) if attempt.gain else "",
        loss_text(attempt.loss) if attempt.loss else "",
        attempt.pays_back_after_steps,
        attempt.reason or attempt.note,
        attempt.edit,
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
