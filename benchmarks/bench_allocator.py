"""Peak memory and page faults of the fixed models, with the allocator alone. Needs Linux."""

import argparse
import json
import os
import resource

from benchmarks.bench_models import ROWS, row_name
from benchmarks.choosing import run_only
from benchmarks.pairs import PYTHON, TORCHPACE, timed_run
from benchmarks.results import record

WARM_STEPS, COUNTED_STEPS = 4, 4


def measure(rows: list[str]) -> None:
    """Each row in a forked child, so that it has a peak of its own."""
    import torch._dynamo  # noqa: F401  (or every optimizer would import it again)
    import torchvision  # noqa: F401

    from benchmarks.models import training_step

    for row in rows:
        if os.fork():
            os.wait()
            continue
        model, batch = row.split(":")
        step, faults = training_step(model, int(batch)), []
        for _ in range(WARM_STEPS + COUNTED_STEPS):
            step()
            usage = resource.getrusage(resource.RUSAGE_SELF)
            faults.append(usage.ru_minflt)
        each_step = (faults[-1] - faults[WARM_STEPS - 1]) // COUNTED_STEPS
        print(json.dumps([usage.ru_maxrss // 1024, each_step]), flush=True)
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="MODEL:BATCH")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.rows)
    job = "-m", "benchmarks.bench_allocator", "--measure", "--rows", *options.rows
    stock, ours = (
        map(json.loads, timed_run([*launcher, *job]).stdout.splitlines())
        for launcher in (PYTHON, [*TORCHPACE, *run_only("allocator")])
    )
    for row, (stock_mb, stock_faults), (mb, faults) in zip(options.rows, stock, ours, strict=True):
        cells = {
            "Peak memory, `python`": f"{stock_mb:,} MB",
            "Peak memory, `run`": f"{mb:,} MB ({mb / stock_mb - 1:+.0%})",
            "Page faults a step": f"{stock_faults:,} to {faults:,}",
        }
        record("allocator", row_name(row), cells)


if __name__ == "__main__":
    main()
