"""`run` on augmented_list.py's dataset with spawned workers, where plain `python` dies."""

import argparse
import json
import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.pairs import TORCHPACE, interleaved, timed_run


class Start(NamedTuple):
    first_batch_s: float
    dataset_mb: float
    job_mb: float

    def __str__(self) -> str:
        return (
            f"first batch {self.first_batch_s:.2f} s | dataset {self.dataset_mb:,.0f} MB | "
            f"whole job {self.job_mb:,.0f} MB"
        )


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
        {"100 items": partial(start, "--items", "100"), "240,000 items": partial(start, *whole)},
        args.rounds,
    )
    for label, runs in starts.items():
        print(f"{label}, 2 workers | {Start(*map(statistics.median, zip(*runs)))}")
    small, large = starts.values()
    later_s = statistics.median(b.first_batch_s - a.first_batch_s for a, b in zip(small, large))
    print(f"the first batch comes {later_s:.2f} s later")


if __name__ == "__main__":
    main()
