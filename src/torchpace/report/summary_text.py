"""What `view` prints."""

from torchpace.report.contents import Contents
from torchpace.report.trace_text import describe_traces


def describe(contents: Contents) -> list[str]:
    lines = []
    for run in contents.runs:
        lines += describe_traces(run.summaries)
    return lines
