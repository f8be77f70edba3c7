"""`torchpace diff`."""

import dataclasses
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import report_output as output
from torchpace.cli.failure import Failure
from torchpace.cli.report_input import load


def diff(
    a: Annotated[Path, typer.Argument(help="The baseline: a recording, a trace or one run.")],
    b: Annotated[Path, typer.Argument(help="What to compare with it.")],
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if B is slower by more than this."),
    ] = None,
    batch_sizes: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="A B", help="Samples per step and rank, if not as inferred."),
    ] = None,
    html: output.HtmlOption = None,
    json: output.JsonOption = None,
    csv: output.CsvOption = None,
    should_open: output.OpenOption = True,
) -> None:
    """Show what changed between two recordings or traces."""
    limit = None if fail_over is None else _percentage(fail_over)
    if batch_sizes and min(batch_sizes) < 1:
        raise Failure("--batch-sizes takes two numbers of 1 or more")
    output.check_destinations(html, json)
    sides = [(path, load(path)) for path in (a, b)]

    from torchpace.analysis.comparison import compare
    from torchpace.report import comparison_report, csv_files, document, page

    profiles = []
    for position, (path, contents) in enumerate(sides):
        if len(contents.runs) > 1:
            names = ", ".join(run.name for run in contents.runs[:5])
            raise Failure(f"{path} holds several runs ({names}); name the folder of one")
        if limit is not None and contents.problems:
            raise Failure(f"--fail-over needs every trace in {path} to be readable")
        profile = contents.profile(str(path))
        if not profile.step_us:
            raise Failure(f"{path} holds no step to compare")
        if batch_sizes:
            profile = dataclasses.replace(profile, samples_per_step=batch_sizes[position])
        profiles.append(profile)
    comparison = compare(*profiles)

    output.say(comparison_report.describe_comparison(comparison), json)
    views = [comparison_report.comparison_view(comparison)]
    if json:
        output.write_json(json, document.render_json(sides[1][1], comparison))
    if csv:
        with output.writing(csv) as folder:
            csv_files.write_csv_files(folder, views, [])
    if html or not (json or csv or fail_over):
        text = page.render_page(" and ".join(contents.title for _, contents in sides), views, [])
        output.say(["", f"Report: {output.write_page(html, text, should_open)}"], json)
    if limit is not None and comparison.change * 100 > limit + 1e-9:
        print(f"torchpace: B is {comparison.change:.1%} slower, over {limit:g}%", file=sys.stderr)
        raise typer.Exit(1)


def _percentage(text: str) -> float:
    try:
        percentage = float(text.removesuffix("%"))
    except ValueError:
        percentage = math.nan
    if not math.isfinite(percentage):
        raise Failure(f"--fail-over takes a percentage such as 5, not {text!r}")
    return percentage
