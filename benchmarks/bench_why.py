"""What watching costs, and how truly it measures: `why [overhead | accuracy | start-up]`."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, interleaved, median_ratio, timed_run
from torchpace.analysis.job import Job
from torchpace.recording.reader import read_recording

SCRIPTS = ROOT / "benchmarks" / "watched"


def overhead(out):
    """In one process, because whole runs differ from one another by more than we cost."""
    print(timed_run([*PYTHON, str(SCRIPTS / "on_and_off.py"), *sys.argv[2:]]).stdout, end="")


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
