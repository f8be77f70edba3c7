"""`run` on augmented_list.py's dataset with spawned workers, where plain `python` dies."""

import argparse
import json
import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.pairs import TORCHPACE, interleaved, timed_run
from benchmarks.results import record


class Start(NamedTuple):
    first_batch_s: float
    dataset_mb: float
    job_mb: float

    def cells(self) -> dict[str, str]:
        return {
            "First batch": f"{self.first_batch_s:.1f} s",
            "The list before loading": f"{self.dataset_mb:,.0f} MB",
            "Whole job": f"{self.job_mb:,.0f} MB",
        }


def start_workers(launcher: Sequence[str], *arguments: str) -> Start:
    run = timed_run([*launcher, "-m", "benchmarks.transfer_job", *arguments])
    return Start(**json.loads(run.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    start = partial(start_workers, [*TORCHPACE, "run"])
    whole = "--items", "240000", "--file", "data/pairs.pt"
    starts = interleaved(
        {"100": partial(start, "--items", "100"), "240,000": partial(start, *whole)},
        args.rounds,
    )
    for label, runs in starts.items():
        record("transfer", label, Start(*map(statistics.median, zip(*runs))).cells())


if __name__ == "__main__":
    main()
