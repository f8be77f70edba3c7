"""What `why` does around the script: arguments, streams, exit codes, signals and bad input."""

import json
import os
import signal
import sys

import psutil
import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

TRAINS = """
import sys, torch
from torch.utils.data import DataLoader
torch.manual_seed(0)
class Data(torch.utils.data.Dataset):
    def __len__(self): return 64
    def __getitem__(self, index): return torch.randn(8)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
for batch in DataLoader(Data(), 4, shuffle=True):
    model(batch).sum().backward()
print(__name__, sys.argv[1:], input(), sys.path)
print(model[0].weight.grad.tolist(), torch.rand(1).item())
token = "secret-literal"; model(torch.ones(3))
"""


def test_the_script_sees_no_difference_even_in_its_traceback(
    script, python, torchpace_cli, tmp_path
):
    job = (script(TRAINS), "--key", "secret-value", "--json", "--", "-m")
    options = {"check": False, "input": "typed\n", "env": {"API_KEY": "secret-variable"}}
    stock = python(*job, **options)
    watched = torchpace_cli("why", "--json", "why.json", *job, **options)
    assert (watched.stdout, watched.returncode) == (stock.stdout, 1)
    if sys.version_info >= (3, 11):
        assert watched.stderr.startswith(stock.stderr)
    assert "a step" in watched.stderr
    assert json.loads((tmp_path / "why.json").read_text())["steps"]["count"] == 15
    stored = [path for path in (tmp_path / "torchpace-runs").rglob("*") if path.is_file()]
    assert not any(b"secret-" in path.read_bytes() for path in stored)


def test_chains_to_the_users_sitecustomize(script, torchpace_cli, tmp_path):
    (tmp_path / "site").mkdir()
    script("theirs = True", "site/sitecustomize.py")
    script("import sitecustomize; print(sitecustomize.theirs)", "module.py")
    done = torchpace_cli("why", "-m", "module", env={"PYTHONPATH": str(tmp_path / "site")})
    assert done.stdout == "True\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "missing.py: no such script"),
        (["--", "no-such-program"], "no such command"),
        ([], "Say what to run"),
        (["--out", "train.py/runs", "train.py"], "cannot be written"),
        (["--json", "train.py", "train.py"], "would be overwritten"),
    ],
)
def test_bad_input_is_refused_before_the_script_starts(script, torchpace_cli, words, message):
    script("print('started')")
    done = torchpace_cli("why", *words, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("verb", ["why", "run"])
def test_says_so_when_nothing_attached(torchpace_cli, verb):
    done = torchpace_cli(verb, "--", sys.executable, "-I", "-c", "exit(7)", check=False)
    assert done.returncode == 7
    assert "No Python process" in done.stderr


def test_an_unwritable_default_folder_does_not_stop_the_script(script, torchpace_cli, tmp_path):
    (tmp_path / "torchpace-runs").write_text("a file of the user's")
    done = torchpace_cli("why", script("print('trained')"), env={"TMPDIR": str(tmp_path)})
    assert done.stdout == "trained\n" and "instead" in done.stderr


@posix
def test_a_full_disk_costs_only_the_recording(script, torchpace_cli):
    source = """
    import resource, signal, torch
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    weights = torch.ones(3, requires_grad=True)
    for _ in range(2000): weights.sum().backward()
    print(weights.grad[0].item())
    """
    done = torchpace_cli("why", script(source))
    assert done.stdout == "2000.0\n"
    assert done.stderr.count("File too large") == 1 and "Traceback" not in done.stderr


ENDLESS = """
import atexit, os, subprocess, sys, threading, time, torch
from pathlib import Path
from torch.utils.data import DataLoader
atexit.register(Path("half-trained").touch)
def save_checkpoint():
    with open("checkpoint", "w") as file:
        while "slowly" in sys.argv and not list(Path("torchpace-runs").glob("*/*.halted")):
            time.sleep(0.01)
        for part in "abcde":
            file.write(part); file.flush(); time.sleep(0.3)
if "slowly" in sys.argv:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    print(subprocess.Popen(["sleep", "300"], start_new_session=True, **quiet).pid, flush=True)
    half_made = os.open(f"/dev/shm/torch_{os.getpid()}_1_0", os.O_CREAT | os.O_RDWR, 0o600)
weights, log = torch.ones(3, requires_grad=True), open("log", "w")
try:
    for step, batch in enumerate(DataLoader(range(10**9), num_workers=1)):
        (weights * batch).sum().backward()
        if step == 1:
            log.write("buffered")
            threading.Thread(target=save_checkpoint).start()
        if step == 600:
            print("training", flush=True)
        time.sleep(0.002)
finally:
    Path("half-trained").touch()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_seconds_stops_after_the_save_and_runs_no_handler(script, start, tmp_path, recorded):
    launcher = start("why", "--seconds", "1", script(ENDLESS), "slowly")
    output, errors = launcher.communicate()
    detached = psutil.Process(int(output.split()[0]))
    assert detached.status() == psutil.STATUS_SLEEPING
    detached.kill()
    assert "stopped the script" in errors
    assert launcher.returncode == 0
    assert not (tmp_path / "half-trained").exists()
    assert [(tmp_path / name).read_text() for name in ("checkpoint", "log")] == [
        "abcde",
        "buffered",
    ]
    for process in recorded().processes:
        assert not psutil.pid_exists(process.pid)
        assert not os.path.exists(f"/dev/shm/torch_{process.pid}_1_0")


@pytest.mark.skipif(sys.platform != "linux", reason="needs the parent-death signal")
def test_a_recording_opens_after_sigkill_and_the_job_dies_with_us(script, start, recorded):
    launcher = start("why", script(ENDLESS))
    launcher.stdout.readline()
    launcher.kill()
    launcher.communicate()  # returns once every holder of the pipes has gone
    assert recorded().steps.count > 10


@posix
def test_ctrl_c_gives_the_report(script, start):
    launcher = start("why", script(ENDLESS))
    launcher.stdout.readline()
    os.killpg(launcher.pid, signal.SIGINT)
    errors = launcher.communicate()[1]
    assert "KeyboardInterrupt" in errors and "a step" in errors
    assert launcher.returncode == -signal.SIGINT


INTERRUPTED_AT_ONCE = """
import runpy, sys
class Interrupting:
    def find_spec(self, name, *_):
        if name == "click":
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupting())
runpy.run_module("torchpace", run_name="__main__")
"""


def test_ctrl_c_while_we_start_gives_no_traceback(python):
    done = python("-c", INTERRUPTED_AT_ONCE, check=False)
    assert (done.returncode, done.stderr) == (130, "")
