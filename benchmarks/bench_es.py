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
from torchpace.machine.cores import available_cores

CORES, ROUNDS = available_cores(), 3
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
    report(f"{task}, {population} members", interleaved(timers, ROUNDS), describe)


def describe(setting):
    contender, processes, *chunk = setting
    return f"{contender.__name__}, {processes} x {CORES // processes} threads" + "".join(
        f", chunks of {size}" for size in chunk
    )


def compare_script(workers):
    """Each of the script's processes runs generations of its own, so its time is divided."""

    def script_s(processes):
        command = [*PYTHON, str(WORKLOADS / "es_distill.py"), f"--processes={processes}"]
        os.environ["OMP_NUM_THREADS"] = str(CORES // processes)
        return timed_run([*command, "--generations=1"]).epoch_s / processes

    timers = {"ours": functools.partial(generation_s, workers, "student", 400, contenders.ours, 1)}
    timers["ours"]()
    for processes in {1, CORES}:
        name = f"es_distill.py, {processes} x {CORES // processes} threads"
        timers[name] = functools.partial(script_s, processes)
    report("student, 400 members", interleaved(timers, ROUNDS), str)
    del os.environ["OMP_NUM_THREADS"]


def report_memory(worker):
    """In a fresh process, so that its peak is this generation's."""
    seconds, peak_bytes = worker.submit(contenders.large_generation).result()
    print(f"10 million parameters, 1,000 members: {seconds:.1f} s, {peak_bytes / 1e9:.2f} GB")


def report(title, times, name):
    print(title)
    ours = next(iter(times.values()))
    for setting, seconds in times.items():
        figures = f"{statistics.median(seconds):8.3f} s {median_ratio(seconds, ours):6.1f}x"
        print(f"  {name(setting):<40}{figures}", flush=True)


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
