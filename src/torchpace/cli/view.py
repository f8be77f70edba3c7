"""`torchpace view`."""

from pathlib import Path
from typing import Annotated

import typer

from torchpace.cli import report_output as output
from torchpace.cli.failure import Failure
from torchpace.cli.report_input import load
from torchpace.report.gathering import TIMELINE_SPANS


def view(
    path: Annotated[
        Path | None, typer.Argument(help="A recording, a trace, or a folder of traces.")
    ] = None,
    logdir: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The same, as TensorBoard spells it.")
    ] = None,
    html: output.HtmlOption = None,
    json: output.JsonOption = None,
    csv: output.CsvOption = None,
    should_open: output.OpenOption = True,
    timeline_spans: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most spans that the timelines hold.")
    ] = TIMELINE_SPANS,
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
        from torchpace.report import csv_files, layout, page

        views, subjects = layout.lay_out(contents)
        if csv:
            with output.writing(csv) as folder:
                csv_files.write_csv_files(folder, views, subjects)
        if wants_page:
            text = page.render_page(contents.title, views, subjects)
            output.say(["", f"Report: {output.write_page(html, text, should_open)}"], json)
