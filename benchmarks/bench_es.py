"""A generation of EvolutionStrategy against the script's loop, a hoisted loop, vmap and EvoTorch.

Arguments name the tasks of `es_tasks.py` to run, `script` or `memory`; the default is all.
Each peer gets its best setting: one process on all cores, or one a core with an equal share of
the population, and for vmap the chunk size.
"""

import contextlib
import functools
import importlib.util
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

from benchmarks import es_contenders as contenders
from benchmarks.es_tasks import TASKS
from benchmarks.pairs import (
    PEERS_PYTHON,
    PYTHON,
    ROOT,
    WORKLOADS,
    interleaved,
    median_ratio,
    timed_run,
)
from benchmarks.results import record
from torchpace.machine.cores import available_cores

CORES, ROUNDS = available_cores(), 3
NAMES = {
    "student": "`student`: es_distill.py's CNN, batch 256",
    "mlp": "`mlp`: 784-256-128-10, batch 256",
    "deep_mlp": "`deep_mlp`: 784-300-300-100-10, batch 128",
    "colour_residual": "`colour_residual`: two residual blocks, 32 px, batch 128",
    "policy": "`policy`: 17-64-64-6, batch 100",
}
CHUNKS = (2, 4, 8, 16, 50, 200)


def generation_s(workers, task, population, contender, processes, *options):
    setting = CORES // processes, task, contender, 2 * (population // processes // 2), *options
    started = time.perf_counter()
    for job in [worker.submit(contenders.run, *setting) for worker in workers[:processes]]:
        job.result()
    return time.perf_counter() - started


def best_setting(workers, task, population, contender):
    """Chosen on a population small enough to take about a quarter of a second."""
    trial = functools.partial(generation_s, workers, task)
    member_s = min(trial(4, contenders.loop, 1) for _ in range(2)) / 4
    small = min(max(int(0.25 / member_s), 4 * CORES), population)
    settings = [(contender, processes) for processes in {1, CORES}]
    if contender is contenders.vmap:
        settings = [(*s, chunk) for s in settings for chunk in CHUNKS if chunk <= small / s[1] / 2]
    return min(settings, key=lambda setting: min(trial(small, *setting) for _ in range(2)))


def compare(workers, task):
    population = TASKS[task]().population
    peers = contenders.loop, contenders.vmap, contenders.evotorch
    settings = [(contenders.ours, 1), *(best_setting(workers, task, population, p) for p in peers)]
    timers = {s: functools.partial(generation_s, workers, task, population, *s) for s in settings}
    timers[settings[0]]()  # loads the kernels
    cells = zip(("Ours", "Loop", "`vmap`", "EvoTorch"), timed_cells(timers))
    record("es", NAMES.get(task, f"`{task}`"), {"Members": str(population), **dict(cells)})


def compare_script(workers):
    """Each of the script's processes runs generations of its own, so its time is divided."""

    def script_s(processes):
        command = [*PYTHON, str(WORKLOADS / "es_distill.py"), f"--processes={processes}"]
        os.environ["OMP_NUM_THREADS"] = str(CORES // processes)
        return timed_run([*command, "--generations=1"]).epoch_s / processes

    timers = {"Ours": functools.partial(generation_s, workers, "student", 400, contenders.ours, 1)}
    timers["Ours"]()
    for processes in {1, CORES}:
        name = f"`es_distill.py --processes {processes}`"
        timers[name] = functools.partial(script_s, processes)
    for name, cell in zip(timers, timed_cells(timers)):
        record("es-script", name, {"A generation": cell})
    del os.environ["OMP_NUM_THREADS"]


def report_memory(worker):
    """In a fresh process, so that its peak is this generation's."""
    seconds, peak_bytes = worker.submit(contenders.large_generation).result()
    cells = {"Peak memory": f"{peak_bytes / 1e9:.2f} GB", "A generation": f"{seconds:.1f} s"}
    record("es-memory", "10 million parameters, 1,000 members, batch 16", cells)


def timed_cells(timers):
    """The first timer is ours."""
    ours, *peers = interleaved(timers, ROUNDS).values()
    cells = [f"{statistics.median(each):.3g} s ({median_ratio(each, ours):.1f}x)" for each in peers]
    return [f"{statistics.median(ours):.3g} s", *cells]


def main():
    if not importlib.util.find_spec("evotorch"):
        if sys.executable == PEERS_PYTHON[0] or not os.path.exists(PEERS_PYTHON[0]):
            sys.exit("EvoTorch is missing: run `make peers`")
        command = [*PEERS_PYTHON, "-m", "benchmarks.bench_es", *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=ROOT).returncode)
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, warnings.simplefilter, ("ignore",)))
            for _ in range(CORES)
        ]
        for task in sys.argv[1:] or ["memory", "script", *TASKS]:
            if task == "memory":
                report_memory(workers[0])
            elif task == "script":
                compare_script(workers)
            else:
                compare(workers, task)


if __name__ == "__main__":
    main()
