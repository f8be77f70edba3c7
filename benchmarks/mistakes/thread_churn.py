"""New threads for every batch. Near miss: for every hundredth."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    step, (inputs, labels) = stepper(mlp(32)), batch(32)
    pool = ThreadPoolExecutor(8)
    with Stopwatch() as watch:
        for number in range(700):
            if variant == "slow" or (variant == "near" and number % 100 == 0):
                helpers = [threading.Thread(target=inputs.sum) for _ in range(8)]
                for helper in helpers:
                    helper.start()  # here
            else:
                list(pool.map(torch.sum, [inputs] * 8))
            step(inputs, labels)
    return watch.seconds
