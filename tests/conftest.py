import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import hypothesis
import pytest

# Tests run side by side, and OpenMP's spin-wait collapses on shared cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    for marker in item.iter_markers("from_torch"):
        if torch.__version__ < marker.args[0]:
            pytest.skip(f"needs torch {marker.args[0]}")


@pytest.fixture
def script(tmp_path):
    """Write a script into the test's folder and give its name."""

    def write(source, name="train.py"):
        (tmp_path / name).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return name

    return write


@pytest.fixture
def python(tmp_path):
    """Run this interpreter in the test's folder; `env` adds to the environment."""

    def run(*arguments, check=True, env=None, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            encoding="utf-8",
            timeout=240,
            **options,
        )
        assert not (check and done.returncode), done.stderr
        return done

    return run


@pytest.fixture
def torchpace_cli(python):
    return lambda *arguments, **options: python("-m", "torchpace", *arguments, **options)


@pytest.fixture
def start(tmp_path):
    """Start `torchpace` in a session of its own, which is killed after the test."""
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
