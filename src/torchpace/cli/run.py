"""`torchpace run`."""

import shlex
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from torchpace.boot.settings import Settings
from torchpace.cli.failure import Failure
from torchpace.cli.job_words import job_command
from torchpace.runner.environment import (
    NoRuntime,
    allocator_variables,
    preload_variables,
    speedup_environment,
)
from torchpace.runner.launch import NOTHING_ATTACHED, launch
from torchpace.runner.signals import exit_as
from torchpace.speedups.engine.catalog import check_names
from torchpace.speedups.engine.ledger import read_entries, summarize


def run(
    context: typer.Context,
    exact: Annotated[bool, typer.Option("--exact", help="Only bit-identical speed-ups.")] = False,
    off: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Turn a speed-up off; repeatable.")
    ] = None,
    print_env: Annotated[
        bool, typer.Option("--print-env", help="Print the settings to use without a launcher.")
    ] = False,
) -> None:
    """Run the same script, with the same mathematics, faster."""
    turned_off = tuple(name for names in off or [] for name in names.split(","))
    try:
        check_names(turned_off)
    except ValueError as error:
        raise Failure(str(error)) from error
    if print_env:
        return _print_environment(Settings(accelerate=True, exact=exact, off=turned_off))
    command = job_command(context)
    with tempfile.TemporaryDirectory(prefix="torchpace-", ignore_cleanup_errors=True) as folder:
        settings = Settings(folder, accelerate=True, exact=exact, off=turned_off)
        returncode = launch(command, settings, speedup_environment(settings))
        if Path(folder, "attached").exists():
            print(summarize(read_entries(Path(folder))), file=sys.stderr)
        else:
            print(f"torchpace: {NOTHING_ATTACHED}", file=sys.stderr)
    exit_as(returncode)


def _print_environment(settings: Settings) -> None:
    variables = allocator_variables(settings)
    try:
        variables.update(preload_variables(settings))
    except NoRuntime as reason:
        raise Failure(f"No OpenMP runtime to preload: {reason}.") from reason
    for name, value in variables.items():
        print(f"{name}={shlex.quote(value)}")
    if not variables:
        print("torchpace: there is nothing to set here.", file=sys.stderr)
