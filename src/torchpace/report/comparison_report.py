"""A comparison, for the terminal and for the page."""

from torchpace.analysis import units
from torchpace.analysis.comparison import Comparison, Side
from torchpace.report.panels import (
    Bars,
    Headline,
    Notes,
    Part,
    Series,
    Tabs,
    Tiles,
    View,
    filled,
    table,
)

TITLES = {
    "phases": "Phases",
    "device_phases": "Phases on the device",
    "breakdown": "Kinds of work",
    "lines": "Source lines",
    "operators_on_host": "Operators on the host",
    "operators_on_device": "Operators on the device",
    "kernels": "Kernels",
}
NOT_IN_TERMINAL = ("device_phases", "breakdown")
MOST_ROWS = 5


def verdict(comparison: Comparison) -> str:
    change, per = comparison.change, comparison.per
    work = "for the same work" if per == "step" and comparison.scaling_efficiency else f"per {per}"
    if abs(change) < 0.005:
        return f"A and B take the same time {work}"
    if change < 0:
        return f"B is {1 / (1 + change):.2f}x as fast as A {work}"
    return f"B takes {change:.1%} longer than A {work}"


def describe_comparison(comparison: Comparison) -> list[str]:
    lines = [verdict(comparison), *_scaling(comparison)]
    for label, side in (("A", comparison.a), ("B", comparison.b)):
        facts = [
            f"{units.duration(side.mean_step_us / 1e6)} a step",
            f"batch {side.samples_per_step:g}" if side.samples_per_step else "",
            f"{side.ranks} ranks" if side.ranks > 1 else "",
            f"{units.figure(side.samples_per_s)} samples/s" if side.samples_per_s else "",
            f"peak memory {units.size(side.peak_memory_bytes)}" if side.peak_memory_bytes else "",
        ]
        lines.append(f"  {label} {side.name}: {', '.join(filter(None, facts))}")
    lines += comparison.notes
    for name, changes in comparison.tables.items():
        if name not in NOT_IN_TERMINAL:
            lines += ["", f"{TITLES[name] + ', per ' + comparison.per:<54}{'A':>10}{'B':>10}"]
            lines += [
                f"  {units.printable(row.name, 51):<52}"
                f"{units.duration(row.a_us / 1e6):>10}{units.duration(row.b_us / 1e6):>10}"
                f"{'new' if row.change is None else format(row.change, '+.0%'):>8}"
                for row in changes[:MOST_ROWS]
            ]
    return [units.printable(line) for line in lines]


def _scaling(comparison: Comparison) -> list[str]:
    if comparison.scaling_efficiency is None:
        return []
    fewer, more = sorted([comparison.a.ranks, comparison.b.ranks])
    return [f"Scaling efficiency from {fewer} to {more} ranks: {comparison.scaling_efficiency:.0%}"]


def comparison_view(comparison: Comparison) -> View:
    per = f"Per {comparison.per} and worker"
    return View(
        "Comparison",
        filled(
            Headline(verdict(comparison), "".join(_scaling(comparison)), []),
            Notes(comparison.notes),
            _tiles("A", comparison.a),
            _tiles("B", comparison.b),
            Bars(
                "Phases",
                ["A", "B"],
                [Series(row.name, [row.a_us, row.b_us]) for row in comparison.tables["phases"]],
                "us",
                f"{per}, on the host.",
                horizontal=True,
            ),
            Tabs(
                [
                    table(
                        name,
                        TITLES[name],
                        rows,
                        note=f"{per}; calls per step.",
                        bar="difference_us",
                    )
                    for name, rows in comparison.tables.items()
                ]
            ),
        ),
    )


def _tiles(label: str, side: Side) -> Tiles:
    parts = [
        Part("Step", side.mean_step_us, "us"),
        Part("Samples per step and rank", side.samples_per_step),
        Part("Ranks", side.ranks),
        Part("Samples per second", side.samples_per_s),
        Part("Peak memory", side.peak_memory_bytes, "bytes"),
    ]
    return Tiles(label, side.name, parts)
