"""The `torchpace` command."""

import importlib
import importlib.util
import sys

import typer

from torchpace.cli.failure import Failure
from torchpace.cli.job_words import TakesJob
from torchpace.runner.command import BadCommand

_VERBS = ("why", "run", "tune", "view", "diff", "demo")
_TAKE_A_JOB = ("why", "run", "tune")


def main() -> None:
    app = typer.Typer(
        help="Find out why a PyTorch training script is slow, and make it fast, without an edit.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=lambda: None,  # keeps the verb a verb when only one is loaded
    )
    # A verb pays only for its own imports.
    for verb in [verb for verb in _VERBS if [verb] == sys.argv[1:2]] or _VERBS:
        if importlib.util.find_spec(f"torchpace.cli.{verb}"):
            function = getattr(importlib.import_module(f"torchpace.cli.{verb}"), verb)
            app.command(cls=TakesJob if verb in _TAKE_A_JOB else None)(function)
    try:
        # On Windows the parser would expand *, ~ and %NAME% in the script's arguments.
        app(prog_name="torchpace", windows_expand_args=False)
    except (Failure, BadCommand) as failure:
        print(f"torchpace: {failure}", file=sys.stderr)
        sys.exit(2)
