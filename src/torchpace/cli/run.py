"""`torchpace run`."""

import shlex
import sys
import tempfile
from pathlib import Path

import click

from torchpace.boot.settings import Settings
from torchpace.cli.failure import Failure
from torchpace.cli.job_words import TakesJob, job_command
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


@click.command(cls=TakesJob)
@click.option("--exact", is_flag=True, help="Only bit-identical speed-ups.")
@click.option("--off", multiple=True, metavar="NAME", help="Turn a speed-up off; repeatable.")
@click.option("--print-env", is_flag=True, help="Print the settings to use without a launcher.")
def run(exact: bool, off: tuple[str, ...], print_env: bool) -> None:
    """Run the same script, with the same mathematics, faster."""
    turned_off = tuple(name for names in off for name in names.split(","))
    try:
        check_names(turned_off)
    except ValueError as error:
        raise Failure(str(error)) from error
    if print_env:
        return _print_environment(Settings(accelerate=True, exact=exact, off=turned_off))
    command = job_command()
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
