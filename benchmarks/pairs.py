"""Interleaved timing, so that drift in the machine's speed hits every contender alike."""

import contextlib
import os
import re
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.choosing import run_only
from benchmarks.results import record

ROOT = Path(__file__).parent.parent
WORKLOADS = ROOT / "benchmarks" / "workloads"
PYTHON = [sys.executable]
TORCHPACE = [sys.executable, "-m", "torchpace"]
TURN_S = 0.25
PEERS_PYTHON = [str(ROOT / ".peers" / "bin" / "python")]  # made by `make peers`


@dataclass(frozen=True)
class Run:
    process_s: float
    stdout: str
    epochs_s: list[float]

    @property
    def epoch_s(self) -> float:
        """The median epoch, leaving out the first when there are others."""
        return statistics.median(self.epochs_s[1:] or self.epochs_s)


def timed_run(command: Sequence[str]) -> Run:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return Run(time.perf_counter() - started, done.stdout, _epochs_s(done.stdout))


def _epochs_s(text: str) -> list[float]:
    return [float(seconds) for seconds in re.findall(r"seconds=([\d.]+)", text)]


class _Turns:
    """A command that runs only during its turns, which are all that its times count."""

    def __init__(self, command: Sequence[str], folder: Path, errors) -> None:
        self.command, self.folder, self.errors, self.child = command, folder, errors, None
        self.wall_s, self.own_s = [0.0], [0.0]  # at the start and the end of each turn
        self.pieces: list[tuple[float, str]] = []

    def take(self, turn_s: float) -> bool:
        """Whether it goes on."""
        began = time.perf_counter()
        if self.child:
            os.killpg(self.child.pid, signal.SIGCONT)
        else:
            self.child = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env={**os.environ, "PYTHONUNBUFFERED": "1"},
                stdout=subprocess.PIPE,
                stderr=self.errors,
                start_new_session=True,
            )
        goes_on, output = True, self.child.stdout
        while goes_on and (left_s := began + turn_s - time.perf_counter()) > 0:
            if select.select([output], [], [], left_s)[0]:
                self.pieces.append((time.perf_counter(), os.read(output.fileno(), 65536).decode()))
                goes_on = bool(self.pieces[-1][1])
        if goes_on:
            os.killpg(self.child.pid, signal.SIGSTOP)
        elif self.child.wait():
            self.errors.seek(0)
            sys.exit(f"{' '.join(self.command)} failed:\n{self.errors.read().decode()}")
        self.wall_s += [began, time.perf_counter()]
        self.own_s += [self.own_s[-1], self.own_s[-1] + self.wall_s[-1] - began]
        return goes_on

    def run(self) -> Run:
        spans = [(at - seconds, at) for at, text in self.pieces for seconds in _epochs_s(text)]
        epochs_s = [float(np.ptp(np.interp(span, self.wall_s, self.own_s))) for span in spans]
        return Run(self.own_s[-1], "".join(text for _, text in self.pieces), epochs_s)

    def close(self) -> None:
        if self.child and self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)


def in_turns(
    commands: dict[str, Sequence[str]], rounds: int, folder: Path = ROOT
) -> dict[str, list[Run]]:
    """Whole runs that take short turns: a machine's speed can change by a third within seconds.

    From the second round, a command's turn is as much longer as its run was, so all end together.
    """
    results: dict[str, list[Run]] = {name: [] for name in commands}
    lengths_s = dict.fromkeys(commands, 1.0)
    for _ in range(rounds):
        with contextlib.ExitStack() as stack:
            jobs = {}
            for name, command in commands.items():
                job = _Turns(command, folder, stack.enter_context(tempfile.TemporaryFile()))
                jobs[name] = stack.enter_context(contextlib.closing(job))
            going, unit_s = list(jobs), TURN_S / min(lengths_s.values())
            while going:
                going = [name for name in going if jobs[name].take(unit_s * lengths_s[name])]
        for name, job in jobs.items():
            results[name].append(job.run())
            lengths_s[name] = results[name][-1].process_s
    return results


def interleaved(contenders: dict[str, Callable], rounds: int) -> dict[str, list]:
    """Each contender's results over `rounds`, in an order that reverses every round."""
    results: dict[str, list] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in list(contenders)[:: -1 if round_number % 2 else 1]:
            results[name].append(contenders[name]())
    return results


def median_ratio(slow: Sequence[float], fast: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def mean_call_s(call: Callable[[], object], least_s: float) -> float:
    """Over at least one call, and at least that long."""
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < least_s:
        call()
        calls += 1
    return (time.perf_counter() - started) / calls


def before_and_after(slow_s: Sequence[float], fast_s: Sequence[float]) -> str:
    medians = f"{statistics.median(slow_s):.1f} s to {statistics.median(fast_s):.1f} s"
    return f"{medians}, {median_ratio(slow_s, fast_s):.2f}x"


def compare_workload(
    table: str, script: str, *arguments: str, alone: str = "", rounds: int = 3
) -> None:
    """Record a workload under `python` and under `run`, with every speed-up or one `alone`."""
    job, verb = [str(WORKLOADS / script), *arguments], run_only(alone) if alone else ["run"]
    runs = in_turns({"python": [*PYTHON, *job], "ours": [*TORCHPACE, *verb, *job]}, rounds).values()
    stock, ours = ([run.epoch_s for run in side] for side in runs)
    cells = {
        "Epoch, `python`": f"{statistics.median(stock):.3g} s",
        "Epoch, `run`": f"{statistics.median(ours):.3g} s",
        "Speed-up": f"{median_ratio(stock, ours):.2f}x",
        "Whole process": before_and_after(*([run.process_s for run in side] for side in runs)),
    }
    row = f"`{' '.join([script, *arguments])}`" + (f", `{alone}` alone" if alone else "")
    record(table, row, cells)
