import contextlib
import os
import signal
import subprocess
import sys

import pytest

from torchpace.analysis.job import Job
from torchpace.recording.reader import read_recording


@pytest.fixture
def recorded(tmp_path):
    """The newest recording in the test's folder, measured."""

    def measure():
        job = Job(read_recording(tmp_path / "torchpace-runs"))
        assert job.problems == []
        return job

    return measure


@pytest.fixture
def start(tmp_path):
    launchers = []

    def launch(*words):
        launchers.append(
            subprocess.Popen(
                [sys.executable, "-m", "torchpace", *words],
                cwd=tmp_path,
                text=True,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                # A shell's background job, as the tests may be, ignores it.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        )
        return launchers[-1]

    yield launch
    for launcher in launchers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(launcher.pid, signal.SIGKILL)
