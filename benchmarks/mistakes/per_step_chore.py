"""A checkpoint on every step. Near miss: one in a hundred."""

import torch

from benchmarks.mistakes.training import Stopwatch, batch, mlp, stepper


def main(variant):
    model = mlp(700)
    step, data = stepper(model), batch(16)
    every = {"slow": 1, "near": 100, "fixed": 250}[variant]
    with Stopwatch() as watch:
        for number in range(250):
            step(*data)
            if number % every == 0:
                torch.save(model.state_dict(), "last.pt")  # here
    return watch.seconds
