"""`torchpace why`."""

import functools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchpace.boot.guard import guarded
from torchpace.boot.settings import Settings
from torchpace.cli.failure import Failure
from torchpace.cli.job_words import TakesJob, job_command
from torchpace.cli.report_output import check_writable, json_option
from torchpace.cli.status_line import status_line
from torchpace.cli.stderr import say
from torchpace.runner.command import Command
from torchpace.runner.launch import launch
from torchpace.runner.launch_log import LaunchLog
from torchpace.runner.signals import exit_as

if TYPE_CHECKING:
    from torchpace.cli.live import Live

_DEFAULT_OUT = "torchpace-runs"


@click.command(cls=TakesJob)
@json_option
@click.option(
    "--seconds",
    type=click.FloatRange(min=0),
    metavar="N",
    help="Stop the script at a step boundary after N seconds.",
)
@click.option("--out", type=Path, metavar="DIR", help=f"Record under DIR, not ./{_DEFAULT_OUT}.")
@click.option("--trace", is_flag=True, help="Also profile the operators of a few steps.")
def why(json: Path | None, seconds: float | None, out: Path | None, trace: bool) -> None:
    """Find out where the time goes, the cause at your line, and the fix."""
    command = job_command()
    check_writable("--json", json, ".json")
    exit_as(explain(command, open_log(command, out), json, seconds, trace))


def explain(
    command: Command,
    log: LaunchLog,
    json: Path | None = None,
    seconds: float | None = None,
    trace: bool = False,
) -> int:
    """Watch the command, report on it, and give its return code."""
    settings = Settings(str(log.folder), watch=True, trace=trace, stoppable=seconds is not None)

    @functools.cache
    def watcher() -> "Live":
        from torchpace.cli.live import Live  # with the analysis, while the script imports torch

        return Live(log, seconds, show)

    with status_line() as show:
        tick = guarded(
            lambda pid: watcher().tick(pid),
            lambda fault: say(f"live progress turned off: {fault}"),
        )
        returncode = launch(command, settings, on_tick=tick)
    live = watcher()
    if live.stopped:
        live.await_stop()
        returncode = 0
        say(f"stopped the script after {log.elapsed_s:.0f} s, as --seconds asked.")
    log.close(returncode, bool(live.stopped))
    # Whatever goes wrong with the report, the script's exit code comes through.
    guarded(live.report, lambda fault: say(f"the report failed: {fault}"))(json, trace)
    return returncode


def open_log(command: Command, out: Path | None) -> LaunchLog:
    about = (command.name, command.option_names, command.target)
    try:
        return LaunchLog(out or Path(_DEFAULT_OUT), *about)
    except OSError as error:
        problem = f"{out or _DEFAULT_OUT} cannot be written: {error.strerror}."
        if out:
            raise Failure(f"{problem} The script was not started.") from error
    try:
        log = LaunchLog(Path(tempfile.mkdtemp(prefix="torchpace-")), *about)
    except OSError as error:
        raise Failure(f"{problem} Choose another folder with --out.") from error
    say(f"{problem} Recording in {log.folder} instead.")
    return log
