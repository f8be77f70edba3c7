"""What watching costs, and how truly it measures: `why [overhead | accuracy | start-up]`."""

import contextlib
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, in_turns, interleaved, median_ratio, timed_run
from benchmarks.results import record
from torchpace.analysis.job import Job
from torchpace.recording.reader import read_recording

SCRIPTS = ROOT / "benchmarks" / "watched"
TURN_S = 0.1
PLANTED = {
    "in_python": "Python",
    "native_without_the_gil": "Native, releasing the GIL",
    "native_with_the_gil": "Native, keeping the GIL",
    "sleeping": "Sleeping",
}


class Endless:
    """A training job that runs only during its turns, launcher and all."""

    def __init__(self, command, shape, counter):
        self.steps = np.memmap(counter, np.int64, "w+", shape=2)
        job = [*command, str(SCRIPTS / "endless.py"), *shape, str(counter)]
        self.group = subprocess.Popen(job, stderr=subprocess.DEVNULL, start_new_session=True).pid
        while self.steps[0] < 20:
            time.sleep(0.1)
        os.killpg(self.group, signal.SIGSTOP)

    def step_s(self):
        """Over one turn, from the end of a step to the end of a later one."""
        os.killpg(self.group, signal.SIGCONT)
        marks = []
        for pause_s in (0.02, TURN_S):
            steps_before = self.steps[0]
            while self.steps[0] == steps_before:
                time.sleep(pause_s)
            marks.append((int(self.steps[0]), float(self.steps[1])))
        os.killpg(self.group, signal.SIGSTOP)
        return (marks[1][1] - marks[0][1]) / (marks[1][0] - marks[0][0]) / 1e9


def overhead(out):
    """The machine drifts, and processes differ, by more than we cost: so many take short turns."""
    copies, rounds = 6, int(sys.argv[2]) if sys.argv[2:] else 40
    commands = {"python": PYTHON, "why": [*TORCHPACE, "why", "--out", out]}
    for shape in (("128", "32"), ("768", "256")):
        with contextlib.ExitStack() as stack:
            jobs = {}
            for copy, name in itertools.product(range(copies), commands):
                job = jobs[name, copy] = Endless(commands[name], shape, Path(out, f"{name}{copy}"))
                stack.callback(os.killpg, job.group, signal.SIGKILL)
            turns = interleaved({name: job.step_s for name, job in jobs.items()}, rounds)
        costs = [median_ratio(turns["why", n], turns["python", n]) - 1 for n in range(copies)]
        cells = {
            "Step": f"{1000 * statistics.median(turns['python', 0]):.1f} ms",
            "Cost of `why`": f"{statistics.mean(costs):.1%}",
            "Standard error": f"{statistics.stdev(costs) / copies**0.5:.1%}",
        }
        record("why-cost", "Width {}, batch {}".format(*shape), cells)


def accuracy(out):
    rows = {}
    for step_ms in ("1", "10"):
        done = timed_run([*TORCHPACE, "why", "--out", out, str(SCRIPTS / "planted.py"), step_ms])
        job = Job(read_recording(Path(out)))
        for function, true in json.loads(done.stdout).items():
            inside = job.loop.where(lambda c, name=function: name in [f.function for f in c.stack])
            measured = job.share(inside.seconds)
            column = f"{step_ms} ms steps: true, measured"
            rows.setdefault(PLANTED[function], {})[column] = f"{true:.1%}, {measured:.1%}"
    for row, cells in rows.items():
        record("why-accuracy", row, cells)


def start_up(out):
    job = [str(SCRIPTS / "one_step.py")]
    commands = {
        "python": [*PYTHON, *job],
        "run": [*TORCHPACE, "run", *job],
        "why": [*TORCHPACE, "why", "--out", out, *job],
    }
    runs = in_turns(commands, 5)
    assert len({run.stdout for side in ("python", "why") for run in runs[side]}) == 1
    stock = [run.process_s for run in runs["python"]]
    for verb in ("run", "why"):
        ours = [run.process_s for run in runs[verb]]
        added_s = statistics.median(a - b for a, b in zip(ours, stock))
        cells = {"`python`": f"{statistics.median(stock):.2f} s", "Added": f"{added_s:.2f} s"}
        record("start-up", f"`{verb}`", cells)


if __name__ == "__main__":
    parts = {"overhead": overhead, "accuracy": accuracy, "start-up": start_up}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:2] or parts:
            parts[name](folder)
