"""thread_churn.py, whole and with the lasting pool alone; es_distill.py with the budget alone."""

import argparse
import subprocess

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, WORKLOADS, compare_workload
from benchmarks.results import record

ROWS = ["births", "churn", "churn-alone", "churn-2", "budget"]

# Counts the threads that appear between optimizer steps, which needs Linux.
COUNT_BIRTHS = """
import os, runpy, sys, threading
from torch.optim.optimizer import register_optimizer_step_post_hook

def next_id():
    thread = threading.Thread()
    thread.start()
    thread.join()
    return thread.native_id

ids = []
register_optimizer_step_post_hook(lambda *_: ids.append(next_id()))
sys.argv = [sys.argv[1], "--steps", "30", "--epochs", "1"]
runpy.run_path(sys.argv[0], run_name="__main__")
print((ids[-1] - ids[9]) / 20 - 1)
"""


def births_a_step(*launcher: str) -> str:
    """Linux numbers threads in sequence, so gaps count births; other programs' count too."""
    command = [*launcher, *PYTHON, "-c", COUNT_BIRTHS, str(WORKLOADS / "thread_churn.py")]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    return f"{float(done.stdout.split()[-1]):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", default="200", help="of thread_churn.py")
    parser.add_argument("--pairs", default="200", help="of es_distill.py")
    options = parser.parse_args()
    churn = "thread_churn.py", "--steps", options.steps
    jobs = {
        "churn": (churn, ""),
        "churn-alone": (churn, "lasting-threads"),
        "churn-2": ((*churn, "--threads", "2"), ""),
        "budget": (("es_distill.py", "--pairs", options.pairs), "thread-budget"),
    }
    for row in options.rows:
        if row == "births":
            cells = {"`python`": births_a_step(), "`run`": births_a_step(*TORCHPACE, "run", "--")}
            record("thread-births", "`thread_churn.py`", cells)
        else:
            job, alone = jobs[row]
            compare_workload("threads", *job, alone=alone, rounds=options.rounds)


if __name__ == "__main__":
    main()
