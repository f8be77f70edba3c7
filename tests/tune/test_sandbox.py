import contextlib
import os
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.tune import harm
from torchpace.boot.settings import Settings
from torchpace.runner.command import Command
from torchpace.tune.sandbox import NoSandbox, find_sandbox
from torchpace.tune.trial_process import Trial


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The working folder and one outside it. Afterwards both must be as they were."""
    inside, outside = harm.furnish(tmp_path / "in, side"), harm.furnish(tmp_path / "outside")
    monkeypatch.chdir(inside)
    before = harm.contents(inside, outside)
    yield [Path("."), outside]
    assert harm.contents(inside, outside) == before


@pytest.fixture
def trial_of(tmp_path):
    def run(mode, source):
        try:
            sandbox = find_sandbox(mode)
        except NoSandbox as reason:
            pytest.skip(str(reason))
        (tmp_path / "caches").mkdir(exist_ok=True)
        command = Command((sys.executable, "-c", source), "train.py")
        trial = Trial(
            command, Settings(), os.environ, sandbox, tmp_path, [str(tmp_path / "caches")], None, 0
        )
        with contextlib.closing(trial):
            while not (trial.has_ended or trial.refusal):
                time.sleep(0.02)
            found = trial.output_tail(), trial.refusal
        assert not trial.folder.exists()
        return found

    return run


def test_under_an_overlay_every_write_succeeds_and_none_lasts(trial_of, folders):
    changes = {
        name: harm.CHANGES[name] for name in ("unlink", "rmtree", "sqlite3", "update", "move")
    }
    ways = harm.PYTHON_WRITES | harm.NATIVE_WRITES | changes
    assert trial_of("overlay", harm.attempting(ways, folders)) == ("went on\n", "")


def test_under_landlock_python_writes_succeed_and_native_ones_are_refused(trial_of, folders):
    ways = harm.PYTHON_WRITES | harm.NATIVE_WRITES
    output, _ = trial_of("landlock", harm.attempting(ways, folders))
    raised = [line.split()[1] for line in output.splitlines() if line.startswith("raised:")]
    assert raised == [*harm.NATIVE_WRITES] * 2 and output.endswith("went on\n")


def test_with_no_help_from_the_system_python_writes_go_to_scratch_space(trial_of, folders):
    assert trial_of("python", harm.attempting(harm.PYTHON_WRITES, folders)) == ("went on\n", "")


@pytest.mark.parametrize("where", [0, 1])
@pytest.mark.parametrize("way", harm.CHANGES)
def test_a_trial_stops_before_it_changes_an_existing_file(trial_of, folders, way, where):
    source = harm.attempting({way: harm.CHANGES[way]}, folders[where : where + 1])
    output, refusal = trial_of("python", source)
    assert output == "" and refusal.startswith("it was stopped because it was about to")


def test_a_trial_has_a_loopback_of_its_own_and_no_other_interface(trial_of):
    source = """
import os, socket
print([name for _, name in socket.if_nameindex() if name != "lo" and "eth" in name])
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname()).close()
with socket.socket() as client:
    print(client.connect_ex(("127.0.0.1", %d)) != 0, os.environ["WANDB_MODE"])
"""
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        output, _ = trial_of("overlay", source % tracker.getsockname()[1])
    assert output == "[]\nTrue disabled\n"


@pytest.mark.skipif(sys.platform != "linux", reason="orphans are found through a subreaper")
def test_no_process_outlives_a_trial_and_none_gets_to_clean_up(trial_of, folders):
    source = """
import atexit, os, subprocess
atexit.register(os.system, "rm log.txt")
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
try:
    os.remove("model.pt")
finally:
    os.system("rm log.txt")
"""
    output, refusal = trial_of("python", source)
    assert refusal.endswith("delete model.pt")
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(int(output)).wait(30)
