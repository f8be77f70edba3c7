"""One HTML file that holds its data, style and scripts, and asks the network for nothing."""

import html
import importlib.util
import re
import string
from pathlib import Path

import msgspec
from zlib_ng import zlib_ng

from torchpace.report.panels import Findings, Flame, Subject, View
from torchpace.report.sources import find_sources

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = (
    "dom",
    "units",
    "sources",
    "tables",
    "charts",
    "spans",
    "timeline_canvas",
    "timeline",
    "flame",
    "panels",
    "app",
)
FRAME_FILE = re.compile(r"^(.+)\(\d+\): ", re.MULTILINE)


def render_page(title: str, views: list[View], subjects: list[Subject], directory: str = "") -> str:
    """`views` are always listed; a subject's are listed while the switcher is on it.

    Relative source paths are looked for in `directory`, then as Python would look.
    """
    everything = [*views, *(view for subject in subjects for view in subject.views)]
    distinct = {id(view): view for view in everything}  # a run's workers share some
    numbers = {identity: number for number, identity in enumerate(distinct)}

    def listed(views: list[View]) -> list[dict[str, object]]:
        return [{"title": view.title, "pack": numbers[id(view)]} for view in views]

    index = {
        "views": listed(views),
        "subjects": [
            {"run": each.run, "worker": each.worker, "span": each.span, "views": listed(each.views)}
            for each in subjects
        ],
        "sources": find_sources(set().union(*map(_files_named, distinct.values())), directory),
        "packs": [zlib_ng.compress(msgspec.json.encode(v.panels), 2) for v in distinct.values()],
    }
    return string.Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        data=msgspec.json.encode(index).decode().replace("<", "\\u003c"),
        plotly=_plotly(),
        script="\n".join(_asset(f"{name}.js") for name in SCRIPTS),
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _plotly() -> str:
    """Found without importing the package, which takes longer than writing the page."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    script = Path(package.origin).with_name("package_data") / "plotly.min.js"
    return script.read_text(encoding="utf-8")


def _files_named(view: View) -> set[str]:
    files = set()
    for panel in view.panels:
        if isinstance(panel, Findings):
            files |= {finding.file for finding in panel.findings}
        elif isinstance(panel, Flame):
            files |= set(FRAME_FILE.findall("\n".join(panel.names)))
    for table in view.tables():
        for position, column in enumerate(table.columns):
            if column.unit == "location":
                files |= {row[position] for row in table.rows}
            elif column.unit == "stack":
                frames = {frame for row in table.rows for frame in row[position].split("\n")}
                files |= set(FRAME_FILE.findall("\n".join(frames)))
    return {file for file in files if file}
