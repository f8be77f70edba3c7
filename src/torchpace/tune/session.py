"""One tuning, from the survey to its account. Ctrl-C ends it early, and loses nothing proven."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import psutil

from torchpace.analysis.job import Job
from torchpace.boot.guard import guarded
from torchpace.machine.allocation import own_allocation
from torchpace.recording.reader import Recording
from torchpace.rules.engine.diagnosis import diagnose
from torchpace.runner.launch_log import LaunchLog
from torchpace.tune.confirmation import Confirmation
from torchpace.tune.results import Attempt, Tuning
from torchpace.tune.search import Search
from torchpace.tune.survey import Survey
from torchpace.tune.trial_runner import OUT_OF_TIME, TrialFailure, TrialRunner


@dataclass
class CannotTune(Exception):
    failure: TrialFailure


def tune_job(
    runner: TrialRunner,
    log: LaunchLog,
    barred: Collection[str],
    sandbox: str,
    say: Callable[[str | Survey | Attempt], None],
) -> tuple[Survey, Tuning]:
    stock = runner.survey(log.folder, log.read_gpus)
    log.close(0, was_stopped=True)
    if isinstance(stock, TrialFailure):
        raise CannotTune(stock)
    job = Job(Recording([log.folder]).catch_up())
    cores = own_allocation().cores
    findings = guarded(diagnose, lambda fault: say(f"The diagnosis failed: {fault}"))(job) or []
    survey = Survey(job, findings, cores, psutil.virtual_memory().available, stock)
    say(survey)
    search = Search(runner, survey.candidates, barred, say)
    confirmation = Confirmation(search, stock)
    with contextlib.suppress(KeyboardInterrupt):
        if (failure := search.run(stock)) and failure.reason != OUT_OF_TIME:
            raise CannotTune(replace(failure, reason=f"under `torchpace run` {failure.reason}"))
        say("Confirming on fresh trials.")
        confirmation.run()
    return survey, confirmation.tuning(sandbox)
