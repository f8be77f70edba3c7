"""What watching costs, and how truly it measures: `why [overhead | accuracy | start-up]`."""

import contextlib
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

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, interleaved, median_ratio, timed_run
from torchpace.analysis.job import Job
from torchpace.recording.reader import read_recording

SCRIPTS = ROOT / "benchmarks" / "watched"
TURN_S = 0.1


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
    """The machine's speed drifts by more than we cost, so live jobs take short turns."""
    rounds = int(sys.argv[2]) if sys.argv[2:] else 100
    commands = {"python": PYTHON, "why": [*TORCHPACE, "why", "--out", out], "again": PYTHON}
    for shape in (("128", "32"), ("768", "256")):
        with contextlib.ExitStack() as stack:
            jobs = {}
            for name, command in commands.items():
                jobs[name] = Endless(command, shape, Path(out, name))
                stack.callback(os.killpg, jobs[name].group, signal.SIGKILL)
            turns = interleaved({name: job.step_s for name, job in jobs.items()}, rounds)
        stock = [(first + second) / 2 for first, second in zip(turns["python"], turns["again"])]
        print(
            f"steps of {1000 * statistics.median(stock):.1f} ms: why costs "
            f"{median_ratio(turns['why'], stock) - 1:+.1%} (two plain jobs differ by "
            f"{median_ratio(turns['again'], turns['python']) - 1:+.1%})"
        )


def accuracy(out):
    for step_ms in ("1", "10"):
        done = timed_run([*TORCHPACE, "why", "--out", out, str(SCRIPTS / "planted.py"), step_ms])
        job = Job(read_recording(Path(out)))
        for function, true in json.loads(done.stdout).items():
            inside = job.loop.where(lambda c, name=function: name in [f.function for f in c.stack])
            measured = job.share(inside.seconds)
            print(f"{step_ms} ms steps, {function}: true {true:.1%}, measured {measured:.1%}")


def start_up(out):
    job = [str(SCRIPTS / "one_step.py")]
    commands = {
        "python": [*PYTHON, *job],
        "run": [*TORCHPACE, "run", *job],
        "why": [*TORCHPACE, "why", "--out", out, *job],
    }
    runs = interleaved({name: lambda c=c: timed_run(c) for name, c in commands.items()}, 5)
    assert len({run.stdout for side in ("python", "why") for run in runs[side]}) == 1
    stock = [run.process_s for run in runs["python"]]
    for verb in ("run", "why"):
        ours = [run.process_s for run in runs[verb]]
        added_s = statistics.median(a - b for a, b in zip(ours, stock))
        whole = f"{statistics.median(stock):.2f} s; {median_ratio(ours, stock):.2f}x"
        print(f"{verb} adds {added_s:.2f} s to a script of one step ({whole})")


if __name__ == "__main__":
    parts = {"overhead": overhead, "accuracy": accuracy, "start-up": start_up}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:2] or parts:
            parts[name](folder)
