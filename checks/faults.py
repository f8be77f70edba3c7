"""Interrupts jobs at random moments, two at a time in one folder: `faults.py [TRIES [SEED]]`.

Linux only. It runs in a mount namespace of its own, with a 16 MB /dev/shm and a nearly full disk
for some recordings. It fails on a hang, a damaged file of the user's, an unreadable recording, a
traceback of the launcher's, or something of ours that is left: a process, a temporary folder, or
OpenMP's file in /dev/shm. A script's own ranks and shared memory may outlive it, as under python;
nothing of a trial's may.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from torchpace.analysis.job import Job
from torchpace.recording.reader import LAUNCH_FILE, read_recording
from torchpace.rules.engine.diagnosis import diagnose

HANG_S, ORPHAN_S = 45, 8
MARK = "FAULT_TRY"


class Try(NamedTuple):
    name: str
    verb: str
    kind: str
    victim: str
    signal: signal.Signals
    after_s: float
    full_disk: bool


def drawn(number, draw):
    verb = draw.choice(["why", "why", "run", "run", "tune"])
    kind = draw.choice(["torch", "ours", "spawn", "ranks"])
    victim = draw.choice(["us", "the group", "a worker or rank"])
    sent = draw.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    # A worker ignores or survives some signals, and the job then rightly goes on.
    after_s = draw.uniform(4 if victim == "a worker or rank" else 0, 8)
    return Try(f"job{number}", verb, kind, victim, sent, after_s, draw.random() < 0.2)


def members(name):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARK) == name:
                found.append(process)
    return found


def is_the_scripts_child(process):
    """A forked rank or worker has the script's words; a spawned one, multiprocessing's."""
    with contextlib.suppress(psutil.Error):
        words = process.cmdline()
        return words[1:2] == ["job.py"] or "--multiprocessing-fork" in words
    return False


def strike(one, launcher):
    if one.victim == "us":
        return launcher.send_signal(one.signal)
    if one.victim == "the group":
        return os.killpg(launcher.pid, one.signal)
    with contextlib.suppress(psutil.Error, IndexError):
        trainers = [p for p in members(one.name) if "libtorch" in str(p.memory_maps())]
        sorted(trainers, key=lambda process: process.pid)[-1].send_signal(one.signal)
    with contextlib.suppress(subprocess.TimeoutExpired):
        launcher.wait(2)
    if launcher.poll() is None:  # as its user would
        os.killpg(launcher.pid, signal.SIGINT)


def attempt(one, folder):
    """What went wrong."""
    options = ["--out", "full"] if one.full_disk and one.verb != "run" else []
    command = [sys.executable, "-m", "torchpace", one.verb, *options, "job.py", one.kind, one.name]
    log = folder.parent / f"{one.name}.log"
    with log.open("w") as output:
        launcher = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, MARK: one.name, "TMPDIR": str(folder.parent / "tmp")},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    time.sleep(one.after_s)
    with contextlib.suppress(ProcessLookupError):
        strike(one, launcher)
    faults = []
    try:
        launcher.wait(HANG_S)
    except subprocess.TimeoutExpired:
        faults.append("hang")
    if one.verb != "tune":
        for process in filter(is_the_scripts_child, members(one.name)):
            with contextlib.suppress(psutil.Error):
                process.kill()
    until = time.monotonic() + ORPHAN_S
    while (left := members(one.name)) and time.monotonic() < until:
        time.sleep(0.1)
    for process in left:
        with contextlib.suppress(psutil.Error):
            faults.append(f"orphan {process.cmdline()[1:]}")
            process.kill()
    checkpoint = folder / f"{one.name}.pt"
    if checkpoint.exists() and zipfile.ZipFile(checkpoint).testzip():
        faults.append("damaged checkpoint")
    if "torchpace/cli/entry.py" in log.read_text():
        faults.append("traceback")
    return [f"{fault}\n{log.read_text()[-1500:]}" for fault in faults[:1]] + faults[1:]


def faults_of_folder(folder):
    faults = []
    for name in os.listdir("/dev/shm"):
        os.unlink(f"/dev/shm/{name}")
        if not name.startswith(("torch_", "sem.mp-")):
            faults.append(f"leaked /dev/shm/{name}")
    for left in folder.parent.glob("tmp/torchpace-*"):
        if not list(left.rglob(LAUNCH_FILE)):  # where `why` records when ./torchpace-runs is full
            faults.append(f"leaked {left}")
        shutil.rmtree(left)
    if (folder / "notes.txt").read_text() != "the user's":
        faults.append("damaged file")
    for launch in folder.rglob(LAUNCH_FILE):
        if launch.stat().st_size:
            diagnose(Job(read_recording(launch.parent)))
        shutil.rmtree(launch.parent)
    return faults


def main(tries=100, seed=0):
    draw, failed = random.Random(seed), 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folder = Path(scratch, "work")
        (folder / "full").mkdir(parents=True)
        Path(scratch, "tmp").mkdir()
        shutil.copy(Path(__file__).with_name("faulty_job.py"), folder / "job.py")
        (folder / "notes.txt").write_text("the user's")
        for size, place in (("16m", "/dev/shm"), ("24k", folder / "full")):
            subprocess.run(
                ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", place], check=True
            )
        for number in range(0, tries, 2):
            pair = [drawn(number + each, draw) for each in range(2)]
            faults = sum(pool.map(attempt, pair, [folder] * 2), []) + faults_of_folder(folder)
            failed += bool(faults)
            print(*(pair if faults else [f"ok: {number + 2}"]), *faults, sep="\n", flush=True)
        subprocess.run(["umount", "--lazy", folder / "full"], check=True)
    sys.exit(f"{failed} pairs failed" if failed else 0)


if __name__ == "__main__":
    if sys.argv[1:2] != ["--inside"]:
        os.execvp(
            "unshare", ["unshare", "-rm", sys.executable, __file__, "--inside", *sys.argv[1:]]
        )
    main(*map(int, sys.argv[2:]))
