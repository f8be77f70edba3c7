"""`torchpace why`."""

import sys
import tempfile
from pathlib import Path

import click

from torchpace.analysis.job import Job
from torchpace.boot.guard import guarded
from torchpace.boot.settings import Settings
from torchpace.cli.failure import Failure
from torchpace.cli.job_words import TakesJob, job_command
from torchpace.cli.live import Live
from torchpace.cli.status_line import status_line
from torchpace.recording.notes import TRACED
from torchpace.recording.reader import Recording, join_other_hosts
from torchpace.report.verdict import verdict
from torchpace.rules.engine.diagnosis import diagnose
from torchpace.runner.command import Command
from torchpace.runner.launch import NOTHING_ATTACHED, launch
from torchpace.runner.launch_log import LaunchLog
from torchpace.runner.signals import exit_as
from torchpace.runner.stopping import reap_leftovers

_DEFAULT_OUT = "torchpace-runs"


@click.command(cls=TakesJob)
@click.option("--json", type=Path, metavar="FILE", help="Write the figures and findings as JSON.")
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
    if json and not json.resolve().parent.is_dir():
        raise Failure(f"--json {json}: there is no such folder. The script was not started.")
    if json and json.is_file() and json.suffix != ".json" and json.stat().st_size:
        raise Failure(f"--json takes a file to write, and {json} would be overwritten.")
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
    with status_line() as show:
        live = Live(log, seconds, show)
        tick = guarded(live.tick, lambda fault: _say(f"live progress turned off: {fault}"))
        returncode = launch(command, settings, on_tick=tick)
    if live.has_stopped:
        reap_leftovers()
        returncode = 0
        _say(f"stopped the script after {log.elapsed_s:.0f} s, as --seconds asked.")
    log.close(returncode, live.has_stopped)
    # Whatever goes wrong with the report, the script's exit code comes through.
    guarded(_report, lambda fault: _say(f"the report failed: {fault}"))(live.recording, json, trace)
    return returncode


def _report(recording: Recording, json: Path | None, trace: bool) -> None:
    folder = recording.folders[0]
    if not recording.catch_up().processes:
        _say("nothing could be recorded." if (folder / "attached").exists() else NOTHING_ATTACHED)
        return
    join_other_hosts(recording, sorted(set(folder.parent.iterdir()) - {folder}))
    job = Job(recording)
    findings = diagnose(job)
    print(f"\n{verdict(job, findings)}\n", file=sys.stderr)
    if trace and not any(note.number for log in recording.processes for note in log.notes(TRACED)):
        _say("no trace was taken: the script runs its own profiler, or made too few steps.")

    from torchpace.report import contents, document, layout  # not while the job needs the cores

    report = contents.of_recording(job, findings)
    try:
        if json:
            json.write_bytes(document.render_json(report))
        page = folder / "report.html"
        page.write_text(layout.render_html(report), encoding="utf-8")
    except OSError as error:
        _say(f"the report could not be written: {error.strerror}.")
    else:
        print(f"Report: {job.shown(str(page))}", file=sys.stderr)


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
    _say(f"{problem} Recording in {log.folder} instead.")
    return log


def _say(message: str) -> None:
    print(f"torchpace: {message}", file=sys.stderr)
