"""Rank 1 also sorts a table on every step. Near miss: both ranks do."""

import numpy as np
from torch import nn

from benchmarks.mistakes.training import Stopwatch, batch, mlp, on_two_ranks, stepper


def work(rank, variant):
    step, data = stepper(nn.parallel.DistributedDataParallel(mlp(64))), batch()
    table = np.random.default_rng(rank).random(400_000)
    with Stopwatch() as watch:
        for number in range(120):
            step(*data)
            if variant == "near" or (rank == 1 and (variant == "slow" or number == 0)):
                np.argsort(table)  # here
    return watch.seconds


def main(variant):
    return on_two_ranks(work, variant)
