"""The unedited public scripts of ../shared/public, whole process: `python` and `torchpace run`."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.pairs import PYTHON, ROOT, TORCHPACE, in_turns, median_ratio
from benchmarks.results import record

PUBLIC = ROOT.parent / "shared" / "public"


def main() -> None:
    if not PUBLIC.is_dir():
        return print(f"Skipped: the scripts are not in {PUBLIC}.")
    jobs = json.loads((PUBLIC / "jobs.json").read_text(encoding="utf-8"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([sys.executable, PUBLIC / "prepare.py", work], check=True)
        for name in options.rows:
            folder, job = Path(work, jobs[name][0]), jobs[name][1].split()
            commands = {"python": [*PYTHON, *job], "ours": [*TORCHPACE, "run", *job]}
            runs = in_turns(commands, options.rounds, folder).values()
            stock, ours = ([run.process_s for run in side] for side in runs)
            ratios.append(median_ratio(stock, ours))
            cells = {
                "`python`": f"{statistics.median(stock):.1f} s",
                "`run`": f"{statistics.median(ours):.1f} s",
                "Speed-up": f"{ratios[-1]:.2f}x",
            }
            record("public", name, cells)
    if len(ratios) == len(jobs):
        record(
            "public", "Geometric mean", {"Speed-up": f"{statistics.geometric_mean(ratios):.2f}x"}
        )


if __name__ == "__main__":
    main()
