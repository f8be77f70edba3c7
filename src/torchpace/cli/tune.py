"""`torchpace tune`."""

import difflib
import re
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import click

from torchpace.analysis.units import printable
from torchpace.cli import report_output as output
from torchpace.cli.failure import Failure
from torchpace.cli.job_words import TakesJob, job_command
from torchpace.cli.status_line import status_line
from torchpace.cli.why import open_log
from torchpace.report import contents, document, layout
from torchpace.report.tuning_plan import plan_text
from torchpace.report.tuning_text import outcome, summary
from torchpace.report.verdict import verdict
from torchpace.runner.lifeline import swept_if_we_die
from torchpace.tune.change import need_allowing
from torchpace.tune.plan import DEFAULT_FILE, measured_on, save_plan
from torchpace.tune.results import Attempt, write_tuning
from torchpace.tune.sandbox import MODES, NoSandbox, Sandbox, find_sandbox
from torchpace.tune.session import CannotTune, tune_job
from torchpace.tune.survey import Survey
from torchpace.tune.trial_runner import MARK, OUT_OF_TIME, TrialFailure, TrialRunner

NEED_ALLOWING = need_allowing()
_LINES_OF_OUTPUT = 12
_NETWORK_ERROR = re.compile(r"network|name resolution|Connection\w*Error|URLError|offline", re.I)
_INTERRUPTED = 130
_SECONDS = click.FloatRange(min=0, min_open=True)


@click.command(cls=TakesJob)
@click.option(
    "--allow",
    multiple=True,
    metavar="NAMES",
    help=f"Also try these, which change training: {', '.join(NEED_ALLOWING)}; or all.",
)
@click.option("--budget", type=_SECONDS, default=300, metavar="SECONDS", help="Default: 300.")
@click.option("--window", type=_SECONDS, metavar="SECONDS", help="How long to time each trial.")
@click.option("--plan", type=Path, default=DEFAULT_FILE, metavar="FILE", help="The plan to write.")
@output.json_option
@click.option("--out", type=Path, metavar="DIR", help="Put the report under DIR.")
@click.option(
    "--sandbox", type=click.Choice(list(MODES)), help="By default, the strongest that works."
)
@click.option("--unprotected", is_flag=True, help="Run trials though the sandbox has gaps.")
def tune(
    allow: tuple[str, ...],
    budget: float,
    window: float | None,
    plan: Path,
    json: Path | None,
    out: Path | None,
    sandbox: str | None,
    unprotected: bool,
) -> None:
    """Try further changes, measure them, and write the proven ones to a plan."""
    barred = set(NEED_ALLOWING) - _allowed(allow)
    output.check_writable("--plan", plan, ".toml")
    output.check_writable("--json", json, ".json")
    command = job_command()
    measured = measured_on(command)  # now: the script may be edited while trials run
    confinement = _sandbox_with_consent(sandbox, unprotected)
    log = open_log(command, out)
    _say(f"torchpace: tuning {command.name} for up to {budget:g} s. Ctrl-C keeps what is proven.")
    _say(f"In trials, {confinement.describe()}.")
    window = window or min(max(budget / 120, 0.5), 1.5)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="torchpace-", ignore_cleanup_errors=True) as scratch,
        swept_if_we_die(f"{MARK}={scratch}", scratch),
        status_line() as show,
    ):
        runner = TrialRunner(command, confinement, Path(scratch), budget, window, show)
        try:
            survey, tuning = tune_job(runner, log, barred, confinement.describe(), _say)
        except CannotTune as error:
            raise Failure(_explained(command.name, error.failure, confinement)) from error
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)

    _say(f"\n{summary(tuning)}\n")
    if tuning.kept or not tuning.was_cut_short:
        with output.writing(plan) as file:
            earlier = save_plan(file, plan_text(tuning, measured))
        words = shlex.join(click.get_current_context().meta["job"])
        _say(f"Plan:   torchpace run --plan {shlex.quote(str(plan))} {words}")
        if earlier:
            _say(f"        The plan that was there is now {earlier}.")
    with output.writing(log.folder / "report.html") as page:
        write_tuning(log.folder, tuning)
        report = contents.of_recording(survey.job, survey.findings)
        page.write_text(layout.render_html(report), encoding="utf-8")
    if json:
        output.write_json(json, document.render_json(report))
    _say(f"Report: {survey.job.shown(str(page))}")


def _say(news: str | Survey | Attempt) -> None:
    if isinstance(news, Survey):
        news = f"\n{verdict(news.job, news.findings)}\n"
    click.echo(news if isinstance(news, str) else outcome(news), err=True)


def _allowed(words: tuple[str, ...]) -> set[str]:
    names = {name.strip() for word in words for name in word.split(",")} - {""}
    for name in sorted(names - {"all", *NEED_ALLOWING}):
        nearest = difflib.get_close_matches(name, NEED_ALLOWING, n=1)
        others = f"It takes {', '.join(NEED_ALLOWING)} or all."
        hint = f"Did you mean {nearest[0]}?" if nearest else others
        raise Failure(f"--allow does not know {name!r}. {hint}")
    return set(NEED_ALLOWING) if "all" in names else names


def _sandbox_with_consent(wanted: str | None, has_consent: bool) -> Sandbox:
    try:
        sandbox = find_sandbox(wanted)
    except NoSandbox as error:
        raise Failure(str(error)) from error
    if sandbox.unprotected and not has_consent:
        gaps = "".join(f"\n  - {gap}" for gap in sandbox.unprotected)
        warning = f"Trials start the script many times, and here the system cannot protect:{gaps}\n"
        is_interactive = sys.stdin.isatty() and sys.stderr.isatty()
        if not (is_interactive and click.confirm(f"{warning}Run them anyway?", err=True)):
            advice = "No trial was run. If that can do no harm, add --unprotected."
            raise Failure(warning * (not is_interactive) + advice)
    return sandbox


def _explained(name: str, failure: TrialFailure, sandbox: Sandbox) -> str:
    if failure.reason == OUT_OF_TIME:
        return f"{name} reached no steady training steps within the budget. Raise --budget."
    lines = [f"{name} cannot be tuned: {failure.reason.rstrip('.')}."]
    if failure.output.strip():
        lines += [f"  | {line}" for line in failure.output.splitlines()[-_LINES_OF_OUTPUT:]]
        lines.append(f"In trials, {sandbox.describe()}.")
    if _NETWORK_ERROR.search(failure.reason):
        lines.append("If it downloads something, run it once with python first.")
    return "\n".join(map(printable, lines))
