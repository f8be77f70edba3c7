"""`torchpace view`."""

from pathlib import Path

import click

from torchpace.cli import report_output as output
from torchpace.cli.failure import Failure
from torchpace.cli.report_input import load
from torchpace.report.gathering import TIMELINE_SPANS


@click.command()
@click.argument("path", type=Path, required=False)
@click.option("--logdir", type=Path, metavar="FOLDER", help="PATH, as TensorBoard spells it.")
@output.destination_options
@click.option(
    "--timeline-spans",
    type=click.IntRange(min=0),
    default=TIMELINE_SPANS,
    metavar="N",
    help="The most spans that the timelines hold.",
)
def view(
    path: Path | None,
    logdir: Path | None,
    html: Path | None,
    json: Path | None,
    csv: Path | None,
    should_open: bool,
    timeline_spans: int,
) -> None:
    """Show a recording or torch.profiler traces as a web report."""
    source = path or logdir
    if not source or (path and logdir):
        raise Failure("name one recording, trace or log folder: torchpace view ./log")
    output.check_destinations(html, json)
    wants_page = bool(html or not (json or csv))
    contents = load(
        source,
        with_detail=wants_page or bool(csv),
        timeline_spans=timeline_spans if wants_page else 0,
    )

    from torchpace.report import document, summary_text

    output.say(summary_text.describe(contents), json)
    if json:
        output.write_json(json, document.render_json(contents))
    if csv or wants_page:
        from torchpace.report import csv_files, layout

        if csv:
            with output.writing(csv) as folder:
                csv_files.write_csv_files(folder, *layout.lay_out(contents))
        if wants_page:
            file = output.write_page(html, layout.render_html(contents), should_open)
            output.say(["", f"Report: {file}"], json)
