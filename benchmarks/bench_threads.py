"""thread_churn.py, whole and with the lasting pool alone; es_distill.py with the budget alone."""

import argparse
import subprocess

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, WORKLOADS, compare_workload
from torchpace.speedups.engine.registry import speedup_names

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


def only(name: str) -> list[str]:
    return ["run", "--off", ",".join(set(speedup_names()) - {name})]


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
        "churn": (churn, ["run"]),
        "churn-alone": (churn, only("lasting-threads")),
        "churn-2": ((*churn, "--threads", "2"), ["run"]),
        "budget": (("es_distill.py", "--pairs", options.pairs), only("thread-budget")),
    }
    for row in options.rows:
        print(f"{row}: ", end="", flush=True)
        if row == "births":
            print(
                f"{births_a_step()} -> {births_a_step(*TORCHPACE, 'run', '--')} new threads a step"
            )
        else:
            compare_workload(*jobs[row][0], verb=jobs[row][1], rounds=options.rounds)


if __name__ == "__main__":
    main()
