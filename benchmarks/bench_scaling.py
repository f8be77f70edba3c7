"""The library's CPU paths on more and more cores, beside torch on as many: `scaling [CORES ...]`.

Each count has a fresh process, which may use only that many cores. It needs Linux.
"""

import functools
import os
import statistics
import subprocess
import sys

from benchmarks import bench_breadth
from benchmarks.pairs import PYTHON, interleaved, median_ratio
from benchmarks.results import record

ROUNDS = 3


def _usual(v2, torch):
    moves = [v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4)]
    return [*moves, v2.ToDtype(torch.float32, True)]


def tokenising():
    from torch.utils.data import DataLoader

    import torchpace
    from benchmarks.bench_loader import Tokenised

    dataset, cores = Tokenised(8000), len(os.sched_getaffinity(0))
    workers = cores if cores > 1 else 0
    stock = DataLoader(dataset, 64, num_workers=workers, persistent_workers=workers > 0)
    loaders = torchpace.DataLoader(dataset, 64, workers="auto", persistent_workers=True), stock
    return [lambda loader=loader: sum(1 for _ in loader) for loader in loaders]


CALLS = {
    "`batched`, 1,024 images of 96 px": (bench_breadth.augmenting, 1024, 96, _usual),
    "`EvolutionStrategy`, `student`, 128 members": (bench_breadth.evolving, "student", 128),
    "`EvolutionStrategy`, `mlp`, 256 members": (bench_breadth.evolving, "mlp", 256),
    "`DataLoader`, 8,000 samples of pure Python": (tokenising,),
}


def measure(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    cells = {}
    for column, (make, *arguments) in CALLS.items():
        calls = dict(zip(("ours", "stock"), make(*arguments)))
        timers = {n: functools.partial(bench_breadth.seconds_of, call) for n, call in calls.items()}
        ours, stock = (times[1:] for times in interleaved(timers, 1 + ROUNDS).values())
        cells[column] = (
            f"{statistics.median(ours) * 1e3:,.1f} ms ({median_ratio(stock, ours):.2f}x)"
        )
    record("scaling", str(cores), cells)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        sys.exit(measure(int(sys.argv[2])))
    most = len(os.sched_getaffinity(0))
    for cores in sys.argv[1:] or [str(count) for count in (1, 2, 4, 16, 64) if count <= most]:
        command = [*PYTHON, "-m", "benchmarks.bench_scaling", "--here", cores]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": cores}, check=True)
