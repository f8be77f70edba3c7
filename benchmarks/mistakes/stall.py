"""A worker waits on a queue that has run dry. Near miss: it sleeps as long, on purpose."""

import contextlib
import queue
import time

import torch.multiprocessing as mp

from benchmarks.mistakes.training import Stopwatch, batch, in_processes, mlp, stepper


def work(rank, batches, variant):
    step = stepper(mlp())
    with Stopwatch() as watch, contextlib.suppress(queue.Empty):
        while size := batches.get(timeout=7):  # here
            step(*batch(size))
        time.sleep(7 if variant == "near" else 0)
    return watch.seconds


def main(variant):
    batches = mp.get_context("fork").Queue()
    for size in [64] * 20 + [0] * (variant != "slow"):
        batches.put(size)
    return in_processes(1, work, batches, variant)
