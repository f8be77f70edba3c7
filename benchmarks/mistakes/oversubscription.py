"""Three threads for each core. Near miss: one for each."""

import os

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(3 * cores if variant == "slow" else cores)  # here
    step, data = stepper(mlp(512)), batch(256 if variant == "near" else 128)
    with Stopwatch() as watch:
        for _ in range(250):
            step(*data)
    return watch.seconds
